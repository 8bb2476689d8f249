"""Model files of earlier releases give the results that they gave in those releases."""

import numpy as np
import pytest
from conftest import ROOT, needs_onnxruntime, resize_image

from edgeface import Detector
from edgeface.detectors import REGISTRY

DEFAULT_DETECTOR_SPECS = ("npd+mtcnn", "npd", "mtcnn")
RELEASED_RESULTS = {
    (1, "fp32"): {
        "npd+mtcnn": [62.96, 23.19, 94.44, 60.45, 99.89],
        "npd": [62.89, 21.83, 93.88, 60.56, 97.21],
        "mtcnn": [62.84, 22.95, 94.4, 60.41, 99.87],
        "headhunter": [62.54, 22.24, 94.37, 62.03, 99.96],
        "hr": [62.53, 20.35, 94.69, 61.9, 89.51],
        "vj": [62.78, 23.92, 91.58, 59.93, 57.74],
        "hog": [63.23, 21.63, 97.62, 64.62, 64.14],
        "fcn": [62.85, 22.41, 93.94, 60.61, 99.74],
        "dpm": [61.78, 22.48, 94.9, 60.98, 100.0],
    },
    (1, "int8"): {
        "npd+mtcnn": [63.02, 23.24, 94.44, 60.4, 99.89],
        "npd": [62.89, 21.83, 93.88, 60.56, 97.21],
        "mtcnn": [62.84, 22.9, 94.51, 60.45, 99.88],
        "headhunter": [62.54, 22.24, 94.37, 62.03, 99.96],
        "hr": [62.5, 20.36, 94.73, 61.89, 89.8],
        "vj": [62.78, 23.92, 91.58, 59.93, 57.74],
        "hog": [63.23, 21.63, 97.62, 64.62, 64.14],
        "fcn": [62.96, 22.57, 93.91, 60.51, 99.73],
        "dpm": [61.77, 21.91, 94.92, 60.45, 100.0],
    },
    (2, "int8"): {
        "npd+mtcnn": [63.28, 23.14, 94.03, 60.74, 99.47],
        "npd": [62.89, 21.83, 93.88, 60.56, 97.21],
        "mtcnn": [63.55, 23.29, 94.14, 60.09, 99.63],
        "headhunter": [62.54, 22.24, 94.37, 62.03, 99.96],
        "hr": [62.5, 20.36, 94.73, 61.89, 89.8],
        "vj": [62.78, 23.92, 91.58, 59.93, 57.74],
        "hog": [63.23, 21.63, 97.62, 64.62, 64.14],
        "fcn": [62.96, 22.57, 93.91, 60.51, 99.73],
        "dpm": [61.77, 21.91, 94.92, 60.45, 100.0],
    },
    (2, "fp32"): {
        "npd+mtcnn": [63.34, 22.93, 94.33, 60.72, 99.48],
        "npd": [62.89, 21.83, 93.88, 60.56, 97.21],
        "mtcnn": [63.59, 23.18, 94.26, 60.4, 99.51],
        "headhunter": [62.54, 22.24, 94.37, 62.03, 99.96],
        "hr": [62.53, 20.35, 94.69, 61.9, 89.51],
        "vj": [62.78, 23.92, 91.58, 59.93, 57.74],
        "hog": [63.23, 21.63, 97.62, 64.62, 64.14],
        "fcn": [62.85, 22.41, 93.94, 60.61, 99.74],
        "dpm": [61.78, 22.48, 94.9, 60.98, 100.0],
    },
}
"""By format and precision, the xyxy box and the confidence in percent for the sample image at 0.35 times its size.

The first table was recorded at commit 5ecccac, and the others at commit e8c3abf on ONNX Runtime.
"""


def assert_released_result(sample_image, format_version, precision, spec, **options):
    (face,) = Detector(spec, precision=precision, threshold=0.2, **options).detect(resize_image(sample_image, 0.35))
    expected = RELEASED_RESULTS[format_version, precision][spec]
    np.testing.assert_allclose([*face.xyxy, 100 * face.confidence], expected, atol=0.03)


@pytest.mark.parametrize("backend", [None, pytest.param("onnxruntime", marks=needs_onnxruntime)])
@pytest.mark.parametrize("spec", DEFAULT_DETECTOR_SPECS)
@pytest.mark.parametrize("format_version", [1, 2])
def test_committed_fixtures_give_the_released_result(sample_image, format_version, spec, backend):
    model_directory = ROOT / "tests" / "fixtures" / f"format_{format_version}"
    assert_released_result(sample_image, format_version, "int8", spec, models=model_directory, backend=backend)


@pytest.mark.parametrize("spec", ["npd+mtcnn", *REGISTRY])
@pytest.mark.parametrize(("format_version", "precision"), RELEASED_RESULTS)
def test_models_from_git_history_give_the_released_result(request, sample_image, format_version, precision, spec):
    model_directory = request.getfixturevalue(f"format_{format_version}")
    assert_released_result(sample_image, format_version, precision, spec, models=model_directory)
