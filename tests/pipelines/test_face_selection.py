"""Which detections `FaceSelector` selects for masking."""

import numpy as np
import pytest

from edgeface import Detector
from edgeface.pipelines.face_selection import MAX_THRESHOLD, FaceSelector, compute_adaptive_thresholds


def compute_threshold(height, neighbor_height=None, neighbor_top=0, spacing=1.5):
    """Return the threshold of a weak detection, alone or at the start of a row of 20 confident faces."""
    boxes = [[0, 0, 0.8 * height, height]]
    for index in range(1, 21) if neighbor_height else []:
        left = index * spacing * neighbor_height
        boxes.append([left, neighbor_top, left + 0.8 * neighbor_height, neighbor_top + neighbor_height])
    return compute_adaptive_thresholds(np.array(boxes, float), np.array([0.05] + [0.9] * (len(boxes) - 1)))[0]


def test_threshold_is_lowered_by_a_row_of_confident_faces_of_the_same_size():
    isolated_threshold = compute_threshold(20)
    assert compute_threshold(20, 22) < isolated_threshold / 2
    assert compute_threshold(20, 200) == pytest.approx(isolated_threshold)
    assert compute_threshold(20, 22, neighbor_top=200) == pytest.approx(isolated_threshold)


def test_threshold_is_raised_for_a_duplicate():
    """The neighbors are too large to give support, so only their overlap differs."""
    assert compute_threshold(20, 200, spacing=0) > 2 * compute_threshold(20, 200)


def test_threshold_rises_with_the_size_up_to_a_limit():
    assert compute_threshold(10) < compute_threshold(20) < compute_threshold(3000) == MAX_THRESHOLD


@pytest.mark.parametrize("quarter_turns", range(4))
def test_mirror_pass_maps_boxes_and_landmarks_back(sample_image, quarter_turns):
    """Of an image and its mirror image, one has its best box from the mirror pass."""
    selector = FaceSelector()
    for portrait in (sample_image[:300], sample_image[:300, ::-1]):
        frame = np.rot90(portrait, quarter_turns)
        expected = selector.detector.detect(frame)[0]
        face = selector.detect_candidates(frame).faces[0]
        assert face.confidence > 0.9
        np.testing.assert_allclose(face.xyxy, expected.xyxy, atol=8)
        np.testing.assert_allclose(face.landmarks, expected.landmarks, atol=6)


def test_explicit_threshold_selects_what_the_detector_returns(sample_image):
    faces, selected = FaceSelector(threshold=0.03).detect_candidates(sample_image)
    expected = Detector(preset="thorough", threshold=0.03, rotations=(0, 90, 180, 270)).detect(sample_image)
    np.testing.assert_array_equal(faces.xyxy[selected], expected.xyxy)


@pytest.mark.parametrize(("outer_confidence", "expected_count"), [(0.5, 1), (0.8, 2)])
def test_weak_box_around_a_confident_face_is_not_selected(outer_confidence, expected_count):
    def detect_nested_boxes(image):
        return [[80, 80, 120, 130], [10, 10, 190, 190]], [0.95, outer_confidence]

    candidates = FaceSelector(detect_nested_boxes, rotations=[0]).detect_candidates(np.zeros((200, 200, 3), np.uint8))
    assert len(candidates.selected_faces) == expected_count


def test_explicit_rotations_are_the_only_ones_searched():
    shapes = set()

    def record_shape(image):
        shapes.add(image.shape[:2])
        return np.zeros((0, 4)), np.zeros(0)

    FaceSelector(record_shape, rotations=[90]).detect_candidates(np.zeros((40, 60, 3), np.uint8))
    assert shapes == {(60, 40)}


def test_zones_are_not_mirrored(sample_image):
    portrait = sample_image[:256, 100:356]
    faces, selected = FaceSelector(zones=[(0, 0, 256, 256)]).detect_candidates(np.hstack([portrait, portrait]))
    assert faces.confidence[0] > 0.9 and faces.xyxy[selected, 0].max() < 256
