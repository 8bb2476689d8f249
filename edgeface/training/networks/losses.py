"""The box encoding of the networks, and the targets and losses that are computed on it.

Box deltas are (..., 4) values: the center's x and y in face sizes, then the logarithms of the width and the height
relative to a box of one face size.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from edgeface.ops.boxes import FACE_ASPECT, build_boxes_from_centers, compute_box_centers


class IouRange(NamedTuple):
    """A face's target confidence rises from 0 to 1 as the IoU of the predicted box goes from `low` to `high`."""

    low: float
    high: float


def encode_boxes(boxes: np.ndarray) -> np.ndarray:
    """Convert (..., 4) xyxy boxes, in face sizes from the window's center, to float32 box deltas."""
    relative_sizes = (boxes[..., 2:] - boxes[..., :2]) / (FACE_ASPECT, 1)
    return np.concatenate([compute_box_centers(boxes), np.log(relative_sizes)], -1, dtype=np.float32)


def decode_boxes(box_deltas: np.ndarray) -> np.ndarray:
    """Invert `encode_boxes`."""
    return build_boxes_from_centers(box_deltas[..., :2], np.exp(box_deltas[..., 2:]) * (FACE_ASPECT, 1))


def compute_delta_iou(deltas1: torch.Tensor, deltas2: torch.Tensor) -> torch.Tensor:
    """Return the elementwise IoU of two tensors of box deltas."""
    sizes1, sizes2 = (deltas[..., 2:].clamp(-2, 2).exp() for deltas in (deltas1, deltas2))
    center_distances = (deltas1[..., :2] - deltas2[..., :2]).abs()
    center_distances[..., 0] /= FACE_ASPECT
    overlaps = torch.minimum((sizes1 + sizes2) / 2 - center_distances, torch.minimum(sizes1, sizes2))
    intersection_areas = overlaps.clamp(min=0).prod(-1)
    return intersection_areas / (sizes1.prod(-1) + sizes2.prod(-1) - intersection_areas)


def compute_quality_targets(predicted: torch.Tensor, target: torch.Tensor, iou_range: IouRange) -> torch.Tensor:
    """Return IoU-aware classification targets from 0 to 1, given predicted and target box deltas."""
    return ((compute_delta_iou(predicted, target) - iou_range.low) / (iou_range.high - iou_range.low)).clamp(0, 1)


def compute_box_losses(predicted: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Return a smooth L1 loss for each pair of box deltas. The center has 1.5 times the weight of the size."""
    errors = functional.smooth_l1_loss(predicted, target, beta=0.02, reduction="none")
    return (1.5 * errors[..., :2] + errors[..., 2:]).sum(-1) / 4


def compute_landmark_distances(predicted: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Return the (N, 5) Euclidean distances between (N, 5, 2) landmarks, smoothed to be differentiable at zero."""
    return ((predicted - target).square().sum(2) + 1e-5).sqrt()
