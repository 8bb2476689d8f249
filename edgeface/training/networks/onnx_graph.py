"""Building the ONNX graph of a network, in float32 or in int8 QDQ form."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch.nn import functional

from edgeface.detectors.crop_network import CropNetworkConfig
from edgeface.detectors.model_config import ModelConfig
from edgeface.training.networks.layers import INPUT_CHANNELS, INPUT_SCALE, INPUT_ZERO_POINT, ConvLayer, Head, Network

INPUT_NAME, OUTPUT_NAME = "crops", "output"
NHWC_TO_NCHW, NCHW_TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]

BLOCK_CHANNEL_ORDER = [
    *(4 * (y % 2 * 2 + x % 2) + y // 2 * 2 + x // 2 for y in range(4) for x in range(4)),
    *range(16, 24),
]
"""For each of the 24 bytes of a block of 2x2 cells, its channel in the output of `pixel_unshuffle` on the cells."""


class QuantizationParams(NamedTuple):
    """A uint8 value represents `(value - zero_point) * scale`."""

    scale: float
    zero_point: int


class _Tensor(NamedTuple):
    name: str
    quantization: QuantizationParams | None


def convert_kernel_to_blocks(kernel: torch.Tensor) -> torch.Tensor:
    """Convert an OIHW kernel with a stride of two cells to the equivalent kernel with a stride of one block."""
    return functional.pixel_unshuffle(kernel, 2)[:, BLOCK_CHANNEL_ORDER]


def convert_kernel_to_cells(kernel: torch.Tensor) -> torch.Tensor:
    """Invert `convert_kernel_to_blocks`. The weights of the cells' padding channels are zero."""
    padded_kernel = kernel.new_zeros((len(kernel), 4 * INPUT_CHANNELS, *kernel.shape[2:]))
    padded_kernel[:, BLOCK_CHANNEL_ORDER] = kernel
    return functional.pixel_shuffle(padded_kernel, 2)


