"""The building blocks of all networks.

A network defines its graph once, against the `Ops` interface. `TorchOps` executes it, and `export` writes it as ONNX.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import nn
from torch.nn import functional

from edgeface import _core

INPUT_CHANNELS = _core.NETWORK_INPUT_CHANNELS
INPUT_SCALE = 1 / 32
INPUT_ZERO_POINT = 128
"""An input byte represents `(byte - INPUT_ZERO_POINT) * INPUT_SCALE`."""
MAX_QUANTIZED_WEIGHT = 63
"""Weights have 7 bits: x86 CPUs without VNNI add pairs of products in 16 bits, which 8-bit weights can overflow."""
REGRESSION_OUTPUT_SCALE = 0.1
"""Multiplies a head's regression outputs, which are much smaller than its logits."""
OUTPUTS_PER_BOX = 5
"""A logit and four box deltas."""


@dataclass(frozen=True)
class ConvSpec:
    channels: int
    kernel_size: int = 3
    stride: int = 1
    padding: int = 0
    dilation: int = 1


def create_constant_buffer(values: Any, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Return a module buffer that is neither trained nor saved in checkpoints."""
    return nn.Buffer(torch.as_tensor(values, dtype=dtype), persistent=False)


class ConvLayer(nn.Linear):
    """A convolution whose weight is an (outputs, rows * columns * inputs) matrix, because Muon requires matrices."""

    fake_quantized = False
    """Whether the forward pass uses the quantized weights, with a straight-through gradient."""

    def __init__(self, input_channels: int, spec: ConvSpec) -> None:
        super().__init__(spec.kernel_size**2 * input_channels, spec.channels)
        self.spec = spec
        nn.init.kaiming_normal_(self.weight)
        nn.init.zeros_(self.bias)

    def compute_weight_scales(self) -> torch.Tensor:
        """Return the (outputs,) quantization scales."""
        return (self.weight.detach().abs().amax(1) / MAX_QUANTIZED_WEIGHT).clamp(min=1e-6)

    def compute_weight_matrix(self) -> torch.Tensor:
        if not self.fake_quantized:
            return self.weight
        scales = self.compute_weight_scales()[:, None]
        rounding_errors = (self.weight / scales).round() * scales - self.weight
        return self.weight + rounding_errors.detach()

    def compute_kernel_and_bias(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the (outputs, inputs, rows, columns) kernel and the (outputs,) bias."""
        kernel = self.compute_weight_matrix().view(self.spec.channels, self.spec.kernel_size, self.spec.kernel_size, -1)
        return kernel.permute(0, 3, 1, 2), self.bias


class Head(ConvLayer):
    """The output layer, which is never quantized. For each template it predicts a logit and then regression outputs.

    Args:
        spec: By default a 1x1 convolution. Any channels beyond those of the templates are logits.
    """

    def __init__(
        self, input_channels: int, outputs_per_template: int, template_count: int = 1, spec: ConvSpec | None = None
    ) -> None:
        super().__init__(input_channels, spec or ConvSpec(outputs_per_template * template_count, kernel_size=1))
        nn.init.zeros_(self.weight)
        scales = ([1.0] + [REGRESSION_OUTPUT_SCALE] * (outputs_per_template - 1)) * template_count
        self.output_scales = create_constant_buffer(scales + [1.0] * (self.out_features - len(scales)))

    def compute_kernel_and_bias(self) -> tuple[torch.Tensor, torch.Tensor]:
        kernel, bias = super().compute_kernel_and_bias()
        return kernel * self.output_scales[:, None, None, None], bias * self.output_scales


class Ops(Protocol):
    """The operators of a graph, on NCHW tensors. It has only those that int8 runtimes execute in integers."""

    def conv(self, layer: ConvLayer, x: Any, relu: bool = True) -> Any: ...

    def fully_connected(self, layer: ConvLayer, x: Any) -> Any:
        """A convolution with ReLU whose kernel covers the whole feature map of a training crop."""

    def add_relu(self, x: Any, y: Any) -> Any: ...

    def max_pool(self, x: Any) -> Any:
        """3x3 max pooling with a stride of 2."""

    def upsample_2x(self, x: Any) -> Any:
        """Nearest-neighbor upsampling."""

    def head(self, head: Head, x: Any) -> Any:
        """Apply the output layer. The result is NHWC."""


class TorchOps:
    """Executes `Ops` in PyTorch."""

    def __init__(self) -> None:
        self.activations: list[torch.Tensor] = []
        """In execution order, each result that has its own quantization parameters in the int8 graph."""

    def conv(self, layer: ConvLayer, x: torch.Tensor, relu: bool = True) -> torch.Tensor:
        kernel, bias = layer.compute_kernel_and_bias()
        x = functional.conv2d(x, kernel.to(x.dtype), bias.to(x.dtype), layer.spec.stride, layer.spec.padding)
        return self._record(x.relu_() if relu else x)

    def fully_connected(self, layer: ConvLayer, x: torch.Tensor) -> torch.Tensor:
        rows = x.permute(0, 2, 3, 1).flatten(1)
        rows = functional.linear(rows, layer.compute_weight_matrix().to(x.dtype), layer.bias.to(x.dtype))
        return self._record(rows.relu_()[..., None, None])

    def add_relu(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return self._record((x + y).relu_())

    def max_pool(self, x: torch.Tensor) -> torch.Tensor:
        return functional.max_pool2d(x, kernel_size=3, stride=2, padding=1)

    def upsample_2x(self, x: torch.Tensor) -> torch.Tensor:
        return functional.interpolate(x, scale_factor=2)

    def head(self, head: Head, x: torch.Tensor) -> torch.Tensor:
        kernel, bias = head.compute_kernel_and_bias()
        if head.spec.kernel_size == 1:
            return functional.linear(x.permute(0, 2, 3, 1).float(), kernel.flatten(1), bias)
        outputs = functional.conv2d(x.float(), kernel, bias, padding=head.spec.padding, dilation=head.spec.dilation)
        return outputs.permute(0, 2, 3, 1)

    def _record(self, x: torch.Tensor) -> torch.Tensor:
        self.activations.append(x.detach())
        return x


class Network(nn.Module, ABC):
    hidden_layers: Any
    """An `nn.ModuleList` of every `ConvLayer` except the head."""
    head: Head

    @abstractmethod
    def build_graph(self, ops: Ops, x: Any) -> Any:
        """Apply the network to the normalized NCHW input `x`, using only `ops`."""

    def forward(
        self, cells: torch.Tensor, dtype: torch.dtype = torch.float32, ops: TorchOps | None = None
    ) -> torch.Tensor:
        """Map (N, rows, columns, 8) uint8 cells to (N, output rows, output columns, outputs) float32 values."""
        return self.build_graph(ops or TorchOps(), normalize_input(cells, dtype))

    def set_fake_quantization(self, enabled: bool) -> None:
        for layer in self.hidden_layers:
            layer.fake_quantized = enabled

    @torch.no_grad()
    def compute_activations(self, cells: torch.Tensor) -> list[torch.Tensor]:
        """Run the network, and return `TorchOps.activations`."""
        ops = TorchOps()
        self(cells, ops=ops)
        return ops.activations


def normalize_input(cells: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Convert NHWC uint8 cells to a zero-centered NCHW tensor of `dtype`."""
    return cells.to(dtype).sub_(INPUT_ZERO_POINT).mul_(INPUT_SCALE).permute(0, 3, 1, 2)


class SequentialNet(Network):
    """Convolutions, one fully connected layer and the head.

    Args:
        input_side: The side of a square crop, in cells.
    """

    def __init__(self, input_side: int, convs: tuple[ConvSpec, ...], hidden_size: int, output_count: int) -> None:
        super().__init__()
        self.hidden_layers = nn.ModuleList()
        channels, side = INPUT_CHANNELS, input_side
        for spec in convs:
            self.hidden_layers.append(ConvLayer(channels, spec))
            channels, side = spec.channels, (side + 2 * spec.padding - spec.kernel_size) // spec.stride + 1
        self.hidden_layers.append(ConvLayer(channels, ConvSpec(hidden_size, kernel_size=side)))
        self.head = Head(hidden_size, output_count)

    def build_graph(self, ops: Ops, x: Any) -> Any:
        *conv_layers, fully_connected_layer = self.hidden_layers
        for layer in conv_layers:
            x = ops.conv(layer, x)
        return ops.head(self.head, ops.fully_connected(fully_connected_layer, x))
