"""A deformable part model on convolutional features. Its components and part positions are latent in training."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from edgeface.detectors.dpm import ROOT_FILTER_RADIUS
from edgeface.detectors.sliding_window import SlidingWindowConfig
from edgeface.ops.boxes import FACE_ASPECT
from edgeface.training.engine import Batch, Losses
from edgeface.training.networks.crop_task import CropTask
from edgeface.training.networks.layers import (
    INPUT_CHANNELS,
    OUTPUTS_PER_BOX,
    ConvLayer,
    ConvSpec,
    Head,
    Network,
    Ops,
    TorchOps,
    create_constant_buffer,
    normalize_input,
)

BACKBONE = (ConvSpec(32, kernel_size=4, stride=2), ConvSpec(64), ConvSpec(64), ConvSpec(96, kernel_size=1))
MIN_DEFORMATION_WEIGHT = 0.05
SUPERVISED_COMPONENT_STEP_COUNT = 1500
"""For this many steps a face's yaw selects its component. Afterwards the highest score does."""
MIN_PROFILE_YAW = 0.18
"""The nose's distance from the box's center, in box widths, from which a face starts in the last component."""
PART_LOSS_WEIGHT = 0.03
REPORTED_PARTS_BY_PART_COUNT = {5: (0, 1, 2, 3, 4), 4: (0, 1, 1, 2, 3)}
"""The parts that a component reports as forehead, left eye, right eye, nose and mouth."""


class Part(NamedTuple):
    anchor: tuple[float, float]
    """The initial x and y relative to the root, in feature map positions."""
    landmark_weights: tuple[float, ...] = (0, 0, 0, 0, 0)
    """The linear combination of the five landmarks that supervises the part's position. Zeros mean no supervision."""


type Components = tuple[tuple[Part, ...], ...]


class PartFilters(Head):
    """The root filters, whose dilated 3x3 taps span the window, followed by the 1x1 part filters."""

    def __init__(self, input_channels: int, component_count: int, part_count: int) -> None:
        root_output_count = OUTPUTS_PER_BOX * component_count
        spec = ConvSpec(
            root_output_count + part_count, kernel_size=3, padding=ROOT_FILTER_RADIUS, dilation=ROOT_FILTER_RADIUS
        )
        super().__init__(input_channels, OUTPUTS_PER_BOX, component_count, spec)
        self._tap_mask = create_constant_buffer(torch.ones(self.out_features, 1, 3, 3))
        self._tap_mask[root_output_count:] = functional.pad(torch.ones(1, 1), (1, 1, 1, 1))

    def compute_kernel_and_bias(self) -> tuple[torch.Tensor, torch.Tensor]:
        kernel, bias = super().compute_kernel_and_bias()
        return kernel * self._tap_mask, bias


