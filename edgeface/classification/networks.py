"""The convolutional baselines: a network in the style of the CIFAR-10 example, and the three of Cascade-CNN."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from edgeface.classification.sampling import map_patches, sample_indices
from edgeface.training.context import TrainingContext, create_temporary_context
from edgeface.training.engine import Batch, Losses, Task, train_network
from edgeface.training.networks.layers import ConvLayer, ConvSpec, Head, Network, Ops

POSITIVES_PER_BATCH = 48
NEGATIVES_PER_BATCH = 80
LEARNING_RATE = 0.002
CALIBRATION_POSITIVE_COUNT = 5000
MINING_CANDIDATE_COUNT = 200_000
MAX_MINING_QUANTILE = 0.95
"""The negatives that score above this quantile train the next stage, even if this stage rejects them."""


class CnnConfig(NamedTuple):
    """The architecture and training length of a `PatchCnn`."""

    input_size: int
    convolutions: tuple[ConvSpec, ...]
    """Each is followed by max pooling."""
    hidden_units: int
    step_count: int


CIFAR_CONFIG = CnnConfig(
    input_size=24,
    convolutions=tuple(ConvSpec(channels, kernel_size=5, padding=2) for channels in (32, 32, 64)),
    hidden_units=64,
    step_count=2500,
)
CASCADE_CONFIGS = (
    CnnConfig(input_size=12, convolutions=(ConvSpec(16),), hidden_units=16, step_count=2000),
    CnnConfig(input_size=24, convolutions=(ConvSpec(64, kernel_size=5),), hidden_units=128, step_count=800),
    CnnConfig(
        input_size=48,
        convolutions=(ConvSpec(32, kernel_size=5), ConvSpec(32, kernel_size=5)),
        hidden_units=128,
        step_count=600,
    ),
)
CASCADE_TARGET_RECALLS = (0.99, 0.97)
"""The fraction of the training positives that pass each stage but the last."""


class PatchCnn(Network):
    """Convolutions with max pooling, one fully connected layer, and a single logit."""

    def __init__(self, config: CnnConfig) -> None:
        super().__init__()
        self._input_size = config.input_size
        self._layers = []
        channel_count, size = 3, config.input_size
        for convolution in config.convolutions:
            self._layers.append(ConvLayer(channel_count, convolution))
            convolved_size = size + 2 * convolution.padding - convolution.kernel_size + 1
            channel_count, size = convolution.channels, (convolved_size + 1) // 2
        self._layers.append(ConvLayer(channel_count, ConvSpec(config.hidden_units, kernel_size=size)))
        self.hidden_layers = nn.ModuleList(self._layers)
        self.head = Head(config.hidden_units, 1)

    def build_graph(self, ops: Ops, x: Any) -> Any:
        if x.shape[2] != self._input_size:
            x = functional.interpolate(x, self._input_size, mode="bilinear")
        for layer in self._layers[:-1]:
            x = ops.max_pool(ops.conv(layer, x))
        return ops.head(self.head, ops.fully_connected(self._layers[-1], x)).flatten()

    def compute_logits(self, patches: np.ndarray) -> np.ndarray:
        """Return the (N,) logits of (N, 24, 24, 3) uint8 patches."""
        with torch.no_grad():
            return self(torch.tensor(patches)).numpy()


class _PatchClassificationTask(Task):
    """Binary classification of the patches in `positive_mask` against those in `negative_mask`."""

    def __init__(self, patches: np.ndarray, positive_mask: np.ndarray, negative_mask: np.ndarray) -> None:
        super().__init__()
        self._patches = patches
        self._positive_indices = np.flatnonzero(positive_mask)
        self._negative_indices = np.flatnonzero(negative_mask)

    def sample_batch(self, step: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        positive_indices = rng.choice(self._positive_indices, POSITIVES_PER_BATCH)
        negative_indices = rng.choice(self._negative_indices, NEGATIVES_PER_BATCH)
        patches = self._patches[np.append(positive_indices, negative_indices)]
        patches[::2] = patches[::2, :, ::-1]  # Mirrors every second patch.
        return {"cells": patches, "targets": (np.arange(len(patches)) < POSITIVES_PER_BATCH).astype(np.float32)}

    def compute_losses(self, network: Any, dtype: torch.dtype, batch: Batch, step: int) -> tuple[torch.Tensor, Losses]:
        logits = network(batch["cells"], dtype)
        return logits, {"face": functional.binary_cross_entropy_with_logits(logits, batch["targets"])}


def _train_patch_cnn(context: TrainingContext, config: CnnConfig, task: _PatchClassificationTask) -> PatchCnn:
    build_network = functools.partial(PatchCnn, config)
    step_count = context.scale_by_effort(config.step_count, 100)
    return train_network(
        context, f"{config.input_size}-net", build_network, task, step_count, learning_rate=LEARNING_RATE
    )


class CnnClassifier:
    """A single network. `effort` scales the number of training steps."""

    def __init__(self, effort: float = 1.0) -> None:
        self._effort = effort

    def fit(self, patches: np.ndarray, labels: np.ndarray) -> None:
        with create_temporary_context(self._effort) as context:
            self._network = _train_patch_cnn(context, CIFAR_CONFIG, _PatchClassificationTask(patches, labels, ~labels))

    def decision_function(self, patches: np.ndarray) -> np.ndarray:
        return self._network.compute_logits(patches)


class _CascadeStage(NamedTuple):
    network: PatchCnn
    logit_threshold: float


class CascadeCnnClassifier:
    """Three networks, each trained on the negatives that pass the previous one. `effort` scales the training steps."""

    def __init__(self, effort: float = 1.0) -> None:
        self._effort = effort
        self._stages: list[_CascadeStage] = []

    def fit(self, patches: np.ndarray, labels: np.ndarray) -> None:
        self._stages = []
        negative_mask = ~labels
        with create_temporary_context(self._effort) as context:
            for config, target_recall in zip(CASCADE_CONFIGS, CASCADE_TARGET_RECALLS):
                network = _train_patch_cnn(context, config, _PatchClassificationTask(patches, labels, negative_mask))
                positive_indices = sample_indices(labels, CALIBRATION_POSITIVE_COUNT, context.create_rng("cut"))
                positive_logits = map_patches(network.compute_logits, patches, positive_indices)
                logit_threshold = float(np.quantile(positive_logits, 1 - target_recall))
                self._stages.append(_CascadeStage(network, logit_threshold))

                candidate_count = context.scale_by_effort(MINING_CANDIDATE_COUNT, 1000)
                candidate_indices = sample_indices(negative_mask, candidate_count, context.create_rng("mine"))
                candidate_logits = map_patches(network.compute_logits, patches, candidate_indices)
                mining_threshold = min(logit_threshold, np.quantile(candidate_logits, MAX_MINING_QUANTILE))
                negative_mask = np.zeros_like(labels)
                negative_mask[candidate_indices[candidate_logits >= mining_threshold]] = True
            task = _PatchClassificationTask(patches, labels, negative_mask)
            self._stages.append(_CascadeStage(_train_patch_cnn(context, CASCADE_CONFIGS[-1], task), np.inf))

    def decision_function(self, patches: np.ndarray) -> np.ndarray:
        """Rank patches by the last stage that they reach, and then by that stage's logit."""
        scores, surviving_indices = np.zeros(len(patches)), np.arange(len(patches))
        for stage_index, stage in enumerate(self._stages):
            if not len(surviving_indices):
                break
            logits = stage.network.compute_logits(patches[surviving_indices])
            scores[surviving_indices] = np.pi * stage_index + np.arctan(logits)
            surviving_indices = surviving_indices[logits >= stage.logit_threshold]
        return scores
