import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgeface
from edgeface import _core
from edgeface.ops.boxes import compute_box_areas, compute_box_iou, compute_intersection_areas


def compute_overlaps(boxes, overlap):
    if overlap == "iou":
        return compute_box_iou(boxes, boxes)
    areas = compute_box_areas(boxes)
    return compute_intersection_areas(boxes, boxes) / np.minimum.outer(areas, areas)


@given(st.integers(0, 700), st.sampled_from([0, 0.25, 0.5, 0.75]), st.sampled_from(["iou", "smaller"]))
def test_nms_matches_greedy_reference(box_count, threshold, overlap):
    rng = np.random.default_rng(box_count)
    top_left = rng.integers(-50, 400, (box_count, 2))
    boxes = np.hstack([top_left, top_left + rng.integers(1, 90, (box_count, 2))])
    scores = rng.integers(0, 50, box_count)
    overlaps = compute_overlaps(boxes, overlap)
    expected_indices = []
    for index in np.argsort(-scores, kind="stable"):
        if not (overlaps[index, expected_indices] > threshold).any():
            expected_indices.append(index)
    assert edgeface.nms(boxes, scores, threshold, overlap).tolist() == expected_indices


def test_only_high_scoring_boxes_suppress_by_iomin():
    boxes = np.float32([[0, 0, 50, 50], [100, 0, 150, 50], [10, 10, 30, 30], [110, 10, 130, 30]])
    iou_threshold, iomin_threshold, iomin_min_score = 0.4, 0.8, 2
    kept_indices = _core.nms(
        boxes, np.float32([3, 1, 0, 0]), iou_threshold, iomin_threshold, iomin_min_score=iomin_min_score
    )
    assert kept_indices.tolist() == [0, 1, 3]


@pytest.mark.parametrize(
    ("boxes", "scores"), [([[0, 0, 1]], [1]), ([[0, 0, 1, 1]], [1, 2]), ([[0, 0, 1, 1]], [np.nan])]
)
def test_nms_rejects_invalid_input(boxes, scores):
    with pytest.raises(ValueError):
        edgeface.nms(boxes, scores)
