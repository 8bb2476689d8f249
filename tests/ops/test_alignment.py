import numpy as np
import pytest
from conftest import resize_image

from edgeface import Faces
from edgeface.ops.alignment import TEMPLATES

ARCFACE_LANDMARKS = np.array([38.29 + 51.70j, 73.53 + 51.50j, 56.03 + 71.74j, 41.55 + 92.37j, 70.73 + 92.20j])
"""InsightFace's reference landmarks in a 112x112 crop, as x + iy."""


@pytest.mark.parametrize("scale_rotation", [1.5j, 4 * np.exp(-0.5j)])
@pytest.mark.parametrize(
    ("size", "expected_scale", "expected_x_offset"),
    [(112, 1, 0), (224, 2, 0), (896, 8, 0), (128, 1, 8), (256, 2, 16), (512, 4, 32), (168, 1.5, 0)],
)
def test_arcface_crops_match_insightface(scale_rotation, size, expected_scale, expected_x_offset):
    frame_points = scale_rotation * (ARCFACE_LANDMARKS - ARCFACE_LANDMARKS.mean()) + 300 + 250j
    y, x = np.mgrid[:600, :600] + 0.5
    frame = np.zeros((600, 600), np.uint8)
    marker_values = [50, 100, 150, 200, 250]
    for point, value in zip(frame_points, marker_values):
        frame[abs(x + 1j * y - point) < 2 * abs(scale_rotation)] = value
    landmarks = np.stack([frame_points.real, frame_points.imag], axis=1)

    (crop,) = Faces(np.zeros((1, 4)), np.ones(1), landmarks[None]).aligned(frame, size)

    expected_points = ARCFACE_LANDMARKS * expected_scale + expected_x_offset
    assert crop[expected_points.imag.astype(int), expected_points.real.astype(int), 0].tolist() == marker_values


@pytest.mark.parametrize("frame_scale", [1, 5])
@pytest.mark.parametrize("template", TEMPLATES)
def test_aligning_an_aligned_crop_is_the_identity(detector, sample_image, template, frame_scale):
    size, template_points = TEMPLATES[template]
    frame = resize_image(sample_image, frame_scale)[: 185 * frame_scale]
    crop = detector.detect(frame)[0].aligned(frame, template=template)
    assert crop.shape == (size, size, 3)

    padding = 40
    padded_crop = np.pad(crop, ((padding, padding), (padding, padding), (0, 0)), "edge")
    crop_points = (detector.detect(padded_crop).landmarks[0] - padding) @ (1, 1j) / size
    template_center = np.mean(template_points)
    design_matrix = np.column_stack([template_points - template_center, np.ones(5)])
    scale_rotation, center = np.linalg.lstsq(design_matrix, crop_points)[0]
    assert abs(scale_rotation - 1) < 0.1
    assert abs(center - template_center) < 0.03
