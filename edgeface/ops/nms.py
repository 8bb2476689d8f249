"""Greedy non-maximum suppression (NMS)."""

from __future__ import annotations

from typing import Any

import numpy as np

from edgeface import _core
from edgeface.utils.validation import check_choice, check_number

_DISABLED_THRESHOLD = 2
"""An overlap threshold that no pair of boxes exceeds."""


def nms(boxes: Any, scores: Any, threshold: float = 0.5, overlap: str = "iou") -> np.ndarray:
    """Perform greedy non-maximum suppression.

    Args:
        boxes: (N, 4) xyxy boxes.
        scores: (N,) scores.
        threshold: A box is suppressed if its overlap with a kept, higher-scoring box exceeds this value.
        overlap: "iou" for intersection over union, or "smaller" for intersection over the smaller area (IoMin).

    Returns:
        (K,) indices of the kept boxes, in order of decreasing score.
    """
    check_choice("overlap", overlap, ("iou", "smaller"))
    check_number("threshold", threshold, 0, 1)
    iou_threshold = threshold if overlap == "iou" else _DISABLED_THRESHOLD
    iomin_threshold = threshold if overlap == "smaller" else _DISABLED_THRESHOLD
    return _core.nms(boxes if len(boxes) else np.zeros((0, 4)), scores, iou_threshold, iomin_threshold)
