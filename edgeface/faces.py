"""The detection results that users receive."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from edgeface import _core
from edgeface.cascade import Cascade
from edgeface.detectors.detections import Detections
from edgeface.io.frame_signature import FrameSignature
from edgeface.io.frames import Frame, load_pixels, load_rgb
from edgeface.ops.boxes import round_boxes_outward
from edgeface.ops.cropping import crop_boxes, squeeze_gray_channel
from edgeface.ops.orientation import INVERSE_ORIENTATION, X_FLIPPING_ORIENTATIONS, Y_FLIPPING_ORIENTATIONS
from edgeface.utils.validation import check_number

if TYPE_CHECKING:
    from PIL.Image import Image

SIZE_TOLERANCE = 1.15
"""A box is an estimate, so its height may pass a requested `min_face` or `max_face` by this factor."""
MAX_FRAME_SIDE = 2**24
NO_TRACK_ID = -1
"""The `track_id` of a face without one, among faces that have one."""
KEYPOINTS_SHAPE = (5, 2)


@dataclass(frozen=True, eq=False)
class Face:
    """One row of `Faces`, with the same attributes."""

    xyxy: np.ndarray
    """(4,) float32 left, top, right and bottom, in pixels."""
    confidence: float
    landmarks: np.ndarray | None = None
    """(5, 2) float32 x and y, in pixels."""
    track_id: int | None = None
    parts: np.ndarray | None = None
    """(5, 2) float32 x and y, in pixels."""
    _signature: FrameSignature | None = field(default=None, repr=False)

    @property
    def xywh(self) -> tuple[int, int, int, int]:
        """Left, top, width and height in whole pixels, for slicing and drawing."""
        return tuple(self._to_faces().xywh[0].tolist())

    def crop(self, frame: Frame, margin: float = 0.0) -> np.ndarray:
        """Return a copy of the face's pixels, with the fraction `margin` of its width and height on each side."""
        return self._to_faces().crops(frame, margin)[0]

    def aligned(self, frame: Frame, size: int | None = None, template: str = "arcface") -> np.ndarray:
        """Return the (size, size, 3) crop for a face recognizer. `Faces.aligned` describes the arguments."""
        return self._to_faces().aligned(frame, size, template)[0]

    def _to_faces(self) -> Faces:
        landmarks = None if self.landmarks is None else self.landmarks[None]
        return Faces(self.xyxy[None], np.array([self.confidence]), landmarks, _signature=self._signature)


