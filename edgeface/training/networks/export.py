"""Writing a network to ONNX model files, editing those files, and loading their weights back."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from edgeface.detectors.model_config import ModelConfig
from edgeface.detectors.settings import PRECISIONS
from edgeface.inference.model_files import read_onnx, wrap_model_errors, write_onnx
from edgeface.training.networks.layers import Network
from edgeface.training.networks.onnx_graph import (
    OUTPUT_NAME,
    OnnxGraphBuilder,
    QuantizationParams,
    convert_kernel_to_cells,
)

CLIPPED_ACTIVATION_FRACTION = 2e-5
"""The fraction of a layer's activations that lies outside its quantization range at each end."""
CALIBRATION_SEED_KEY = "quantise"
"""Seeds the batches on which the activation ranges are measured."""


def export_network(
    network: Network,
    directory: Path,
    name: str,
    *,
    model_config: ModelConfig,
    calibration_cells: np.ndarray,
    fully_convolutional: bool,
) -> None:
    """Write `NAME.int8.onnx` and `NAME.fp32.onnx`. Both hold the same quantized weights.

    Args:
        calibration_cells: (N, rows, columns, 8) uint8 inputs on which the activation ranges are measured.
        fully_convolutional: Whether the model takes inputs of any size, instead of a batch of fixed-size crops.
    """
    network.set_fake_quantization(True)
    activations = network.compute_activations(torch.from_numpy(calibration_cells))
    crop_config = None if fully_convolutional else model_config
    for precision, activation_params in (("int8", map(_fit_quantization_params, activations)), ("fp32", None)):
        model_bytes = OnnxGraphBuilder(network, activation_params, crop_config).serialize_model()
        write_onnx(directory / f"{name}.{precision}.onnx", model_bytes, model_config.to_stored())


def add_to_head_bias(directory: Path, name: str, output_indices: slice, offset: float) -> None:
    """Add `offset` to some outputs of an exported network, in the files of both precisions."""
    for precision in PRECISIONS:
        path = directory / f"{name}.{precision}.onnx"
        model_bytes, settings = read_onnx(path)
        model = onnx.load_from_string(model_bytes)
        initializer = _GraphIndex(model.graph).get_head_bias()
        bias = numpy_helper.to_array(initializer).copy()
        bias[output_indices] += offset
        initializer.CopyFrom(numpy_helper.from_array(bias, initializer.name))
        write_onnx(path, model.SerializeToString(), settings)


def load_exported_weights(network: Network, directory: Path, name: str) -> Network:
    """Copy the weights of `NAME.fp32.onnx` into `network`, whose head must be a 1x1 convolution, and return it.

    The weights are found through the nodes that use them, so the names and order of the initializers do not matter.

    Raises:
        ModelError: The file is corrupt or has another architecture.
    """
    path = directory / f"{name}.fp32.onnx"
    model_bytes, settings = read_onnx(path)
    layers = OnnxGraphBuilder(network, activation_params=None, crop_config=None).executed_layers
    with wrap_model_errors(path), torch.no_grad():
        graph = onnx.load_from_string(model_bytes).graph
        index = _GraphIndex(graph)
        layer_nodes = [node for node in graph.node if node.op_type in ("Conv", "Gemm")]
        for layer, node in zip(layers, layer_nodes, strict=True):
            _, weight_name, bias_name = node.input
            weight = index.evaluate_constant(weight_name)
            if settings.get("blocks") and layer is layers[0]:
                weight = convert_kernel_to_cells(weight)
            layer.weight.copy_(weight.permute(0, 2, 3, 1).flatten(1) if node.op_type == "Conv" else weight)
            layer.bias.copy_(index.evaluate_constant(bias_name))

        product_name, bias_name = index.producers[OUTPUT_NAME].input
        _, weight_name = index.producers[product_name].input
        head = network.head
        head.weight.copy_(index.evaluate_constant(weight_name).T / head.output_scales[:, None])
        head.bias.copy_(index.evaluate_constant(bias_name) / head.output_scales)
    return network


class _GraphIndex:
    """Looks up the node or the initializer that defines a tensor."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.producers = {node.output[0]: node for node in graph.node}
        self._initializers = {initializer.name: initializer for initializer in graph.initializer}

    def get_head_bias(self) -> onnx.TensorProto:
        """Return the constant input of the Add node that produces the output."""
        _, bias_name = self.producers[OUTPUT_NAME].input
        return self._initializers[bias_name]

    def evaluate_constant(self, name: str) -> torch.Tensor:
        """Return the value of an initializer, or of a weight that is computed from initializers by Cast and Mul."""
        if name in self._initializers:
            return torch.tensor(numpy_helper.to_array(self._initializers[name]))
        node = self.producers[name]
        match node.op_type, [self.evaluate_constant(input_name) for input_name in node.input]:
            case "Cast", [values]:
                return values.float()
            case "Mul", [values, scales]:
                return values * scales
        raise ValueError(f"the weight {name} is computed by an unsupported {node.op_type} node")


def _fit_quantization_params(activations: torch.Tensor) -> QuantizationParams:
    low, high = np.quantile(activations.numpy(), (CLIPPED_ACTIVATION_FRACTION, 1 - CLIPPED_ACTIVATION_FRACTION))
    low, high = min(float(low), 0), max(float(high), 1e-3)
    return QuantizationParams(scale=(high - low) / 255, zero_point=round(-255 * low / (high - low)))
