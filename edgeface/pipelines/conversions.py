"""`Faces` in the array layouts of other detectors."""

from __future__ import annotations

import numpy as np

from edgeface.faces import Faces
from edgeface.utils.validation import check_choice

BOX_FORMATS = ("xywh", "xyxy", "cxcywh")


def to_face_detector_yn(faces: Faces) -> np.ndarray:
    """Return the (N, 15) float32 array that OpenCV's `FaceDetectorYN` returns and `FaceRecognizerSF` accepts.

    A row has the left, top, width and height of the box, the x and y of five landmarks, and the confidence.
    Coordinates are pixels. Without faces, the shape is (0, 15), whereas OpenCV returns None.

    Raises:
        ValueError: If the detector predicts no landmarks.
    """
    if faces.landmarks is None:
        raise ValueError("the FaceDetectorYN array needs landmarks, which this detector does not give: use 'npd+mtcnn'")
    columns = [convert_boxes(faces.xyxy, "xywh"), faces.landmarks.reshape(-1, 10), faces.confidence[:, None]]
    return np.hstack(columns, dtype=np.float32)


def to_normalized_boxes(faces: Faces, box_format: str = "xywh") -> np.ndarray:
    """Return (N, 4) float32 boxes in fractions of the frame's width and height.

    Args:
        faces: The result of a `Detector` or a `Tracker`.
        box_format: "xywh" for MediaPipe's `relative_bounding_box` (left, top, width and height), "xyxy" for the
            corners, or "cxcywh" for YOLO's center, width and height.
    """
    return (convert_boxes(faces.xyxy, box_format) / np.tile(faces.frame_size, 2)).astype(np.float32)


def convert_boxes(xyxy: np.ndarray, box_format: str) -> np.ndarray:
    """Return (N, 4) boxes, given by their corners, in one of `BOX_FORMATS` and in the same unit."""
    check_choice("box_format", box_format, BOX_FORMATS)
    if box_format == "xyxy":
        return xyxy
    top_left, size = xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]
    return np.hstack([top_left if box_format == "xywh" else top_left + size / 2, size])