@dataclass(eq=False)
class Faces:
    """The faces of one frame, by descending confidence. Coordinates are pixels from the frame's top left corner.

    The methods that take a `frame` accept the searched frame at any resolution, and raise `ValueError` for another.
    """

    xyxy: np.ndarray
    """(N, 4) float32 left, top, right and bottom. A box is never empty, and a detector's lies inside the frame."""
    confidence: np.ndarray
    """(N,) float32 from 0 to 1."""
    landmarks: np.ndarray | None = None
    """(N, 5, 2) float32 eyes, nose and mouth corners. Each pair starts on the image's left for an upright face."""
    track_id: np.ndarray | None = None
    """(N,) int64, from a `Tracker`."""
    parts: np.ndarray | None = None
    """(N, 5, 2) float32, from `dpm`: forehead, eyes, nose and mouth. A profile has its one eye twice."""
    _signature: FrameSignature | None = field(default=None, repr=False)

    @classmethod
    def from_boxes(cls, xyxy: Iterable[Sequence[float]], frame_size: tuple[int, int] | None = None) -> Faces:
        """Return faces of confidence 1 for (N, 4) boxes: left, top, right and bottom. See `from_list`."""
        return cls.from_list([{"xyxy": box} for box in xyxy], frame_size)

    @classmethod
    def from_list(cls, faces: Iterable[Mapping[str, Any]], frame_size: tuple[int, int] | None = None) -> Faces:
        """Build faces from the dicts of `to_list`, or from the "faces" of a JSON record, in the same order.

        Only `xyxy` is required, and `confidence` defaults to 1. A face that lacks the keypoints or the `track_id` that
        others have gets NaN or -1 in that array.

        Args:
            faces: One dict for each face.
            frame_size: The frame's width and height. With it, the faces apply to that frame at any resolution.

        Raises:
            ValueError: If a value is invalid, or if a box lies entirely outside `frame_size`.
        """
        rows = [_parse_face(face) for face in faces]
        boxes = np.array([row.xyxy for row in rows], np.float32).reshape(-1, 4)
        signature = None
        if frame_size is not None:
            width, height = frame_size
            check_number("width", width, 1, MAX_FRAME_SIDE, numbers.Integral)
            check_number("height", height, 1, MAX_FRAME_SIDE, numbers.Integral)
            check_boxes_in_frame(boxes, width, height)
            signature = FrameSignature(width, height)
        missing_keypoints = np.full(KEYPOINTS_SHAPE, np.nan)
        return cls(
            boxes,
            np.array([row.confidence for row in rows], np.float32),
            _stack_column([row.landmarks for row in rows], missing_keypoints, np.float32),
            _stack_column([row.track_id for row in rows], NO_TRACK_ID, np.int64),
            _stack_column([row.parts for row in rows], missing_keypoints, np.float32),
            signature,
        )

    @property
    def xywh(self) -> np.ndarray:
        """(N, 4) int32 left, top, width and height of the pixels that `crops` takes."""
        edges = round_boxes_outward(self.xyxy).astype(np.int32)
        return np.hstack([edges[:, :2], edges[:, 2:] - edges[:, :2]])

    @property
    def frame_size(self) -> tuple[int, int]:
        """The width and height of the frame in which the faces were detected."""
        if self._signature is None:
            raise ValueError(
                "only the faces that a Detector or a Tracker returns, or that were built with a frame_size, "
                "know the size of their frame"
            )
        return self._signature.width, self._signature.height

    def __len__(self) -> int:
        return len(self.xyxy)

    def __iter__(self) -> Iterator[Face]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Face: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> Faces: ...
    def __getitem__(self, index: Any) -> Face | Faces:
        """An integer gives one `Face`. A slice, a boolean mask or a list of indices gives `Faces`."""
        boxes, confidence = self.xyxy[index], self.confidence[index]
        landmarks, track_id, parts = (
            None if column is None else column[index] for column in (self.landmarks, self.track_id, self.parts)
        )
        if isinstance(index, (int, np.integer)):
            single_id = None if track_id is None or track_id == NO_TRACK_ID else int(track_id)
            landmarks, parts = (
                None if points is None or math.isnan(points[0, 0]) else points for points in (landmarks, parts)
            )
            return Face(boxes, float(confidence), landmarks, single_id, parts, self._signature)
        return Faces(boxes, confidence, landmarks, track_id, parts, self._signature)

    def to_list(self) -> list[dict[str, Any]]:
        """Return a JSON-ready dict for each face: `xyxy`, `confidence`, `landmarks`, any `track_id` and `parts`."""
        return [
            {
                "xyxy": _round_coordinates(face.xyxy),
                "confidence": round(face.confidence, 6),
                "landmarks": None if face.landmarks is None else _round_coordinates(face.landmarks),
                **({} if face.track_id is None else {"track_id": face.track_id}),
                **({} if face.parts is None else {"parts": _round_coordinates(face.parts)}),
            }
            for face in self
        ]

    def scaled(self, width: int, height: int) -> Faces:
        """Return these faces in a frame of this size that shows the same view, stretched if its shape differs."""
        check_number("width", width, 1, MAX_FRAME_SIDE)
        check_number("height", height, 1, MAX_FRAME_SIDE)
        scale = np.divide((width, height), np.maximum(self.frame_size, 1), dtype=np.float32)
        return self._transform(scale, np.zeros(2, np.float32), width, height)

    def crops(self, frame: Frame, margin: float = 0.0) -> list[np.ndarray]:
        """Return a copy of each face's pixels, with the fraction `margin` of its width and height on each side.

        A crop ends at the edge of the frame.
        """
        faces, pixels = self._match_frame(frame)
        return crop_boxes(pixels, faces.xyxy, margin)

    def aligned(self, frame: Frame, size: int | None = None, template: str = "arcface") -> np.ndarray:
        """Return (N, size, size, 3) crops, rotated and scaled so that the landmarks match a recognizer's template.

        Args:
            frame: The frame to crop from.
            size: The side of a crop, in pixels. The default is 112 for "arcface" and 150 for "dlib".
            template: "arcface" or "dlib".
        """
        from edgeface.ops.alignment import align_faces

        faces, pixels = self._match_frame(frame)
        if faces.landmarks is None:
            raise ValueError("aligning needs landmarks, which this detector or its models do not give: use 'npd+mtcnn'")
        if np.isnan(faces.landmarks).any():
            raise ValueError("aligning needs landmarks, which some of these faces lack")
        return align_faces(pixels, faces.landmarks, size, template)

    def draw(self, frame: Frame, score_map: np.ndarray | None = None) -> np.ndarray:
        """Return a three-channel copy of the frame with the boxes, confidences, track ids and keypoints in green.

        With the result of `Detector.score_map`, the frame is darkened where the score is low.
        """
        from edgeface.ops.drawing import GREEN, dim_by_score_map, paint_stencil

        faces, pixels = self._match_frame(frame)
        rgb = load_rgb(pixels).copy() if score_map is None else dim_by_score_map(load_rgb(pixels), score_map)
        paint_stencil(rgb, render_face_stencil(faces, rgb), GREEN)
        return rgb

    def blur(self, frame: Frame, margin: float = 0.25, style: str = "blur") -> np.ndarray:
        """Return a copy of the frame in which each face is anonymized.

        Args:
            frame: The frame to copy.
            margin: The fraction of a face's width and height that is masked on each side of its box.
            style: "blur", an oval with a soft edge; "mosaic", of 4x4 blocks; or "solid" black.
        """
        from edgeface.ops.masks import apply_masks

        faces, pixels = self._match_frame(frame)
        pixels = pixels.copy()
        apply_masks(pixels, faces.xyxy, margin, style)
        return squeeze_gray_channel(pixels)

    def to_supervision(self) -> Any:
        """Return a `supervision.Detections` of class 0, with any landmarks in its `data`."""
        import supervision

        data: dict[str, Any] = {"class_name": np.full(len(self), "face")}
        if self.landmarks is not None:
            data["landmarks"] = self.landmarks
        return supervision.Detections(
            xyxy=self.xyxy,
            confidence=self.confidence,
            class_id=np.zeros(len(self), int),
            tracker_id=self.track_id,
            data=data,
        )

    def _match_frame(self, frame: Frame) -> tuple[Faces, np.ndarray]:
        """Return these faces and the pixels of `frame`, in the same coordinates."""
        if self._signature is None:
            return self, load_pixels(frame)
        pixels = self._signature.match_frame(frame, strict=len(self) > 0)
        height, width = pixels.shape[:2]
        needs_scaling = len(self) > 0 and (width, height) != self.frame_size
        return self.scaled(width, height) if needs_scaling else self, pixels

    def _transform(self, scale: np.ndarray, offset: np.ndarray, width: int, height: int) -> Faces:
        """Apply the (2,) float32 `scale` and then `offset`, and clip the boxes to a frame of this size."""
        landmarks, parts = (
            None if keypoints is None else keypoints * scale + offset for keypoints in (self.landmarks, self.parts)
        )
        boxes = self.xyxy * np.tile(scale, 2) + np.tile(offset, 2)
        boxes = boxes.clip(0, (width, height) * 2).astype(np.float32)
        signature = self._signature and self._signature._replace(width=width, height=height)
        return replace(self, xyxy=boxes, landmarks=landmarks, parts=parts, _signature=signature)


