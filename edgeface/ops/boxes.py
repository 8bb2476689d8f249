"""Box geometry. Boxes are in xyxy format (x1, y1, x2, y2), in pixels."""

from __future__ import annotations

import numpy as np

from edgeface import _core

FACE_ASPECT = _core.FACE_ASPECT
"""Aspect ratio (width / height) of a typical face box."""


def compute_box_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the (...) areas of (..., 4) xyxy boxes."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def compute_intersection_areas(boxes1: np.ndarray, boxes2: np.ndarray) -> np.ndarray:
    """Return the (N, M) pairwise intersection areas of (N, 4) and (M, 4) xyxy boxes."""
    top_left = np.maximum(boxes1[:, None, :2], boxes2[None, :, :2])
    bottom_right = np.minimum(boxes1[:, None, 2:4], boxes2[None, :, 2:4])
    return (bottom_right - top_left).clip(0).prod(axis=2)


def compute_box_iou(boxes1: np.ndarray, boxes2: np.ndarray) -> np.ndarray:
    """Return the (N, M) pairwise intersection over union (IoU) of (N, 4) and (M, 4) xyxy boxes."""
    intersection_areas = compute_intersection_areas(boxes1, boxes2)
    union_areas = compute_box_areas(boxes1)[:, None] + compute_box_areas(boxes2)[None] - intersection_areas
    return intersection_areas / np.maximum(union_areas, 1e-9)


def compute_box_centers(boxes: np.ndarray) -> np.ndarray:
    """Return the (..., 2) x, y centers of (..., 4) xyxy boxes."""
    return (boxes[..., :2] + boxes[..., 2:4]) / 2


def is_center_in_regions(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Return an (N,) mask of the (N, 4) xyxy boxes whose center is in or on any of the (M, 4) xyxy regions."""
    centers = compute_box_centers(boxes)[:, None]
    is_inside = (centers >= regions[:, :2]) & (centers <= regions[:, 2:4])
    return is_inside.all(axis=2).any(axis=1)


def build_boxes_from_centers(centers: np.ndarray, box_sizes: np.ndarray) -> np.ndarray:
    """Return (..., 4) xyxy boxes from (..., 2) x, y centers and broadcastable (..., 2) widths and heights."""
    return np.concatenate([centers - box_sizes / 2, centers + box_sizes / 2], axis=-1)


def scale_boxes(boxes: np.ndarray, factor: float) -> np.ndarray:
    """Scale the width and height of (..., 4) xyxy boxes by `factor`, keeping their centers."""
    box_sizes = boxes[..., 2:4] - boxes[..., :2]
    return build_boxes_from_centers(compute_box_centers(boxes), box_sizes * factor)


def round_boxes_outward(boxes: np.ndarray) -> np.ndarray:
    """Round (N, 4) xyxy boxes outward to whole pixels, as float64. Rounding errors below 0.0005 px are ignored."""
    boxes = boxes.astype(float).round(3)
    return np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])])


def compute_face_sizes(boxes: np.ndarray, aspect: float = FACE_ASPECT) -> np.ndarray:
    """Return the (...) face sizes of (..., 4) xyxy boxes: the mean of the height and of `width / aspect`.

    The face size equals the height for a box of aspect ratio `aspect`. It is the unit of crops and box deltas.
    """
    widths = boxes[..., 2] - boxes[..., 0]
    heights = boxes[..., 3] - boxes[..., 1]
    return (heights + widths / aspect) / 2
