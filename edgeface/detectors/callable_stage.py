"""A user's detection function as a stage."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from edgeface.detectors.detections import Detections, concatenate_detections, create_empty_detections
from edgeface.detectors.frame_context import FrameContext
from edgeface.detectors.regions import Region, unpack_regions
from edgeface.detectors.settings import SearchSettings
from edgeface.detectors.stage import Stage
from edgeface.io.frames import load_rgb
from edgeface.ops.boxes import is_center_in_regions

DetectFunction = Callable[[np.ndarray], tuple[Any, Any]]
"""Maps a (height, width, 3) uint8 image to (N, 4) xyxy boxes in pixels and (N,) confidences from 0 to 1."""


class CallableStage(Stage):
    """Calls the function on each region, enlarged by as much as a face centered in it can cover."""

    accepts_downscaled_frames = False  # the function may depend on the frame size

    def __init__(self, function: DetectFunction, settings: SearchSettings) -> None:
        super().__init__(settings)
        self._function = function

    def scan(self, frame: FrameContext, regions: np.ndarray, logit_threshold: float) -> Detections:
        groups = [self._scan_region(frame.pixels, region, logit_threshold) for region in unpack_regions(regions)]
        detections = concatenate_detections([create_empty_detections(), *groups])
        if len(regions) > 1 or self.nms.mean_shift:
            return detections.apply_nms(self.nms)
        return detections.take(np.argsort(-detections.scores, kind="stable"))

    def _scan_region(self, pixels: np.ndarray, region: Region, logit_threshold: float) -> Detections:
        top_left = np.array([region.left, region.top]) - region.max_face / 2
        bottom_right = np.ceil(np.array([region.right, region.bottom]) + region.max_face / 2)
        frame_size = pixels.shape[1::-1]
        left, top, right, bottom = np.concatenate([top_left, bottom_right]).clip(0, frame_size * 2).astype(int)
        if right <= left or bottom <= top:
            return create_empty_detections()
        boxes, logits = self._call_function(np.array(load_rgb(pixels[top:bottom, left:right]), order="C"))
        boxes += (left, top, left, top)
        is_inside = is_center_in_regions(boxes, np.array([region]))
        return Detections(boxes, logits).take(is_inside & (logits >= logit_threshold))

    def _call_function(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the function's boxes that are at least one pixel wide and high, and their logits."""
        result = self._function(image)
        try:
            boxes, confidences = _parse_result(result, image)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{self._function!r} must return (N, 4) xyxy boxes and (N,) confidences: {error}"
            ) from error
        has_area = (boxes[:, 2:] - boxes[:, :2] >= 1).all(1)
        confidences = confidences[has_area].clip(1e-12, 1 - 1e-12)
        return boxes[has_area].astype(np.float32), np.log(confidences / (1 - confidences)).astype(np.float32)


def _parse_result(result: Any, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    boxes, confidences = (np.array(values, np.float64) for values in result)
    if boxes.size and boxes.shape != (confidences.size, 4):
        raise ValueError(f"got boxes of shape {boxes.shape} and {confidences.size} confidences")
    boxes, confidences = boxes.reshape(confidences.size, 4), confidences.ravel()
    if not np.isfinite(boxes).all():
        raise ValueError("a box coordinate is not finite")
    if not ((confidences >= 0) & (confidences <= 1)).all():
        raise ValueError("a confidence is outside the range from 0 to 1")
    if (is_inverted := (boxes[:, 2:] < boxes[:, :2]).any(1)).any():
        raise ValueError(
            f"the box {boxes[is_inverted][0].tolist()} has x2 < x1 or y2 < y1; if it is x, y, width, height, "
            "add x and y to the last two"
        )
    if len(boxes) and 0 < boxes.max() <= 1 and min(image.shape[:2]) > 1:
        raise ValueError(
            f"box coordinates must be in pixels, but the maximum is {boxes.max():g}: "
            "multiply normalized coordinates by the image width and height"
        )
    return boxes, confidences