class OnnxGraphBuilder:
    """Implements `Ops` by adding ONNX nodes. Initializers are named after their module, as in `head.bias`.

    Args:
        activation_params: For an int8 graph, the parameters of each of `TorchOps.activations`. None gives float32.
        crop_config: The configuration of a network that takes fixed-size crops. None gives a fully convolutional graph.
    """

    def __init__(
        self, network: Network, activation_params: Iterable[QuantizationParams] | None, crop_config: ModelConfig | None
    ) -> None:
        self._network, self._crop_config = network, crop_config
        self._activation_params = None if activation_params is None else iter(activation_params)
        self._module_names = {module: name for name, module in network.named_modules()}
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []
        self.executed_layers: list[ConvLayer] = []
        """The hidden layers, in the order of their nodes."""

        input_params = QuantizationParams(INPUT_SCALE, INPUT_ZERO_POINT)
        name = self._add_node("DequantizeLinear", INPUT_NAME, *self._add_quantization_params(INPUT_NAME, input_params))
        # OpenVINO runs the first layer in integers, and without two transposes, only if a QDQ pair is here.
        x = self._quantize(name, None if activation_params is None else input_params)
        self._input = _Tensor(self._add_node("Transpose", x.name, perm=NHWC_TO_NCHW), x.quantization)
        network.build_graph(self, self._input)
        self._nodes[-1].output[0] = OUTPUT_NAME

    def serialize_model(self) -> bytes:
        input_shape: list[str | int] = ["n", "rows", "cols", INPUT_CHANNELS]
        output_shape: list[str | int] = ["n", "y", "x", self._network.head.out_features]
        if self._crop_config:
            input_shape[1:] = self._crop_config.crop_spec.shape
            del output_shape[1:3]
        graph = helper.make_graph(
            self._nodes,
            "edgeface",
            [helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, input_shape)],
            [helper.make_tensor_value_info(OUTPUT_NAME, TensorProto.FLOAT, output_shape)],
            self._initializers,
        )
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7, producer_name="edgeface"
        )
        onnx.checker.check_model(model)
        return model.SerializeToString()

    def conv(self, layer: ConvLayer, x: _Tensor, relu: bool = True) -> _Tensor:
        spec, (kernel, _) = layer.spec, layer.compute_kernel_and_bias()
        has_block_layout = isinstance(self._crop_config, CropNetworkConfig) and self._crop_config.block_layout
        if has_block_layout and x is self._input:
            spec = replace(spec, kernel_size=spec.kernel_size // 2, stride=spec.stride // 2)
            kernel = convert_kernel_to_blocks(kernel)
        name = self._add_node(
            "Conv",
            x.name,
            *self._add_layer_parameters(layer, kernel, x.quantization),
            kernel_shape=[spec.kernel_size] * 2,
            strides=[spec.stride] * 2,
            pads=[spec.padding] * 4,
        )
        return self._quantize_activation(self._add_node("Relu", name) if relu else name)

    def fully_connected(self, layer: ConvLayer, x: _Tensor) -> _Tensor:
        if not self._crop_config:
            return self.conv(layer, x)
        # Gemm processes the batch in one matrix product, whereas Conv would process the crops one at a time.
        channels_last = self._add_node("Transpose", x.name, perm=NCHW_TO_NHWC)
        rows = self._quantize(self._add_node("Flatten", channels_last), x.quantization)
        parameters = self._add_layer_parameters(layer, layer.weight, x.quantization)
        product = self._add_node("Gemm", rows.name, *parameters, transB=1)
        return self._quantize_activation(self._add_node("Relu", product))

    def add_relu(self, x: _Tensor, y: _Tensor) -> _Tensor:
        return self._quantize_activation(self._add_node("Relu", self._add_node("Add", x.name, y.name)))

    def max_pool(self, x: _Tensor) -> _Tensor:
        name = self._add_node("MaxPool", x.name, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        return self._quantize(name, x.quantization)

    def upsample_2x(self, x: _Tensor) -> _Tensor:
        scales = self._add_initializer(f"{x.name}.resize_scales", [1, 1, 2, 2], np.float32)
        name = self._add_node(
            "Resize", x.name, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
        )
        return self._quantize(name, x.quantization)

    def head(self, head: Head, x: _Tensor) -> None:
        spec = head.spec
        kernel, bias = (tensor.detach().numpy() for tensor in head.compute_kernel_and_bias())
        if spec.kernel_size > 1:
            feature_maps = self._add_node(
                "Conv",
                x.name,
                self._add_initializer("head.weight", kernel, np.float32),
                kernel_shape=[spec.kernel_size] * 2,
                pads=[spec.padding] * 4,
                dilations=[spec.dilation] * 2,
            )
            product = self._add_node("Transpose", feature_maps, perm=NCHW_TO_NHWC)
        else:
            rows = x.name if self._crop_config else self._add_node("Transpose", x.name, perm=NCHW_TO_NHWC)
            weight = self._add_initializer("head.weight", kernel[..., 0, 0].T, np.float32)
            product = self._add_node("MatMul", rows, weight)
        self._add_node("Add", product, self._add_initializer("head.bias", bias, np.float32))

    def _add_node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        output_name = f"t{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, inputs, [output_name], **attributes))
        return output_name

    def _add_initializer(self, name: str, values: Any, dtype: type) -> str:
        self._initializers.append(numpy_helper.from_array(np.asarray(values).astype(dtype), name))
        return name

    def _add_quantization_params(self, tensor_name: str, params: QuantizationParams) -> tuple[str, str]:
        return (
            self._add_initializer(f"{tensor_name}.scale", params.scale, np.float32),
            self._add_initializer(f"{tensor_name}.zero_point", params.zero_point, np.uint8),
        )

    def _quantize_activation(self, name: str) -> _Tensor:
        return self._quantize(name, None if self._activation_params is None else next(self._activation_params))

    def _quantize(self, name: str, params: QuantizationParams | None) -> _Tensor:
        if params:
            param_names = self._add_quantization_params(name, params)
            quantized_name = self._add_node("QuantizeLinear", name, *param_names)
            name = self._add_node("DequantizeLinear", quantized_name, *param_names)
        return _Tensor(name, params)

    def _add_layer_parameters(
        self, layer: ConvLayer, weight_tensor: torch.Tensor, input_params: QuantizationParams | None
    ) -> tuple[str, str]:
        """Add a layer's weight, with one scale for each output channel, and its bias. Return their float tensors."""
        self.executed_layers.append(layer)
        prefix = self._module_names[layer]
        weight, bias = weight_tensor.detach().numpy(), layer.bias.detach().numpy()
        scales = layer.compute_weight_scales().numpy()
        broadcast_scales = scales.reshape(-1, *[1] * (weight.ndim - 1))
        int_weight = self._add_initializer(f"{prefix}.weight", np.rint(weight / broadcast_scales), np.int8)
        if input_params is None:
            # The float32 graph stores int8 weights too, for a quarter of the size. Runtimes convert them on load.
            float_weight = self._add_node("Cast", int_weight, to=TensorProto.FLOAT)
            weight_scale = self._add_initializer(f"{prefix}.weight_scale", broadcast_scales, np.float32)
            weight_name = self._add_node("Mul", float_weight, weight_scale)
            return weight_name, self._add_initializer(f"{prefix}.bias", bias, np.float32)

        zero_point = self._add_initializer(f"{prefix}.weight_zero_point", np.zeros(len(scales)), np.int8)
        weight_scale = self._add_initializer(f"{prefix}.weight_scale", scales, np.float32)
        weight_name = self._add_node("DequantizeLinear", int_weight, weight_scale, zero_point, axis=0)
        bias_scales = scales * np.float32(input_params.scale)
        int_bias = self._add_initializer(f"{prefix}.bias", np.rint(bias / bias_scales), np.int32)
        bias_scale = self._add_initializer(f"{prefix}.bias_scale", bias_scales, np.float32)
        return weight_name, self._add_node("DequantizeLinear", int_bias, bias_scale, axis=0)
