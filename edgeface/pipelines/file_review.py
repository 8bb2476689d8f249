"""Collects what the review page shows of one file: previews, uncertain detections, and a thumbnail of each track."""

from __future__ import annotations

import base64
import io
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgeface.faces import NO_TRACK_ID
from edgeface.ops.boxes import build_boxes_from_centers, compute_box_centers, is_center_in_regions
from edgeface.ops.cropping import crop_boxes
from edgeface.ops.pixel_formats import select_three_channels
from edgeface.pipelines.candidates import Candidates
from edgeface.pipelines.frame_masks import FrameMasks
from edgeface.pipelines.frame_positions import FrameInfo

PREVIEW_SIZE, THUMBNAIL_SIZE, JPEG_QUALITY = 1280, 112, 75
THUMBNAIL_SCALE = 2.0
"""The side of a thumbnail's square, relative to the longer side of its box."""
MAX_KEYFRAME_COUNT = 12
MAX_SPOT_COUNT = 8
"""The number of unmasked detections that are shown for one frame."""
NO_FACE_RISK = 0.5
"""Added to the risk of a file in which nothing is masked."""
WEAK_MASK_RISK, MAX_WEAK_CONFIDENCE = 0.25, 0.5
"""Each masked detection below this confidence adds this risk: where faces are barely detected, others are missed."""
THUMBNAIL_INTERVAL_SECONDS = 0.5
"""How often the last thumbnail of a track is replaced."""
MIN_CONFIDENCE_GAIN = 0.05
"""By how much a detection must be more confident than a track's best thumbnail to replace it."""


@dataclass
class _Keyframe:
    """A frame that the page shows. The images are data URLs, and the boxes are xyxy."""

    info: FrameInfo
    risk: float
    image: str | None
    spots: list[dict[str, Any]]
    masks: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class _TrackSummary:
    confidence: float
    best_image: str
    last_image: str
    last_image_time: float
    start: float | None = None
    """The time of the first frame with a mask, or None if the track has had none."""
    end: float | None = None