def build_faces(
    cascade: Cascade, detections: Detections, signature: FrameSignature, track_ids: np.ndarray | None = None
) -> Faces:
    """Convert a cascade's `detections` to results: filter them by size, clip them, and convert logits to confidences.

    Args:
        cascade: The cascade that made the detections.
        detections: N detections in pixels of the frame.
        signature: That frame's signature.
        track_ids: (N,) ids from a tracker.
    """
    min_height = cascade.settings.min_reported_face / SIZE_TOLERANCE
    max_height = cascade.settings.max_face * SIZE_TOLERANCE
    kept_indices, boxes, confidence = _core.postprocess_detections(
        detections.boxes, detections.scores, signature.width, signature.height, min_height, max_height
    )
    keypoints = None if detections.keypoints is None else detections.keypoints.take(kept_indices, 0)
    landmarks, parts = (None, keypoints) if cascade.last_stage.keypoint_type == "parts" else (keypoints, None)
    track_ids = None if track_ids is None else track_ids.take(kept_indices)
    return Faces(boxes, confidence, landmarks, track_ids, parts, signature)


def upscale_reduced_jpeg_faces(faces: Faces, downscale_factor: int, width: int, height: int) -> Faces:
    """Map faces from a JPEG that was decoded `downscale_factor` times smaller to its upright `width` and `height`."""
    assert faces._signature
    # The decoder pads the right and the bottom of the stored image. An EXIF orientation may move that to the start.
    padding = np.multiply(faces.frame_size, downscale_factor) - (width, height)
    orientation = INVERSE_ORIENTATION[faces._signature.alternate_orientation]
    leading_padding = padding * (orientation in X_FLIPPING_ORIENTATIONS, orientation in Y_FLIPPING_ORIENTATIONS)
    return faces._transform(
        np.full(2, downscale_factor, np.float32), -leading_padding.astype(np.float32), width, height
    )


