"""The first three stages of ResNet-18, adapted to cell input, with batch normalization folded into the weights."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from edgeface.training.networks.layers import INPUT_CHANNELS, INPUT_SCALE, INPUT_ZERO_POINT, ConvLayer, ConvSpec, Ops

HUB_MODEL = "timm/resnet18.a1_in1k"
STAGE_CHANNELS = (64, 128, 256)
IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406]) * 255
IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225]) * 255
CHROMA_TO_RGB = torch.tensor([[0.75, 0.25], [-0.25, 0.25], [-0.25, -0.75]])
"""The contributions of the two chroma channels to max(R, B), G and min(R, B). On skin, those are R, G and B."""


class ResNetBackbone:
    def __init__(self) -> None:
        input_channels = STAGE_CHANNELS[0]
        # The 7x7 stem with a stride of 2 pixels spans 5x5 cells.
        self.layers = {"conv1": ConvLayer(INPUT_CHANNELS, ConvSpec(input_channels, kernel_size=5, padding=2))}
        """The layers, under their names in torchvision."""
        for stage, channels in enumerate(STAGE_CHANNELS, 1):
            for block in (f"layer{stage}.0", f"layer{stage}.1"):
                stride = channels // input_channels
                self.layers[f"{block}.conv1"] = ConvLayer(input_channels, ConvSpec(channels, stride=stride, padding=1))
                self.layers[f"{block}.conv2"] = ConvLayer(channels, ConvSpec(channels, padding=1))
                if stride > 1:
                    spec = ConvSpec(channels, kernel_size=1, stride=stride)
                    self.layers[f"{block}.downsample.0"] = ConvLayer(input_channels, spec)
                input_channels = channels

    def build_graph(self, ops: Ops, x: Any) -> list[Any]:
        """Return the feature maps with strides of 8 and 16 pixels."""
        x = ops.max_pool(ops.conv(self.layers["conv1"], x))
        feature_maps = []
        for stage in (1, 2, 3):
            for block in (f"layer{stage}.0", f"layer{stage}.1"):
                residual = ops.conv(self.layers[f"{block}.conv1"], x)
                residual = ops.conv(self.layers[f"{block}.conv2"], residual, relu=False)
                if downsample := self.layers.get(f"{block}.downsample.0"):
                    x = ops.conv(downsample, x, relu=False)
                x = ops.add_relu(x, residual)
            feature_maps.append(x)
        return feature_maps[1:]

    def load_imagenet_weights(self, path: Path | None) -> None:
        """Load a timm or torchvision ResNet-18 safetensors file. If `path` is None, download `HUB_MODEL`."""
        weights = load_file(path or hf_hub_download(HUB_MODEL, "model.safetensors"))
        for name, layer in self.layers.items():
            norm_name = get_batch_norm_name(name)
            gain = weights[f"{norm_name}.weight"] / (weights[f"{norm_name}.running_var"] + 1e-5).sqrt()
            kernel = (weights[f"{name}.weight"] * gain[:, None, None, None]).permute(0, 2, 3, 1)
            bias = weights[f"{norm_name}.bias"] - weights[f"{norm_name}.running_mean"] * gain
            if name == "conv1":
                bias = bias + (kernel * (INPUT_ZERO_POINT - IMAGENET_MEAN) / IMAGENET_STD).sum((1, 2, 3))
                kernel = _convert_stem_to_cells(kernel / IMAGENET_STD)
            layer.weight.data, layer.bias.data = kernel.reshape(layer.weight.shape).contiguous(), bias


def get_batch_norm_name(conv_name: str) -> str:
    """Return the torchvision name of the batch normalization that follows a convolution."""
    return conv_name.replace("conv", "bn").replace("downsample.0", "downsample.1")


def _convert_stem_to_cells(kernel: torch.Tensor) -> torch.Tensor:
    """Convert an (outputs, 7, 7, 3) kernel on RGB pixels to the equivalent (outputs, 5, 5, 8) kernel on cells."""
    output_count = len(kernel)
    padded_kernel = torch.zeros(output_count, 10, 10, 3)
    padded_kernel[:, 1:8, 1:8] = kernel / INPUT_SCALE
    kernel_by_cell = padded_kernel.view(-1, 5, 2, 5, 2, 3).transpose(2, 3).reshape(-1, 5, 5, 4, 3)
    luma_weights, chroma_weights = kernel_by_cell.sum(4), kernel_by_cell.sum(3) @ CHROMA_TO_RGB
    return torch.cat([luma_weights, chroma_weights, torch.zeros(output_count, 5, 5, 2)], 3)
