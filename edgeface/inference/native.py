"""The `native` backend: translates an int8 ONNX graph in QDQ form into the layers that the core executes.

This module checks that the graph means what those layers compute. The core checks all shapes and value ranges.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from edgeface import _core
from edgeface.inference.onnx_schema import TENSOR_DTYPES, OnnxModel

type _Layout = Literal["NHWC", "NCHW", "NC"]

_TRANSPOSES: dict[tuple[_Layout, tuple[int, ...]], _Layout] = {
    ("NHWC", (0, 3, 1, 2)): "NCHW",
    ("NCHW", (0, 2, 3, 1)): "NHWC",
}
_NO_QUANTIZED_TYPE = "it is not an int8 network"


class UnsupportedModelError(ValueError):
    """The core cannot execute this graph. A general runtime may be able to."""


class _Quantization(NamedTuple):
    """A uint8 value stands for (value - zero_point) * scale."""

    scale: float
    zero_point: int


class _QuantizedConstant(NamedTuple):
    """Weights or biases, with one scale for each output channel."""

    values: np.ndarray
    scales: np.ndarray


@dataclass(frozen=True)
class _Activation:
    """A uint8 tensor of the core. It is always stored as NHWC; `layout` is how the graph sees it."""

    index: int
    layout: _Layout
    quantization: _Quantization | None
    """None only for the network's input, until it is dequantized."""
    is_dequantized: bool = False


@dataclass(frozen=True)
class _PendingLayer:
    """A layer that is added to the network once a QuantizeLinear node gives the quantization of its output."""

    add_layer: Callable[[_Quantization], int]
    layout: _Layout
    has_relu: bool = False


@dataclass(frozen=True)
class _FloatHead:
    """The last layer, which has float weights."""

    input: _Activation
    weights: np.ndarray
    """(outputs, rows, columns, inputs) float32."""
    layout: _Layout
    padding: int = 0
    dilation: int = 1
    bias: np.ndarray | None = None


def create_native_network(model: bytes) -> _core.NativeNetwork:
    """Build the core's network for the serialized ONNX `model`.

    Raises:
        UnsupportedModelError: The graph has other operators, attributes, shapes or ranges than the core supports.
    """
    try:
        return _GraphTranslator(OnnxModel.FromString(model).graph).create_network()
    except (ValueError, TypeError, LookupError) as error:
        raise UnsupportedModelError(f"the native backend does not support it: {error}") from error


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _require_type[T](value: object, expected_type: type[T], message: str) -> T:
    if not isinstance(value, expected_type):
        raise ValueError(message)
    return value


def _require_activation(value: object, *layouts: _Layout) -> _Activation:
    activation = _require_type(value, _Activation, _NO_QUANTIZED_TYPE)
    _require(activation.is_dequantized, "an operator reads a tensor that is not dequantized")
    _require(activation.layout in layouts, f"an operator reads a tensor in the layout {activation.layout}")
    return activation


def _require_float_constant(value: object, ndim: int) -> np.ndarray:
    constant = _require_type(value, np.ndarray, "the last layer's parameters are not float constants")
    _require(constant.dtype == np.float32 and constant.ndim == ndim, f"expected a float32 constant of {ndim} axes")
    return constant


def _parse_quantization(scale: object, zero_point: object) -> _Quantization:
    scale = _require_float_constant(scale, 0)
    zero_point = _require_type(zero_point, np.ndarray, "a zero point is not a constant")
    _require(zero_point.dtype == np.uint8 and zero_point.ndim == 0, "activations must be uint8, quantized per tensor")
    return _Quantization(float(scale), int(zero_point))


def _get_uniform_value(name: str, values: tuple[int, ...], count: int) -> int:
    _require(len(values) == count and len(set(values)) == 1, f"{name} must be {count} equal numbers, got {values}")
    return values[0]


