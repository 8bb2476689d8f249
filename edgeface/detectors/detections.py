"""The detections that pass between the stages of a cascade, with their NMS and score fusion settings."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from edgeface import _core

KEYPOINT_COUNT = 5
BOX_OUTPUT_COUNT = 5
"""The first outputs of every model: a logit, and the box deltas x, y, log width and log height."""


class NmsConfig(NamedTuple):
    """When non-maximum suppression (NMS) takes two boxes for one face. A threshold of 1 or more never applies."""

    iou_threshold: float
    iomin_threshold: float
    """On the intersection over the smaller area, which suppresses a box inside another."""
    iomin_min_score: float = -math.inf
    """`iomin_threshold` applies only where the better box has at least this logit."""
    mean_shift: bool = False
    """Whether the remaining boxes are then clustered by mean shift, which is the option `nms="intuitive"`."""


FINAL_NMS = NmsConfig(*_core.FINAL_NMS)
PROPOSAL_NMS = NmsConfig(iou_threshold=0.4, iomin_threshold=1.0)
NO_NMS = NmsConfig(iou_threshold=2.0, iomin_threshold=2.0)
MEAN_SHIFT_NMS = NO_NMS._replace(mean_shift=True)


class FusionWeights(NamedTuple):
    """Score fusion: a step's score is the weighted sum of its model's logit and the previous step's score."""

    current: float
    previous: float


NO_FUSION = FusionWeights(current=1.0, previous=0.0)


class Detections(NamedTuple):
    """The output of a stage, sorted by descending score, in pixels. Boxes may extend past the frame."""

    boxes: np.ndarray
    """(N, 4) float32 xyxy."""
    scores: np.ndarray
    """(N,) float32 logits."""
    keypoints: np.ndarray | None = None
    """(N, 5, 2) float32 landmarks or part positions, as the stage's `keypoint_type` says."""

    def take(self, index: np.ndarray | slice) -> Detections:
        """Select rows by indices, a mask or a slice."""
        keypoints = None if self.keypoints is None else self.keypoints[index]
        return Detections(self.boxes[index], self.scores[index], keypoints)

    def exclude_overlapping(self, tracked_boxes: np.ndarray | None) -> Detections:
        """Drop the detections that match, or lie inside, one of the (M, 4) xyxy `tracked_boxes`."""
        if tracked_boxes is None or not len(tracked_boxes) or not len(self.boxes):
            return self
        return self.take(_core.exclude_overlapping(self.boxes, tracked_boxes))

    def apply_nms(self, config: NmsConfig = FINAL_NMS) -> Detections:
        """Return the detections that survive non-maximum suppression, sorted by descending score."""
        if config.mean_shift:
            kept_indices, boxes, scores = _core.mean_shift_nms(self.boxes, self.scores)
            return Detections(boxes, scores, self.take(kept_indices).keypoints)
        return self.take(
            _core.nms(self.boxes, self.scores, config.iou_threshold, config.iomin_threshold, config.iomin_min_score)
        )


def create_empty_detections(with_keypoints: bool = False) -> Detections:
    """Return zero detections, with a (0, 5, 2) array of keypoints if `with_keypoints`."""
    keypoints = np.zeros((0, KEYPOINT_COUNT, 2), np.float32) if with_keypoints else None
    return Detections(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), keypoints)


def concatenate_detections(groups: list[Detections]) -> Detections:
    """Concatenate one or more groups, without sorting. Either all of them or none must have keypoints."""
    keypoints = [group.keypoints for group in groups if group.keypoints is not None]
    return Detections(
        np.concatenate([group.boxes for group in groups]),
        np.concatenate([group.scores for group in groups]),
        np.concatenate(keypoints) if keypoints else None,
    )


def compute_logit(confidence: float) -> float:
    """Invert the sigmoid. The result is finite for a `confidence` of 0 and of 1."""
    return math.log(max(confidence, 1e-30) / max(1 - confidence, 1e-30))
