"""Exported networks compute what PyTorch does, and their weights load back."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from conftest import RUNTIMES

from edgeface import Detector, ModelError, _core
from edgeface.detector import get_cascade
from edgeface.detectors.crop_network import CropNetworkConfig
from edgeface.inference.backends import create_network
from edgeface.inference.model_files import get_shipped_model_directory, read_onnx, write_arrays, write_onnx
from edgeface.training.networks.export import add_to_head_bias, export_network, load_exported_weights
from edgeface.training.networks.layers import ConvSpec, SequentialNet
from edgeface.training.networks.part_model import PartModel
from edgeface.training.recipes import dpm
from edgeface.training.recipes.dense_proposal import DenseProposalNetwork
from edgeface.training.recipes.hr import HybridResolutionNetwork
from edgeface.training.recipes.mtcnn import OUTPUT_MODEL_CONFIG, OUTPUT_NETWORK

MODEL_CONFIG = CropNetworkConfig(face_heights=(20,), window_size=(16, 16))
CELLS = np.random.default_rng(0).integers(64, 192, (8, 16, 16, 8), np.uint8)


def load_exported_network(directory, name, backend, precision):
    """Return the function that runs the network, and its stored configuration."""
    model_bytes, settings = read_onnx(directory / f"{name}.{precision}.onnx")
    return create_network(model_bytes, backend).run, CropNetworkConfig.from_stored(settings)


def build_small_network():
    return SequentialNet(16, (ConvSpec(16, 4, 2), ConvSpec(32)), hidden_size=32, output_count=5)


def export_random_network(build_network, directory, name="net", head_std=1.0, **overrides):
    torch.manual_seed(0)
    network = build_network()
    torch.nn.init.normal_(network.head.weight, std=head_std)
    options = {"model_config": MODEL_CONFIG, "calibration_cells": CELLS, "fully_convolutional": False} | overrides
    export_network(network, directory, name, **options)
    return network


@pytest.mark.parametrize("backend", RUNTIMES)
@pytest.mark.parametrize(
    ("build_network", "fully_convolutional"),
    [
        (build_small_network, False),
        (HybridResolutionNetwork, True),
        (DenseProposalNetwork, True),
        (lambda: PartModel(dpm.COMPONENTS), True),
    ],
)
def test_exported_network_matches_pytorch(tmp_path, backend, build_network, fully_convolutional):
    network = export_random_network(build_network, tmp_path, fully_convolutional=fully_convolutional)
    expected = network(torch.from_numpy(CELLS)).detach().numpy().ravel()
    for precision, tolerance in (("fp32", 0.003), ("int8", 0.1)):
        run_network, _ = load_exported_network(tmp_path, "net", backend, precision)
        assert (run_network(CELLS).ravel() - expected).std() < tolerance * expected.std()


@pytest.mark.parametrize("backend", RUNTIMES)
def test_block_input_gives_the_same_outputs_as_cell_input(tmp_path, backend, sample_image):
    pyramid = _core.Pyramid(sample_image)
    boxes = np.tile(np.random.default_rng(0).uniform(0, 400, (20, 2)), 2) + np.array([0, 0, 80, 100])
    outputs = []
    for model_config in (MODEL_CONFIG, replace(MODEL_CONFIG, block_layout=True)):
        export_random_network(build_small_network, tmp_path, model_config=model_config)
        run_network, stored_config = load_exported_network(tmp_path, "net", backend, "fp32")
        outputs.append(run_network(pyramid.extract_network_crops(boxes, stored_config.crop_spec)))
    assert stored_config.crop_spec.shape == [8, 8, 24] and outputs[0].std(0).min() > 0.01
    np.testing.assert_allclose(*outputs, atol=1e-3)


def test_dpm_detector_scores_windows_as_in_training(tmp_path):
    cells = np.random.default_rng(0).integers(0, 256, (12, 24, 24, 8), np.uint8)
    options = {"model_config": dpm.MODEL_CONFIG, "calibration_cells": cells, "fully_convolutional": True}
    network = export_random_network(lambda: PartModel(dpm.COMPONENTS), tmp_path, "dpm", head_std=0.1, **options)
    write_arrays(tmp_path / "dpm-parts.npz", network.export_part_arrays(), {})
    stage = get_cascade(Detector("dpm", models=tmp_path, precision="fp32")).first_stage
    reported_parts_by_component = [[0, 1, 2, 3, 4], [5, 6, 6, 7, 8]]
    for window, outputs, part_scores in zip(cells, *network.score_windows(torch.from_numpy(cells), torch.float32)):
        component = int(outputs[:, 0].argmax())
        (actual,) = stage.score_tile(window, -1e6).outputs
        np.testing.assert_allclose(actual[:5], outputs[component].detach(), atol=0.05)
        part_positions = network.positions[part_scores.argmax(0)][reported_parts_by_component[component]]
        np.testing.assert_allclose(actual[5:].reshape(5, 2), part_positions * 4 / 30, atol=1e-5)


def test_weights_of_the_shipped_networks_load(sample_image, faces):
    pyramid = _core.Pyramid(sample_image)
    cells = pyramid.extract_network_crops(faces.xyxy, replace(OUTPUT_MODEL_CONFIG, block_layout=False).crop_spec)
    blocks = pyramid.extract_network_crops(faces.xyxy, OUTPUT_MODEL_CONFIG.crop_spec)
    cases = [("mtcnn-output", OUTPUT_NETWORK.build_network(), blocks), ("mtcnn-scout", DenseProposalNetwork(), cells)]
    for name, network, model_input in cases:
        run_network, _ = load_exported_network(get_shipped_model_directory(), name, "openvino", "fp32")
        actual = load_exported_weights(network, get_shipped_model_directory(), name)(torch.from_numpy(cells)).detach()
        np.testing.assert_allclose(actual.ravel(), run_network(model_input).ravel(), atol=1e-3)


def test_weights_are_found_regardless_of_initializer_order(tmp_path):
    network = export_random_network(build_small_network, tmp_path)
    model_bytes, settings = read_onnx(tmp_path / "net.fp32.onnx")
    model = onnx.load_from_string(model_bytes)
    assert {"hidden_layers.0.weight", "head.bias"} <= {initializer.name for initializer in model.graph.initializer}
    model.graph.initializer.reverse()
    write_onnx(tmp_path / "net.fp32.onnx", model.SerializeToString(), settings)

    add_to_head_bias(tmp_path, "net", slice(1), 3)
    actual = load_exported_weights(build_small_network(), tmp_path, "net")(torch.from_numpy(CELLS))
    expected = network(torch.from_numpy(CELLS)) + torch.tensor([3, 0, 0, 0, 0])
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_loading_weights_of_another_architecture_fails(tmp_path):
    export_random_network(build_small_network, tmp_path)
    with pytest.raises(ModelError, match=r"net\.fp32\.onnx"):
        load_exported_weights(DenseProposalNetwork(), tmp_path, "net")