class _GraphTranslator:
    """Interprets the nodes in order. Each operator's method takes the node's inputs, and its attributes by keyword."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph
        (graph_input,) = graph.input
        tensor_type = graph_input.type.tensor_type
        _require(TENSOR_DTYPES.get(tensor_type.elem_type) == np.uint8, "its input is not uint8")
        dimensions = tensor_type.shape.dim
        fixed_sizes = [dimension.dim_value for dimension in dimensions if dimension.HasField("dim_value")]
        _require(all(size > 0 for size in fixed_sizes), "a dimension of its input is not positive")
        # A free dimension reads as 0.
        _, rows, columns, channels = (dimension.dim_value for dimension in dimensions)
        self._builder = _core.NetworkBuilder(rows, columns, channels)
        self._values: dict[str, object] = {"": None, graph_input.name: _Activation(0, "NHWC", None)}
        for tensor in graph.initializer:
            _require(tensor.data_type in TENSOR_DTYPES, f"the constant {tensor.name} has an unsupported type")
            values = np.frombuffer(tensor.raw_data, TENSOR_DTYPES[tensor.data_type])
            self._values[tensor.name] = values.reshape(tuple(tensor.dims))

    def create_network(self) -> _core.NativeNetwork:
        operators: dict[str, Callable[..., object]] = {
            "QuantizeLinear": self._quantize,
            "DequantizeLinear": self._dequantize,
            "Transpose": self._transpose,
            "Flatten": self._flatten,
            "Relu": self._relu,
            "Conv": self._convolve,
            "Gemm": self._fully_connect,
            "MatMul": self._multiply_matrices,
            "Add": self._add,
            "MaxPool": self._max_pool,
            "Resize": self._resize,
        }
        for node in self._graph.node:
            _require(node.op_type in operators and not node.domain, f"it has the operator {node.op_type}")
            inputs = [self._values[name] for name in node.input]
            attributes = {
                attribute.name: tuple(attribute.ints) or attribute.s or attribute.i for attribute in node.attribute
            }
            _require(len(attributes) == len(node.attribute), f"a {node.op_type} node repeats an attribute")
            (output_name,) = node.output
            self._values[output_name] = operators[node.op_type](*inputs, **attributes)

        (graph_output,) = self._graph.output
        head = _require_type(self._values[graph_output.name], _FloatHead, "its last layer does not have float weights")
        _require(head.bias is not None and head.layout != "NCHW", "its last layer must add a bias, channels last")
        assert head.bias is not None
        return self._builder.build(
            head.input.index, head.weights, head.bias, head.padding, head.dilation, is_flat=head.layout == "NC"
        )

    def _quantize(self, value: object, scale: object, zero_point: object, /) -> _Activation:
        quantization = _parse_quantization(scale, zero_point)
        if isinstance(value, _PendingLayer):
            # With a zero point of 0, the saturation to uint8 is the ReLU.
            _require(not value.has_relu or quantization.zero_point == 0, "a ReLU's zero point is not 0")
            return _Activation(value.add_layer(quantization), value.layout, quantization)
        activation = _require_activation(value, "NHWC", "NCHW", "NC")
        _require(activation.quantization == quantization, "a tensor is requantized")
        return replace(activation, is_dequantized=False)

    def _dequantize(self, value: object, scale: object, zero_point: object = None, /, axis: int = 1) -> object:
        if isinstance(value, np.ndarray):
            scales = _require_float_constant(scale, 1)
            _require(axis == 0 and scales.shape == value.shape[:1], "weights must have one scale for each output")
            if zero_point is not None:
                zero_points = _require_type(zero_point, np.ndarray, "a zero point is not a constant")
                is_well_formed = zero_points.dtype == value.dtype and zero_points.shape == scales.shape
                _require(is_well_formed, "weights must have one zero point of their own type for each output")
                _require(not zero_points.any(), "weights must have zero points of 0")
            return _QuantizedConstant(value, scales)
        activation = _require_type(value, _Activation, _NO_QUANTIZED_TYPE)
        quantization = _parse_quantization(scale, zero_point)
        _require(not activation.is_dequantized, "a tensor is dequantized twice")
        if activation.quantization is None:
            self._builder.set_input_quantization(*quantization)
        else:
            _require(activation.quantization == quantization, "a tensor is dequantized with other parameters")
        return replace(activation, quantization=quantization, is_dequantized=True)

    def _transpose(self, value: object, /, perm: tuple[int, ...]) -> object:
        if not isinstance(value, _FloatHead):
            value = _require_activation(value, "NHWC", "NCHW")
        _require((value.layout, perm) in _TRANSPOSES, f"it transposes {value.layout} by {perm}")
        return replace(value, layout=_TRANSPOSES[value.layout, perm])

    def _flatten(self, value: object, /) -> _Activation:
        activation = _require_activation(value, "NHWC")
        return replace(activation, index=self._builder.add_flatten(activation.index), layout="NC")

    def _relu(self, value: object, /) -> _PendingLayer:
        return replace(_require_type(value, _PendingLayer, _NO_QUANTIZED_TYPE), has_relu=True)

    def _convolve(
        self,
        value: object,
        weights: object,
        bias: object = None,
        /,
        kernel_shape: tuple[int, ...] | None = None,
        strides: tuple[int, ...] = (1, 1),
        pads: tuple[int, ...] = (0, 0, 0, 0),
        dilations: tuple[int, ...] = (1, 1),
    ) -> object:
        activation = _require_activation(value, "NCHW")
        stride = _get_uniform_value("strides", strides, 2)
        padding = _get_uniform_value("pads", pads, 4)
        dilation = _get_uniform_value("dilations", dilations, 2)
        kernel = weights.values if isinstance(weights, _QuantizedConstant) else _require_float_constant(weights, 4)
        _require(kernel_shape in (None, kernel.shape[2:]), "kernel_shape does not match the weights")
        kernel = kernel.transpose(0, 2, 3, 1)
        if isinstance(weights, _QuantizedConstant):
            _require(dilation == 1, "an int8 convolution is dilated")
            return self._defer_convolution(activation, weights._replace(values=kernel), bias, stride, padding)
        _require(stride == 1 and bias is None, _NO_QUANTIZED_TYPE)
        return _FloatHead(activation, kernel, "NCHW", padding, dilation)

    def _fully_connect(self, value: object, weights: object, bias: object, /, transB: int = 0) -> _PendingLayer:
        matrix = _require_type(weights, _QuantizedConstant, _NO_QUANTIZED_TYPE)
        _require(transB == 1 and matrix.values.ndim == 2, "Gemm's weights must be (outputs, inputs)")
        kernel = matrix._replace(values=matrix.values[:, None, None])
        return self._defer_convolution(_require_activation(value, "NC"), kernel, bias, stride=1, padding=0)

    def _defer_convolution(
        self, activation: _Activation, kernel: _QuantizedConstant, bias: object, stride: int, padding: int
    ) -> _PendingLayer:
        biases = _require_type(bias, _QuantizedConstant, "a layer has no int32 bias")
        _require(kernel.values.dtype == np.int8 and biases.values.dtype == np.int32, _NO_QUANTIZED_TYPE)
        assert activation.quantization is not None
        with np.errstate(all="ignore"):
            accumulator_scales = kernel.scales * np.float32(activation.quantization.scale)
            has_accumulator_scale = np.allclose(biases.scales, accumulator_scales, rtol=1e-5, atol=0)
        _require(has_accumulator_scale, "a bias's scale is not the product of the input's and the weights'")

        def add_layer(output: _Quantization) -> int:
            return self._builder.add_convolution(
                activation.index, kernel.values, kernel.scales, biases.values, stride, padding, *output
            )

        return _PendingLayer(add_layer, activation.layout)

    def _multiply_matrices(self, value: object, weights: object, /) -> _FloatHead:
        activation = _require_activation(value, "NHWC", "NC")
        return _FloatHead(activation, _require_float_constant(weights, 2).T[:, None, None], activation.layout)

    def _add(self, first: object, second: object, /) -> object:
        if isinstance(first, _FloatHead):
            _require(first.bias is None and first.layout != "NCHW", "its last layer must add one bias, channels last")
            return replace(first, bias=_require_float_constant(second, 1))
        indices = [_require_activation(value, "NCHW").index for value in (first, second)]
        return _PendingLayer(lambda output: self._builder.add_sum(indices[0], indices[1], *output), "NCHW")

    def _max_pool(
        self, value: object, /, kernel_shape: tuple[int, ...], strides: tuple[int, ...], pads: tuple[int, ...]
    ) -> _Activation:
        activation = _require_activation(value, "NCHW")
        index = self._builder.add_max_pool(
            activation.index,
            kernel_size=_get_uniform_value("kernel_shape", kernel_shape, 2),
            stride=_get_uniform_value("strides", strides, 2),
            padding=_get_uniform_value("pads", pads, 4),
        )
        return replace(activation, index=index)

    def _resize(
        self,
        value: object,
        roi: object,
        scales: object,
        /,
        coordinate_transformation_mode: bytes,
        nearest_mode: bytes,
    ) -> _Activation:
        activation = _require_activation(value, "NCHW")
        if roi is not None:
            _require_float_constant(roi, 1)
        is_nearest = (coordinate_transformation_mode, nearest_mode) == (b"asymmetric", b"floor")
        is_double = _require_float_constant(scales, 1).tolist() == [1, 1, 2, 2]
        _require(is_nearest and is_double, "Resize must double the rows and columns by repeating pixels")
        return replace(activation, index=self._builder.add_upsample_2x(activation.index))
