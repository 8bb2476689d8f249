"""Which tracks `BoxGapFiller` carries across frames, and where it puts their boxes."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeface.ops.boxes import compute_box_areas, compute_intersection_areas
from edgeface.pipelines.gap_filling import BoxGapFiller, MaskBoxes

BOX = np.array([100.0, 100, 140, 150])
EXTENSION = 5
SELECTION_THRESHOLD = 0.1


def fill_gaps(detections_by_frame, frame_count, min_selected_count=1, threshold=SELECTION_THRESHOLD):
    """Return each frame's boxes to mask, given lists of (box, confidence) by frame index."""
    gap_filler, results = BoxGapFiller(EXTENSION, min_selected_count), []
    for frame_index in range(frame_count):
        detections = detections_by_frame.get(frame_index, [])
        boxes = np.reshape([box for box, _ in detections], (-1, 4))
        confidences = np.array([confidence for _, confidence in detections])
        untracked = MaskBoxes(boxes, confidences, np.full(len(boxes), -1))
        gap_filler.push_frame(frame_index, untracked, confidences >= threshold)
        results += gap_filler.pop_frames()
    results += gap_filler.pop_frames(flush=True)
    assert [frame_index for frame_index, _ in results] == list(range(frame_count))
    return [masks.boxes for _, masks in results]


def compute_coverage(box, masks):
    return compute_intersection_areas(box[None], masks).max(initial=0) / compute_box_areas(box)


@given(st.integers(14, 24), st.integers(40, 48), st.floats(0, 25))
def test_moving_face_is_masked_before_after_and_across_gaps(first_gap_end, second_gap_end, speed):
    true_boxes = BOX + np.arange(60)[:, None] * speed * np.array([1, 0.3, 1, 0.3])
    detected = [*range(10, 14), *range(first_gap_end, 40), *range(second_gap_end, 50)]
    masks = fill_gaps({index: [(true_boxes[index], 0.9)] for index in detected}, 60)
    # Frame 5 leaves the delay line after the first detection, which alone gives no velocity.
    assert min(compute_coverage(true_boxes[index], masks[index]) for index in range(6, 55)) > 0.99
    assert not any(len(boxes) for boxes in masks[:5] + masks[55:])


def test_face_that_stops_when_it_is_lost_stays_masked():
    masks = fill_gaps({index: [(BOX + 15 * index, 0.9)] for index in range(4)}, 9)
    assert min(compute_coverage(BOX + 45, boxes) for boxes in masks[3:]) > 0.99


@pytest.mark.parametrize(
    ("confidences_by_frame", "expected_frames"),
    [
        pytest.param({10: 0.2}, [10], id="one weak detection is not carried"),
        pytest.param({10: 0.2, 13: 0.2}, range(10, 14), id="short gap between weak detections"),
        pytest.param({10: 0.2, 14: 0.2}, [10, 14], id="long gap between weak detections"),
        pytest.param(dict.fromkeys(range(30), 0.09), [], id="unselected detections never confirm a track"),
        pytest.param({10: 0.9}, range(5, 16), id="one strong detection"),
        pytest.param(dict.fromkeys(range(10, 14), 0.6), range(8, 19), id="accumulated evidence"),
        pytest.param({10: 0.9, 15: 0.02, 20: 0.02}, range(5, 26), id="unselected detections continue a track"),
    ],
)
def test_only_tracks_with_evidence_are_carried(confidences_by_frame, expected_frames):
    masks = fill_gaps({index: [(BOX, confidence)] for index, confidence in confidences_by_frame.items()}, 30)
    assert [index for index, boxes in enumerate(masks) if len(boxes)] == list(expected_frames)


@pytest.mark.parametrize(
    ("confidences_by_frame", "expected_frames"),
    [({10: 0.2, 11: 0.2}, []), ({10: 0.2, 11: 0.2, 13: 0.2}, [10, 11, 12, 13]), ({10: 0.3}, [10])],
)
def test_weak_detections_must_persist(confidences_by_frame, expected_frames):
    masks = fill_gaps({index: [(BOX, confidence)] for index, confidence in confidences_by_frame.items()}, 20, 3)
    assert [index for index, boxes in enumerate(masks) if len(boxes)] == expected_frames


def test_persistent_track_needs_a_minimum_confidence():
    detections = {index: [(BOX, 0.02), (BOX + 200, 0.2 if index == 2 else 0.02)] for index in range(8)}
    np.testing.assert_allclose(fill_gaps(detections, 8, 3, threshold=0.01), [[BOX + 200]] * 8)


def test_small_face_in_a_fast_pan_is_linked_by_the_motion_of_the_others():
    small_box, pan = np.array([300.0, 50, 310, 62]), np.array([15, 0, 15, 0])
    detections = {index: [(BOX + index * pan, 0.9)] for index in range(12)}
    for index in (4, 6, 8):
        detections[index].append((small_box + index * pan, 0.2))
    masks = fill_gaps(detections, 12, 3)
    assert min(compute_coverage(small_box + index * pan, masks[index]) for index in range(4, 9)) > 0.99


def test_jitter_is_smoothed_without_lag():
    true_boxes = BOX + 6 * np.arange(40)[:, None]
    noisy_boxes = true_boxes + np.random.default_rng(0).normal(0, 1.5, true_boxes.shape)
    masks = np.vstack(fill_gaps({index: [(box, 0.9)] for index, box in enumerate(noisy_boxes)}, 40))
    assert np.diff(masks - true_boxes, axis=0).std() < np.diff(noisy_boxes - true_boxes, axis=0).std() / 3
    assert abs((masks - true_boxes).mean()) < 0.5


def test_smoothed_box_stays_on_a_face_that_moves_abruptly():
    boxes = [BOX + (25 if index == 5 else 0) * np.array([1, 0, 1, 0]) for index in range(10)]
    masks = fill_gaps({index: [(box, 0.9)] for index, box in enumerate(boxes)}, 10)
    assert min(map(compute_coverage, boxes, masks)) > 0.9


def test_track_has_one_successor():
    masks = fill_gaps({0: [(BOX, 0.9)], 2: [(BOX - 10, 0.2), (BOX + 4, 0.2), (BOX + 14, 0.2)]}, 3)
    np.testing.assert_allclose(masks[1], [BOX + 2])
    assert len(masks[2]) == 3


def test_one_frame_gap_between_different_tracks_is_closed():
    face_part = np.array([110, 110, 130, 130])
    masks = fill_gaps({0: [(BOX, 0.2)], 2: [(face_part, 0.2)]}, 4)
    assert compute_coverage(face_part, masks[1]) == 1 and len(masks[3]) == 0


def test_flickering_crowd_needs_one_box_per_face_and_little_memory():
    rng = np.random.default_rng(0)
    corners = np.indices((25, 20)).reshape(2, -1).T * 30.0
    crowd = np.hstack([corners, corners + np.array([12, 15])])
    detections = {index: [(box + index, 0.9) for box in crowd[rng.random(500) < 0.6]] for index in range(15)}
    tracemalloc.start()
    try:
        masks = fill_gaps(detections, 15)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 495 <= len(masks[7]) <= 510 and peak_bytes < 10e6
