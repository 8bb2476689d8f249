"""A user's function as a stage of a `Detector`."""

import numpy as np
import pytest
from conftest import FACE
from face_assertions import assert_faces_match

from edgeface import Detector
from edgeface.detectors import REGISTRY


def detect_saturated_pixels(image):
    """Return the bounding box of the pixels whose green channel is 255."""
    y, x = np.nonzero(image[..., 1] == 255)
    return ([[x.min(), y.min(), x.max() + 1, y.max() + 1]], [0.9]) if len(x) else ([], [])


def test_function_can_be_the_first_stage(sample_image, faces):
    detector = Detector([lambda _: ([[175, 75, 275, 190], [20, 300, 120, 420]], [0.3, 0.9]), "mtcnn"])
    assert_faces_match(detector.detect(sample_image), faces.xyxy, min_iou=0.8)


def test_function_as_a_later_stage_searches_only_near_proposals(sample_image):
    frame = sample_image.clip(0, 254)
    frame[110:130, 215:235, 1] = frame[500:510, 500:510, 1] = 255
    faces = Detector(["npd+mtcnn", detect_saturated_pixels]).detect(frame)
    assert faces.xyxy.tolist() == [[215, 110, 235, 130]]
    assert faces.landmarks is None
    assert faces.confidence == pytest.approx([0.9])


def test_mean_shift_nms_merges_the_boxes_of_a_function(sample_image):
    def detect_duplicates(_):
        return FACE + np.array([[-3], [0], [3]]), [0.6, 0.6, 0.6]

    assert len(Detector(detect_duplicates).detect(sample_image)) == 3
    merged_faces = Detector(detect_duplicates, nms="intuitive").detect(sample_image)
    assert_faces_match(merged_faces, FACE, min_iou=0.9)
    assert merged_faces.confidence > 0.8


@pytest.mark.parametrize("second_name", REGISTRY)
def test_later_stage_tolerates_degenerate_boxes(sample_image, second_name):
    boxes = [[9, 9, 9.2, 9.2], [40, 40, 41, 41], [50, 50, 50, 90], [-900, 5, -800, 90], [0, 300, 400, 301], FACE[0]]
    assert_faces_match(Detector([lambda _: (boxes, [0.9] * 6), second_name]).detect(sample_image), FACE)


@pytest.mark.parametrize(
    "result",
    [
        pytest.param(None, id="None"),
        pytest.param(([[0, 0, 9, 9]], [7.0]), id="confidence above 1"),
        pytest.param(([[0, 0, 9]], [0.9]), id="three coordinates"),
        pytest.param(([[0, 0, 9, np.nan]], [0.9]), id="NaN"),
        pytest.param(([[182, 68, 85, 106]], [0.9]), id="xywh"),
        pytest.param((FACE / 512, [0.9]), id="normalized coordinates"),
    ],
)
def test_invalid_result_is_rejected(sample_image, result):
    with pytest.raises(ValueError, match="must return"):
        Detector(lambda _: result).detect(sample_image)
