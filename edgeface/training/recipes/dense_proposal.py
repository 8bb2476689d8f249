"""The dense proposal network of `mtcnn` (`mtcnn-scout`): a small anchor-free detector."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from edgeface.detectors.dense_proposal import FIRST_OUTPUT_CENTER, DenseProposalConfig
from edgeface.training.context import TrainingContext
from edgeface.training.data.augmentation import AugmentationConfig
from edgeface.training.engine import Batch, Losses, train_network
from edgeface.training.networks.dense_task import DenseTask, DenseTaskConfig
from edgeface.training.networks.layers import INPUT_CHANNELS, OUTPUTS_PER_BOX, ConvLayer, ConvSpec, Head, Network, Ops
from edgeface.training.networks.losses import IouRange, compute_box_losses, compute_quality_targets

MODEL_NAME = "mtcnn-scout"
TEMPLATE_FACE_SIZE = 24
MODEL_CONFIG = DenseProposalConfig(
    face_heights=(10, TEMPLATE_FACE_SIZE, 56),
    window_size=(8, 8),
    scale_factor=3,
    stride=4,
    tile_multiple=8,
    contrast_stretched=True,
)
TASK_CONFIG = DenseTaskConfig(
    crop_side=80,
    face_crop_count=17,
    random_crop_count=7,
    reference_face_size=TEMPLATE_FACE_SIZE,
    min_face_size=8,
    max_face_size=60,
    max_upscale=1.4,
    augmentation=AugmentationConfig(shift=0, zoom=0, roll=32, distortion=0.6, hard_augmentation_scale=0.8),
    face_source_fractions={"labels": 0.42, "unlabeled": 0.42, "portraits": 0.1, "landmarks": 0.06},
    random_source_fractions={"labels": 0.2, "unlabeled": 0.35, "negatives": 0.45},
)
STEP_COUNT = 90_000
LEARNING_RATE = 0.0025
STEM_CHANNELS, FINE_CHANNELS, COARSE_CHANNELS = 32, 48, 64
IOU_RANGE = IouRange(0.3, 0.62)
MAX_ASSIGNMENT_DISTANCE = 1.7
"""A position is assigned to a face within this distance, in units of the face's central region."""
MAX_REGRESSED_FACE_SIZE = 76
BOX_LOSS_WEIGHT = 3
LOSS_NORMALIZER_PER_CROP = 12


class DenseProposalNetwork(Network):
    """Adds an upsampled feature map of stride 16, which has the context, to one of stride 8, which has the detail."""

    def __init__(self) -> None:
        super().__init__()
        self._fine_layers = [
            ConvLayer(INPUT_CHANNELS, ConvSpec(STEM_CHANNELS, kernel_size=4, stride=2, padding=1)),
            *_build_stage(STEM_CHANNELS, FINE_CHANNELS, layer_count=2),
        ]
        self._coarse_layers = [
            *_build_stage(FINE_CHANNELS, COARSE_CHANNELS, layer_count=4),
            ConvLayer(COARSE_CHANNELS, ConvSpec(FINE_CHANNELS, kernel_size=1)),
        ]
        fusion_layer = ConvLayer(FINE_CHANNELS, ConvSpec(FINE_CHANNELS, padding=1))
        self.hidden_layers = nn.ModuleList([*self._fine_layers, *self._coarse_layers, fusion_layer])
        self.head = Head(FINE_CHANNELS, OUTPUTS_PER_BOX)
        self.head.bias.data[0] = -4

    def build_graph(self, ops: Ops, x: Any) -> Any:
        for layer in self._fine_layers:
            x = ops.conv(layer, x)
        coarse = x
        for layer in self._coarse_layers:
            coarse = ops.conv(layer, coarse, relu=layer is not self._coarse_layers[-1])
        fused = ops.add_relu(x, ops.upsample_2x(coarse))
        return ops.head(self.head, ops.conv(self.hidden_layers[-1], fused))


