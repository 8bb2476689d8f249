"""Which backend runs a model, and that the choice does not change the detections."""

import shutil

import numpy as np
import onnx
import pytest
from conftest import FACE, RUNTIMES, needs_onnxruntime, run_python
from face_assertions import assert_faces_match

from edgeface import Detector, ModelError
from edgeface.detector import get_cascade
from edgeface.inference.model_files import get_shipped_model_directory, read_onnx, write_onnx
from edgeface.inference.runtimes import get_installed_runtime
from edgeface.utils.system import SAMPLE_IMAGE_PATH

BLOCK_RUNTIMES = "import sys; sys.modules.update(onnxruntime=None, openvino=None)"
"""Makes both runtimes behave as if they were not installed."""
NETWORK_DETECTORS = [
    ("npd+mtcnn", "balanced"),
    ("npd+mtcnn", "thorough"),
    ("mtcnn", "balanced"),
    ("hr", "balanced"),
    ("fcn", "balanced"),
    ("dpm", "balanced"),
]


@pytest.fixture
def unsupported_model_directory(tmp_path):
    """MTCNN's models, with an Identity node, which the core does not support, at the end of the output network."""
    for path in get_shipped_model_directory().glob("mtcnn-*.int8.onnx"):
        shutil.copy(path, tmp_path)
    serialized_model, settings = read_onnx(path := tmp_path / "mtcnn-output.int8.onnx")
    model = onnx.load_from_string(serialized_model)
    model.graph.node[-1].output[0] = "head_output"
    model.graph.node.append(onnx.helper.make_node("Identity", ["head_output"], ["output"]))
    write_onnx(path, model.SerializeToString(), settings)
    return tmp_path


@needs_onnxruntime
@pytest.mark.parametrize(("spec", "preset"), NETWORK_DETECTORS)
def test_all_backends_detect_the_same_faces(sample_image, spec, preset):
    native_faces, onnxruntime_faces, openvino_faces = (
        Detector(spec, preset=preset, backend=backend, min_face=60).detect(sample_image)
        for backend in ("native", "onnxruntime", "openvino")
    )
    assert_faces_match(onnxruntime_faces, FACE)
    np.testing.assert_allclose(native_faces.xyxy, onnxruntime_faces.xyxy, atol=1e-3)
    np.testing.assert_allclose(native_faces.confidence, onnxruntime_faces.confidence, atol=1e-5)
    # OpenVINO rounds the activations differently.
    assert_faces_match(openvino_faces, onnxruntime_faces.xyxy, min_iou=0.9)


@pytest.mark.parametrize("backend", RUNTIMES)
def test_requested_runtime_is_used(backend):
    assert get_cascade(Detector(backend=backend)).get_backends() == [backend]


def test_int8_detectors_work_without_a_runtime():
    script = f"""{BLOCK_RUNTIMES}
import edgeface
for spec, preset in {NETWORK_DETECTORS}:
    print(len(edgeface.Detector(spec, preset=preset, min_face=80).detect({str(SAMPLE_IMAGE_PATH)!r})))
"""
    assert run_python("-c", script, check=True).stdout.split() == ["1"] * len(NETWORK_DETECTORS)


def test_fp32_falls_back_to_the_installed_runtime(sample_image):
    detector = Detector(precision="fp32")
    assert get_cascade(detector).get_backends() == [get_installed_runtime()]
    assert_faces_match(detector.detect(sample_image), FACE)


def test_fp32_falls_back_to_openvino_without_onnxruntime():
    script = f"""
import sys; sys.modules["onnxruntime"] = None
import edgeface
print(len(edgeface.Detector(precision="fp32").detect({str(SAMPLE_IMAGE_PATH)!r})), "openvino" in sys.modules)
"""
    assert run_python("-c", script).stdout == "1 True\n"


def test_only_the_unsupported_network_falls_back(unsupported_model_directory, sample_image, faces):
    detector = Detector(models=unsupported_model_directory)
    assert get_cascade(detector).get_backends() == ["native", get_installed_runtime()]
    assert_faces_match(detector.detect(sample_image), faces.xyxy, min_iou=0.95)


def test_native_backend_rejects_fp32():
    with pytest.raises(ModelError, match=r"fp32\.onnx.*native backend does not support.*omit `backend`"):
        Detector(backend="native", precision="fp32")


def test_native_backend_names_an_unsupported_operator(unsupported_model_directory):
    with pytest.raises(ModelError, match=r"mtcnn-output\.int8\.onnx.*operator Identity.*omit `backend`"):
        Detector(backend="native", models=unsupported_model_directory)


@pytest.mark.parametrize(("architecture", "hint"), [("64bit", "pip install"), ("32bit", "int8 models")])
def test_missing_runtime_error_has_a_hint(architecture, hint):
    script = f"""{BLOCK_RUNTIMES}
import platform; platform.architecture = lambda: [{architecture!r}]
import edgeface; edgeface.Detector(precision="fp32")
"""
    assert hint in run_python("-c", script).stderr.splitlines()[-1]
