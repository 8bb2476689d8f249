"""The `native` backend computes what ONNX Runtime computes on the shipped int8 networks."""

import platform
import shutil

import numpy as np
import onnx
import pytest
from conftest import FACE, needs_onnxruntime, run_python

from edgeface import _core
from edgeface.detectors.crop_network import CropNetworkConfig
from edgeface.inference.backends import create_network
from edgeface.inference.model_files import get_shipped_model_directory, read_onnx
from edgeface.inference.runtimes import create_onnxruntime_session
from edgeface.utils.system import SAMPLE_IMAGE_PATH

INT8_PATHS = sorted(get_shipped_model_directory().glob("*.int8.onnx"))
OUTPUT_TOLERANCE = 2e-5
"""The integer layers are exact, so only the summation order of the float head differs. One wrong step of a uint8
activation changes an output by far more."""

for_each_int8_network = pytest.mark.parametrize("path", INT8_PATHS, ids=lambda path: path.name)


def has_fixed_input_size(model):
    return onnx.load_from_string(model).graph.input[0].type.tensor_type.shape.dim[1].dim_value > 0


def iter_crop_batches(pyramid, settings, rng):
    """Yield batches of crops around the face, of sizes on both sides of the kernels' tile sizes."""
    crop_spec = CropNetworkConfig.from_stored(settings).crop_spec
    for batch_size in (1, 2, 5, 12, 13, 50):
        yield pyramid.extract_network_crops(FACE + rng.uniform(-30, 30, (batch_size, 4)), crop_spec)


def iter_tile_batches(pyramid, settings):
    """Yield batches of tiles, from the smallest that the network accepts to one that is larger and not square."""
    window_side, multiple = settings["window"][0], settings.get("multiple", 1)
    for batch_size, extra_rows, extra_columns in ((1, 0, 0), (3, 0, 1), (2, 3, 0), (1, 2, 5)):
        rows, columns = window_side + extra_rows * multiple, window_side + extra_columns * multiple
        yield np.stack([pyramid.extract_cells(3, 25 + index, 8, columns, rows) for index in range(batch_size)])


@needs_onnxruntime
@for_each_int8_network
def test_outputs_match_onnxruntime(sample_image, path):
    model, settings = read_onnx(path)
    network, reference = create_network(model, "native"), create_network(model, "onnxruntime")
    pyramid, rng = _core.Pyramid(sample_image), np.random.default_rng(0)
    if has_fixed_input_size(model):
        image_batches = iter_crop_batches(pyramid, settings, rng)
    else:
        image_batches = iter_tile_batches(pyramid, settings)
    for image_batch in image_batches:
        random_batch = rng.integers(0, 256, image_batch.shape, np.uint8)
        extreme_batch = rng.choice(np.array([0, 255], np.uint8), image_batch.shape)
        for batch in (image_batch, random_batch, extreme_batch):
            np.testing.assert_allclose(
                network.run(batch), reference.run(batch), rtol=0, atol=OUTPUT_TOLERANCE, strict=True
            )


@for_each_int8_network
def test_native_is_the_default_and_outputs_do_not_depend_on_the_batch(path):
    model, settings = read_onnx(path)
    network = create_network(model, None)
    assert network.backend == "native"
    crop_shape = CropNetworkConfig.from_stored(settings).crop_spec.shape
    batch = np.random.default_rng(0).integers(0, 256, (14, *crop_shape), np.uint8)
    single_outputs = np.concatenate([network.run(crop[None]) for crop in batch])
    np.testing.assert_array_equal(network.run(batch), single_outputs)
    np.testing.assert_array_equal(network.run(np.asfortranarray(batch)), single_outputs)


@pytest.mark.parametrize(
    ("file_name", "shape"),
    [
        ("mtcnn-refine.int8.onnx", (1, 50, 50, 24)),
        ("mtcnn-propose.int8.onnx", (1, 2, 2, 8)),
        ("mtcnn-propose.int8.onnx", (1, 16, 16, 4)),
        ("mtcnn-propose.int8.onnx", (16, 16, 8)),
    ],
)
def test_input_of_the_wrong_shape_is_rejected(file_name, shape):
    network = create_network(read_onnx(get_shipped_model_directory() / file_name)[0], "native")
    with pytest.raises(ValueError, match=r"shape|smaller than its kernel|4 axes"):
        network.run(np.zeros(shape, np.uint8))


@needs_onnxruntime
@for_each_int8_network
def test_onnxruntime_runs_the_convolutions_in_integers(path, tmp_path):
    onnx.checker.check_model(model := onnx.load(path))
    create_onnxruntime_session(read_onnx(path)[0], str(optimized_path := tmp_path / "optimized.onnx"))
    optimized_operators = [node.op_type for node in onnx.load(optimized_path).graph.node]
    convolution_count = sum(node.op_type == "Conv" for node in model.graph.node)
    assert optimized_operators.count("QLinearConv") >= max(convolution_count - 1, 1)  # The head may stay in float.
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.INT8:
            assert abs(onnx.numpy_helper.to_array(tensor).astype(int)).max() <= 63


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user on x86")
@needs_onnxruntime
def test_onnxruntime_does_not_saturate_without_vnni():
    script = f"""
import edgeface
faces = edgeface.Detector(threshold=0.001, backend="onnxruntime").detect({str(SAMPLE_IMAGE_PATH)!r})
print(*faces.xyxy.flat, *faces.confidence, edgeface._core.get_simd_path())
"""
    *host_values, _ = run_python("-c", script).stdout.split()
    *haswell_values, simd_path = run_python("-c", script, prefix=("qemu-x86_64", "-cpu", "Haswell")).stdout.split()
    assert simd_path == "avx2"
    np.testing.assert_allclose(np.array(haswell_values, float), np.array(host_values, float), atol=1e-3)