def render_face_stencil(faces: Faces, pixels: np.ndarray) -> Image:
    """Return the stencil of the boxes, labels and keypoints that `Faces.draw` paints on (H, W, C) `pixels`."""
    from edgeface.ops.drawing import render_annotations

    annotations = []
    for face in faces:
        id_label = "" if face.track_id is None else f"#{face.track_id} "
        keypoints = face.parts if face.landmarks is None else face.landmarks
        annotations.append((face.xyxy, f"{id_label}{face.confidence:.2f}", keypoints))
    return render_annotations(pixels.shape[1], pixels.shape[0], annotations)


def parse_box(xyxy: Any) -> tuple[float, ...]:
    """Validate a user's left, top, right and bottom, and return them as floats. Raises `ValueError` or `TypeError`."""
    if not isinstance(xyxy, list | tuple | np.ndarray) or len(xyxy) != 4:
        raise ValueError(f"xyxy must be [left, top, right, bottom], got {xyxy!r}")
    for coordinate in xyxy:
        check_number("each coordinate of xyxy", coordinate, -MAX_FRAME_SIDE, MAX_FRAME_SIDE)
    left, top, right, bottom = box = tuple(map(float, xyxy))
    if right <= left or bottom <= top:
        raise ValueError(
            f"xyxy must be [left, top, right, bottom], with left < right and top < bottom, got {list(box)}"
        )
    if 0 <= min(box) <= max(box) <= 1:
        raise ValueError(f"xyxy must be in pixels, not in fractions of the frame, got {list(box)}")
    return box


def check_boxes_in_frame(boxes: np.ndarray, width: int, height: int) -> None:
    """Raise `ValueError` if one of the (N, 4) xyxy boxes lies entirely outside a frame of this size."""
    is_outside = ((boxes[:, 2:] <= 0) | (boxes[:, :2] >= (width, height))).any(1)
    if is_outside.any():
        raise ValueError(f"the box {_round_coordinates(boxes[is_outside][0])} lies outside the {width}x{height} frame")


def _parse_face(face: object) -> Face:
    if not isinstance(face, Mapping) or "xyxy" not in face:
        raise ValueError(f'a face must be an object with "xyxy", got {face!r}')
    confidence, track_id = face.get("confidence", 1), face.get("track_id")
    check_number("confidence", confidence, 0, 1)
    if track_id is not None:
        check_number("track_id", track_id, 0, 2**53, numbers.Integral)
    landmarks, parts = (_parse_keypoints(name, face.get(name)) for name in ("landmarks", "parts"))
    return Face(np.array(parse_box(face["xyxy"])), confidence, landmarks, track_id, parts)


def _parse_keypoints(name: str, keypoints: Any) -> np.ndarray | None:
    if keypoints is None:
        return None
    points = np.array(keypoints, float)
    if points.shape != KEYPOINTS_SHAPE or not (abs(points) <= MAX_FRAME_SIDE).all():
        raise ValueError(f"{name} must be five [x, y] pairs, got {keypoints!r}")
    return points


def _stack_column(values: list[Any], missing_value: Any, dtype: type) -> np.ndarray | None:
    """Return `values` as an array with `missing_value` in place of None, or None if they are all None."""
    if all(value is None for value in values):
        return None
    return np.array([missing_value if value is None else value for value in values], dtype)


def _round_coordinates(coordinates: np.ndarray) -> list[Any]:
    return coordinates.astype(float).round(2).tolist()