class DenseProposalTask(DenseTask):
    """Assigns each output position to the nearest face. Its target confidence is the quality of its predicted box."""

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context, TASK_CONFIG)

    def compute_losses(
        self, network: Network, dtype: torch.dtype, batch: Batch, step: int
    ) -> tuple[torch.Tensor, Losses]:
        outputs = network(batch["cells"], dtype).flatten(1, 2)
        with torch.no_grad():
            target_deltas, soft_labels, distances = self._assign_targets(batch["targets"])
            relative_sizes = target_deltas[..., 2:].mean(2).exp()
            is_assigned = distances < MAX_ASSIGNMENT_DISTANCE
            qualities = compute_quality_targets(outputs[..., 1:], target_deltas, IOU_RANGE)
            target_confidences = qualities * soft_labels * is_assigned

            # A large face has more positions than a small one. Their total weights are made similar.
            size_weights = (0.7 / relative_sizes).clamp(max=1.5)
            face_weights = (soft_labels > 0) * size_weights * (0.3 + 0.7 * (distances <= 1))
            weights = torch.where(is_assigned, face_weights, batch["is_fully_labeled"][:, None])
            is_regressed = is_assigned & (relative_sizes * TEMPLATE_FACE_SIZE <= MAX_REGRESSED_FACE_SIZE)
            box_weights = weights * soft_labels**2 * is_regressed
            # The error of the center is measured relative to the face's size.
            ones = torch.ones_like(relative_sizes)
            delta_units = torch.stack([relative_sizes, relative_sizes, ones, ones], 2)

        normalizer = LOSS_NORMALIZER_PER_CROP * len(outputs)
        classification_loss = functional.binary_cross_entropy_with_logits(
            outputs[..., 0], target_confidences, weights, reduction="sum"
        )
        box_losses = compute_box_losses(outputs[..., 1:] / delta_units, target_deltas / delta_units)
        return outputs, {
            "classification": classification_loss / normalizer,
            "box": BOX_LOSS_WEIGHT * (box_losses * box_weights).sum() / normalizer,
        }

    def _assign_targets(self, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """For P positions of N crops, return the nearest face's (N, P, 4) box deltas, soft label and distance."""
        side, stride = self._config.crop_side, MODEL_CONFIG.stride
        coordinates = (2 * (torch.arange(0, side, stride) + FIRST_OUTPUT_CENTER) - side) / TEMPLATE_FACE_SIZE
        positions = torch.stack(torch.meshgrid(coordinates, coordinates, indexing="xy"), 2).flatten(0, 1)
        radii = (0.3 * targets[:, None, :, 2:4].exp()).clamp(min=1.2 * stride / TEMPLATE_FACE_SIZE)
        x_distances, y_distances = (
            (targets[:, None, :, axis] - coordinates[:, None]).abs() / radii[..., axis] for axis in (0, 1)
        )
        chebyshev_distances = torch.maximum(x_distances[:, None], y_distances[:, :, None]).flatten(1, 2)
        distances, face_indices = chebyshev_distances.min(2)
        faces = targets.gather(1, face_indices[..., None].expand(-1, -1, targets.shape[2]))
        return torch.cat([faces[..., :2] - positions, faces[..., 2:4]], 2), faces[..., 4], distances


def train_dense_proposal_network(context: TrainingContext) -> None:
    """Train the network and write it to the context's output directory."""
    task, step_count = DenseProposalTask(context), context.scale_by_effort(STEP_COUNT, 50)
    network = train_network(context, MODEL_NAME, DenseProposalNetwork, task, step_count, learning_rate=LEARNING_RATE)
    task.export(network, MODEL_NAME, MODEL_CONFIG)


def _build_stage(input_channels: int, channels: int, layer_count: int) -> list[ConvLayer]:
    """Return 3x3 convolutions, of which the first halves the resolution."""
    first_layer = ConvLayer(input_channels, ConvSpec(channels, stride=2, padding=1))
    return [first_layer, *(ConvLayer(channels, ConvSpec(channels, padding=1)) for _ in range(layer_count - 1))]