class PartModel(Network):
    """The exported graph computes the filter responses. The detector applies the deformation costs."""

    def __init__(self, components: Components) -> None:
        super().__init__()
        self.components = components
        parts = [part for component in components for part in component]
        channels = [INPUT_CHANNELS, *(spec.channels for spec in BACKBONE)]
        self.hidden_layers = nn.ModuleList(map(ConvLayer, channels, BACKBONE))
        self.head = PartFilters(channels[-1], len(components), len(parts))

        component_indices = [index for index, component in enumerate(components) for _ in component]
        self.part_components = create_constant_buffer(component_indices, torch.long)
        self.landmark_weights = create_constant_buffer(np.reshape([part.landmark_weights for part in parts], (-1, 5)))
        self.anchors = nn.Parameter(torch.tensor([part.anchor for part in parts], dtype=torch.float32).reshape(-1, 2))
        self._raw_deformation_weights = nn.Parameter(torch.full_like(self.anchors, -1.5))
        coordinates = torch.arange(-ROOT_FILTER_RADIUS, ROOT_FILTER_RADIUS + 1.0)
        self.positions = create_constant_buffer(torch.cartesian_prod(coordinates, coordinates).flip(1))
        """(P, 2) x and y of the positions that a part can take."""

    @property
    def deformation_weights(self) -> torch.Tensor:
        """(parts, 2) costs of a squared displacement in x and in y."""
        return functional.softplus(self._raw_deformation_weights) + MIN_DEFORMATION_WEIGHT

    def build_graph(self, ops: Ops, x: Any) -> Any:
        return ops.head(self.head, self._compute_features(ops, x))

    def score_windows(self, cells: torch.Tensor, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
        """Score (N, side, side, 8) uint8 windows.

        Returns:
            (N, components, 5) logits and box deltas with each part at its best position, and (N, P, parts) scores of
            each part at each position, after the deformation cost.
        """
        features = self._compute_features(TorchOps(), normalize_input(cells, dtype)).permute(0, 2, 3, 1)
        kernel, bias = self.head.compute_kernel_and_bias()
        root_count = OUTPUTS_PER_BOX * len(self.components)

        root_features = features[:, ::ROOT_FILTER_RADIUS, ::ROOT_FILTER_RADIUS].flatten(1).float()
        root_weight = kernel[:root_count].permute(0, 2, 3, 1).flatten(1)
        root_outputs = functional.linear(root_features, root_weight, bias[:root_count])
        root_outputs = root_outputs.unflatten(1, (-1, OUTPUTS_PER_BOX))

        part_responses = functional.linear(features.flatten(1, 2), kernel[root_count:, :, 1, 1].to(dtype)).float()
        part_responses = part_responses + bias[root_count:]
        deformation_costs = (self.deformation_weights * (self.positions[:, None] - self.anchors) ** 2).sum(2)
        part_scores = part_responses - deformation_costs
        logits = root_outputs[..., 0].index_add(1, self.part_components, part_scores.max(1).values)
        return torch.cat([logits[..., None], root_outputs[..., 1:]], 2), part_scores

    def export_part_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays of `dpm-parts.npz`. In "reported", the parts are numbered from 1, and 0 is the root."""
        first_part_numbers = np.cumsum([1, *map(len, self.components)])
        reported_parts = np.zeros((len(self.components), 5), int)
        for index, component in enumerate(self.components):
            if len(component) in REPORTED_PARTS_BY_PART_COUNT:
                reported_parts[index] = first_part_numbers[index] + REPORTED_PARTS_BY_PART_COUNT[len(component)]
        return {
            "owners": self.part_components.numpy(),
            "springs": torch.cat([self.anchors, self.deformation_weights], 1).detach().numpy(),
            "reported": reported_parts,
        }

    def _compute_features(self, ops: Ops, x: Any) -> Any:
        for layer in self.hidden_layers:
            x = ops.conv(layer, x)
        return x


class LatentPartTask(CropTask):
    """Trains the best component of each crop, with its parts at their best positions."""

    def compute_outputs(
        self, network: PartModel, dtype: torch.dtype, batch: Batch, step: int
    ) -> tuple[torch.Tensor, Losses]:
        outputs, part_scores = network.score_windows(batch["cells"], dtype)
        components = outputs[..., 0].argmax(1)
        box_deltas, landmarks, positive_count = batch["box_deltas"], batch["landmarks"], self._positive_count
        if step < SUPERVISED_COMPONENT_STEP_COUNT:
            yaws = (landmarks[:, 2, 0] - box_deltas[:, 0]) / (FACE_ASPECT * box_deltas[:, 2].exp())
            is_frontal = abs(yaws) < MIN_PROFILE_YAW
            components[:positive_count] = torch.where(is_frontal, 0, len(network.components) - 1)

        # Without this loss the parts would classify well, but would not lie on the features that they are named after.
        model_config = self._config.model_config
        assert isinstance(model_config, SlidingWindowConfig)
        position_spacing = 2 * model_config.stride / model_config.face_heights[0]  # In face sizes.
        target_positions = network.landmark_weights @ (landmarks / position_spacing)
        is_supervised = (
            (target_positions.abs() <= ROOT_FILTER_RADIUS).all(2)
            & (network.part_components == components[:positive_count, None])
            & network.landmark_weights.any(1)
        )
        squared_distances = (network.positions[:, None] - target_positions.nan_to_num()[:, None]).square().sum(3)
        expected_errors = (part_scores[:positive_count].softmax(1) * squared_distances).sum(1)
        part_loss = PART_LOSS_WEIGHT * (expected_errors * is_supervised).sum() / is_supervised.sum().clamp(min=1)
        return outputs[torch.arange(len(components)), components], {"parts": part_loss}
