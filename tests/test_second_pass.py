"""The output network's second pass over uncertain detections."""

import numpy as np
import pytest
from conftest import FACE

from edgeface import Detector
from edgeface.detector import get_cascade
from edgeface.detectors.crop_network import CropNetwork, run_verification_steps
from edgeface.detectors.detections import FINAL_NMS
from edgeface.detectors.frame_context import FrameContext
from edgeface.detectors.mtcnn import OutputNetworkConfig
from edgeface.ops.boxes import build_boxes_from_centers, compute_box_centers

BACKGROUND_BOX = [20, 400, 80, 475]


@pytest.fixture
def run_output_step(detector, sample_image):
    settings = get_cascade(detector).settings
    network = CropNetwork("mtcnn-output", OutputNetworkConfig, settings.options)

    def run(boxes, scores=None, **step_options):
        step = network.create_step("output", FINAL_NMS, **step_options)
        return run_verification_steps([step], FrameContext(sample_image, settings), np.float32(boxes), scores)

    return run


def test_box_scale_enlarges_the_proposal_about_its_center(run_output_step):
    enlarged_boxes = build_boxes_from_centers(compute_box_centers(FACE), 1.25 * (FACE[:, 2:] - FACE[:, :2]))
    expected, actual = run_output_step(enlarged_boxes), run_output_step(FACE, box_scale=1.25)
    assert len(actual.boxes) == 1
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.01)


def test_only_uncertain_proposals_are_evaluated_again(run_output_step):
    def run(scores):
        return run_output_step([FACE[0], BACKGROUND_BOX], np.float32(scores), uncertain_range=(-1, 1))

    expected_face = run_output_step(FACE)
    np.testing.assert_array_equal(run([0, 1]).boxes, [expected_face.boxes[0], BACKGROUND_BOX])
    np.testing.assert_array_equal(run([0, 1]).scores, [expected_face.scores[0], 1])
    np.testing.assert_array_equal(run([1, 0.5]).boxes, FACE)
    assert len(run([-2, 0.5]).boxes) == 0


def test_reevaluated_duplicate_of_a_certain_face_is_suppressed(run_output_step):
    detections = run_output_step([FACE[0], FACE[0] + 5], np.float32([50, 0]), uncertain_range=(-1, 1))
    np.testing.assert_array_equal(detections.boxes, FACE)


def test_only_models_that_store_the_setting_get_a_second_pass(format_1, sample_image):
    def list_step_names(model_directory):
        return [step.name for step in get_cascade(Detector(models=model_directory)).trace(sample_image, 0)]

    assert "first pass" in list_step_names(None)
    assert "first pass" not in list_step_names(format_1)