class FileReview:
    """The review data of one file. Each frame is passed to `add_frame`, and later its masks to `add_masks`.

    The frames are divided into at most `MAX_KEYFRAME_COUNT` equal intervals, and the riskiest of each is kept.
    """

    def __init__(self) -> None:
        self._keyframes: dict[int, _Keyframe] = {}
        self._interval_length = 1
        self._tracks: dict[int, _TrackSummary] = {}
        self._frame_count = self._mask_count = 0
        self._duration, self._wraps_around = 0.0, False

    @property
    def risk(self) -> float:
        """A score that grows with the number of faces that are probably missed in the file's worst frame."""
        frame_risk = max((keyframe.risk for keyframe in self._keyframes.values()), default=0)
        return frame_risk + (0 if self._mask_count else NO_FACE_RISK)

    def add_frame(self, pixels: np.ndarray, info: FrameInfo, candidates: Candidates) -> None:
        """Add an unmasked (H, W, C) uint8 frame with its detections, which are in order of decreasing confidence."""
        faces, is_masked = candidates
        if faces.track_id is not None:
            is_masked = is_masked | (faces.track_id != NO_TRACK_ID)
            self._update_tracks(pixels, info, candidates)
        spots = faces[~is_center_in_regions(faces.xyxy, faces.xyxy[is_masked])]
        weak_mask_count = (faces.confidence[is_masked] < MAX_WEAK_CONFIDENCE).sum()
        risk = float(spots.confidence.sum() + WEAK_MASK_RISK * weak_mask_count)

        if self._frame_count == MAX_KEYFRAME_COUNT * self._interval_length:
            self._merge_intervals()
        interval_index = self._frame_count // self._interval_length
        if interval_index not in self._keyframes or risk > self._keyframes[interval_index].risk:
            spot_data = [
                {"xyxy": _round_box(spot.xyxy), "confidence": spot.confidence, "image": _encode_crop(pixels, spot.xyxy)}
                for spot in spots[:MAX_SPOT_COUNT]
            ]
            self._keyframes[interval_index] = _Keyframe(info, risk, _encode_image(pixels, PREVIEW_SIZE), spot_data)
        self._frame_count += 1
        self._duration = info.time + info.duration

    def add_masks(self, masks: FrameMasks) -> None:
        """Add the final masks of a frame that was passed to `add_frame`."""
        self._mask_count += len(masks.detected.boxes) + len(masks.added_boxes)
        self._wraps_around = masks.wraps_around
        track_ids = masks.detected.track_ids.tolist()
        for track_id in self._tracks.keys() & track_ids:
            track = self._tracks[track_id]
            track.start, track.end = masks.frame.time if track.start is None else track.start, masks.frame.time
        for keyframe in self._keyframes.values():
            if keyframe.info == masks.frame:
                keyframe.masks = [
                    {"xyxy": _round_box(box), "track_id": None if track_id == NO_TRACK_ID else track_id}
                    for box, track_id in zip(masks.detected.boxes, track_ids)
                ]

    def discard_previews(self) -> None:
        """Free the previews of the frames. The thumbnails remain."""
        for keyframe in self._keyframes.values():
            keyframe.image = None

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that the page's script reads."""
        frames = [
            keyframe.info._asdict()
            | {"risk": keyframe.risk, "image": keyframe.image, "spots": keyframe.spots, "masks": keyframe.masks}
            for keyframe in self._keyframes.values()
        ]
        tracks = [
            {
                "track_id": track_id,
                "start": track.start,
                "end": track.end,
                "images": list(dict.fromkeys([track.best_image, track.last_image])),
            }
            for track_id, track in sorted(self._tracks.items(), key=lambda item: -round(item[1].confidence, 1))
            if track.start is not None
        ]
        return {
            "risk": self.risk,
            "frame_count": self._frame_count,
            "duration": self._duration,
            "wraps_around": self._wraps_around,
            "frames": frames,
            "tracks": tracks,
        }

    def _merge_intervals(self) -> None:
        keyframes = list(self._keyframes.values())
        pairs = zip(keyframes[::2], keyframes[1::2])
        self._keyframes = dict(enumerate(max(pair, key=lambda keyframe: keyframe.risk) for pair in pairs))
        self._interval_length *= 2

    def _update_tracks(self, pixels: np.ndarray, info: FrameInfo, candidates: Candidates) -> None:
        for face in candidates.selected_faces:
            if face.track_id is None:
                continue
            if (track := self._tracks.get(face.track_id)) is None:
                image = _encode_crop(pixels, face.xyxy)
                self._tracks[face.track_id] = _TrackSummary(face.confidence, image, image, info.time)
            elif face.confidence > track.confidence + MIN_CONFIDENCE_GAIN:
                track.confidence, track.best_image = face.confidence, _encode_crop(pixels, face.xyxy)
            elif info.time >= track.last_image_time + THUMBNAIL_INTERVAL_SECONDS:
                track.last_image_time, track.last_image = info.time, _encode_crop(pixels, face.xyxy)


def _round_box(box: np.ndarray) -> list[float]:
    return box.astype(float).round(1).tolist()


def _encode_crop(pixels: np.ndarray, box: np.ndarray) -> str:
    square = build_boxes_from_centers(compute_box_centers(box), THUMBNAIL_SCALE * max(box[2:] - box[:2]))
    return _encode_image(np.atleast_3d(crop_boxes(pixels, square[None], 0)[0]), THUMBNAIL_SIZE)


def _encode_image(pixels: np.ndarray, max_size: int) -> str:
    """Return (H, W, C) uint8 pixels as the data URL of a JPEG image that fits in a square of `max_size`."""
    from PIL import Image

    image, encoded = Image.fromarray(select_three_channels(pixels)), io.BytesIO()
    image.thumbnail((max_size, max_size))
    image.save(encoded, "JPEG", quality=JPEG_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
