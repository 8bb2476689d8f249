"""Sparse search for intersecting boxes, for sets that are too large for a dense pairwise matrix."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np


class BoxPairs(NamedTuple):
    """K pairs of intersecting boxes: their (K,) indices in the two sets, and their (K, 4) xyxy intersections."""

    first_indices: np.ndarray
    second_indices: np.ndarray
    intersections: np.ndarray


def find_intersecting_pairs(boxes1: np.ndarray, boxes2: np.ndarray) -> BoxPairs:
    """Return the pairs of (N, 4) and (M, 4) xyxy boxes that intersect or touch, by sort and sweep along x."""
    outer1, inner2 = _find_left_edges_within(boxes1, boxes2, "left")
    outer2, inner1 = _find_left_edges_within(boxes2, boxes1, "right")
    indices1, indices2 = np.concatenate([outer1, inner1]), np.concatenate([inner2, outer2])
    intersects = (boxes1[indices1, 1] <= boxes2[indices2, 3]) & (boxes2[indices2, 1] <= boxes1[indices1, 3])
    indices1, indices2 = indices1[intersects], indices2[intersects]
    top_left = np.maximum(boxes1[indices1, :2], boxes2[indices2, :2])
    bottom_right = np.minimum(boxes1[indices1, 2:], boxes2[indices2, 2:])
    return BoxPairs(indices1, indices2, np.hstack([top_left, bottom_right]))


def _find_left_edges_within(
    outer_boxes: np.ndarray, inner_boxes: np.ndarray, side: Literal["left", "right"]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index pairs whose inner left edge is in the outer x range. Side "right" excludes equal left edges."""
    order = np.argsort(inner_boxes[:, 0])
    left_edges = inner_boxes[order, 0]
    starts = np.searchsorted(left_edges, outer_boxes[:, 0], side)
    counts = np.searchsorted(left_edges, outer_boxes[:, 2], "right") - starts
    outer_indices = np.repeat(np.arange(len(outer_boxes)), counts)
    offsets = np.arange(len(outer_indices)) - (counts.cumsum() - counts)[outer_indices]
    return outer_indices, order[starts[outer_indices] + offsets]
