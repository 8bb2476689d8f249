"""`compute_head_boxes` extends a box only where the landmarks show a profile or a roll."""

import numpy as np
import pytest

from edgeface.ops.head_boxes import compute_head_boxes

BOX = np.array([[-40.0, -50, 40, 50]])
FRONTAL = np.array([[[-18.0, -12], [18, -12], [0, 8], [-14, 26], [14, 26]]])
RIGHT_PROFILE = np.array([[[20.0, -12], [24, -12], [38, 8], [16, 26], [20, 26]]])


@pytest.mark.parametrize("landmarks", [FRONTAL, FRONTAL * np.nan])
def test_frontal_face_and_face_without_landmarks_keep_their_boxes(landmarks):
    np.testing.assert_array_equal(compute_head_boxes(BOX, landmarks), BOX)


def test_profile_is_extended_toward_the_back_of_the_head_in_every_orientation():
    np.testing.assert_allclose(compute_head_boxes(BOX, RIGHT_PROFILE), [[-65, -50, 40, 50]], atol=3)
    np.testing.assert_allclose(compute_head_boxes(BOX, RIGHT_PROFILE * (-1, 1)), [[-40, -50, 65, 50]], atol=3)
    sideways = compute_head_boxes(BOX[:, [1, 0, 3, 2]], RIGHT_PROFILE[..., ::-1])
    np.testing.assert_allclose(sideways, [[-50, -65, 50, 40]], atol=3)


def test_mask_of_a_sideways_face_in_an_upright_box_reaches_the_forehead():
    ((left, top, right, bottom),) = compute_head_boxes(BOX, FRONTAL[..., ::-1] * 1.3)
    assert (left + right) / 2 - (right - left) / np.sqrt(2) < -50 * 1.3 and (top, bottom) == (-50, 50)
