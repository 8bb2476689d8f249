"""Assertions shared by the tests of the detectors."""

from edgeface.ops.boxes import compute_box_iou


def assert_faces_match(faces, expected_boxes, min_iou=0.5):
    """Assert that there are as many `faces` as (N, 4) xyxy `expected_boxes`, and that each box overlaps a face."""
    assert len(faces) == len(expected_boxes)
    assert compute_box_iou(expected_boxes, faces.xyxy).max(1).min() > min_iou
