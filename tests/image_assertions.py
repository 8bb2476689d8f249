"""Assertions shared by the tests of image input."""

import numpy as np


def assert_boxes_close(actual_faces, expected_faces):
    """Allow for the effect of lossy compression and color conversion."""
    assert len(actual_faces) == len(expected_faces)
    np.testing.assert_allclose(actual_faces.xyxy, expected_faces.xyxy, atol=6)
