"""The task of a crop network: face classification, box regression and landmark regression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from edgeface.detectors.model_config import ModelConfig
from edgeface.training.data.augmentation import AugmentationConfig, AugmentedSamples
from edgeface.training.data.crop_dataset import CropDataset, InputFormat
from edgeface.training.data.sampling import sample_stratified
from edgeface.training.engine import Batch, Losses, Task
from edgeface.training.negative_mining import NEGATIVE_AUGMENTATION
from edgeface.training.networks.layers import INPUT_CHANNELS, OUTPUTS_PER_BOX, Network
from edgeface.training.networks.losses import (
    IouRange,
    compute_box_losses,
    compute_delta_iou,
    compute_landmark_distances,
    compute_quality_targets,
    encode_boxes,
)

POSITIVES_PER_BATCH = 224
NEGATIVES_PER_BATCH = 288
RESAMPLING_INTERVAL = 50
"""The indices of this many batches are sampled at once."""

BOX_LOSS_WEIGHT = 2.0
LANDMARK_LOSS_WEIGHT = 4.0
MIN_IOU_FOR_LANDMARKS = 0.55
"""The landmark loss uses only the crops whose window has a higher IoU with the face."""
EARLY_STAGE_IOU_RANGE = IouRange(0.25, 0.55)
FINAL_STAGE_IOU_RANGE = IouRange(0.4, 0.72)

HARDNESS_WEIGHT = 2.5
"""A positive's sampling weight is multiplied by `1 + HARDNESS_WEIGHT * hardness`, where hardness is a moving average
of how far its confidence falls short of its soft label."""
HARDNESS_UPDATE_RATE = 0.4
MIN_NEGATIVE_PRIORITY, MAX_NEGATIVE_PRIORITY = 0.004, 0.25
"""A negative is sampled in proportion to its latest confidence, within these bounds. The upper bound keeps unlabeled
faces from dominating the batches."""


@dataclass(frozen=True, kw_only=True)
class CropTaskConfig:
    model_config: ModelConfig
    augmentation: AugmentationConfig
    """The augmentation of the positives. Its `distortion` applies to the negatives too."""
    input_format: InputFormat = "evened"
    """A network that scans a pyramid takes "cells", which are not normalized."""
    iou_range: IouRange = EARLY_STAGE_IOU_RANGE
    batch_size_scale: float = 1.0


class CropTask(Task):
    """Samples batches of positives and negatives with online hard example mining."""

    def __init__(self, config: CropTaskConfig, positives: CropDataset, negatives: list[CropDataset]) -> None:
        super().__init__()
        self._config, self._positives, self._negatives = config, positives, negatives
        self._positive_count = round(config.batch_size_scale * POSITIVES_PER_BATCH)
        self._negative_count = round(config.batch_size_scale * NEGATIVES_PER_BATCH)
        # The negative datasets are indexed as one concatenated dataset.
        self._negative_weights = np.concatenate([dataset.compute_sampling_weights() for dataset in negatives])
        self._negative_starts = np.cumsum([0, *map(len, negatives)])
        self.state["priority"] = np.full(len(self._negative_weights), MAX_NEGATIVE_PRIORITY / 2, np.float32)
        self.state["hardness"] = np.zeros(len(positives), np.float32)

    def load_state(self, state: dict[str, np.ndarray]) -> None:
        """Negative datasets that were appended after the state was saved keep their initial priority."""
        priorities = self.state["priority"]
        saved_priorities = state["priority"][: len(priorities)]
        priorities[: len(saved_priorities)] = saved_priorities
        super().load_state(state | {"priority": priorities})

    def sample_batch(self, step: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return a batch whose "cells" hold the positives and then the negatives. The targets are the positives'."""
        if step % RESAMPLING_INTERVAL == 0:
            self._resample_indices(rng)
        positive_indices = self.state["positive_indices"][step % RESAMPLING_INTERVAL]
        negative_indices = self.state["negative_indices"][step % RESAMPLING_INTERVAL]
        positive_cells, samples = self._render_crops(self._positives, positive_indices, self._config.augmentation, rng)
        indices_by_dataset = np.split(negative_indices, np.searchsorted(negative_indices, self._negative_starts[1:-1]))
        negative_cells = [
            self._render_crops(dataset, indices - start, NEGATIVE_AUGMENTATION, rng)[0]
            for dataset, indices, start in zip(self._negatives, indices_by_dataset, self._negative_starts)
        ]
        return {
            "cells": np.concatenate([positive_cells, *negative_cells]),
            "positive_indices": positive_indices,
            "negative_indices": negative_indices,
            "box_deltas": encode_boxes(samples.boxes),
            "landmarks": samples.landmarks.astype(np.float32),
            "soft_labels": self._positives.records["soft_label"][positive_indices],
            "landmark_weights": self._positives.records["landmark_weight"][positive_indices],
        }

    def compute_outputs(self, network: Any, dtype: torch.dtype, batch: Batch, step: int) -> tuple[torch.Tensor, Losses]:
        """Return (N, outputs) rows of a logit, box deltas and any landmarks, and a subclass's additional losses."""
        return network(batch["cells"], dtype).flatten(1), {}

    def compute_losses(
        self, network: Network, dtype: torch.dtype, batch: Batch, step: int
    ) -> tuple[torch.Tensor, Losses]:
        outputs, losses = self.compute_outputs(network, dtype, batch, step)
        target_deltas, soft_labels = batch["box_deltas"], batch["soft_labels"]
        box_deltas = outputs[: self._positive_count, 1:OUTPUTS_PER_BOX]
        qualities = compute_quality_targets(box_deltas.detach(), target_deltas, self._config.iou_range)
        target_confidences = functional.pad(qualities * soft_labels, (0, self._negative_count))
        losses["classification"] = functional.binary_cross_entropy_with_logits(outputs[:, 0], target_confidences)
        losses["box"] = BOX_LOSS_WEIGHT * (compute_box_losses(box_deltas, target_deltas) * soft_labels**2).mean()
        if outputs.shape[1] > OUTPUTS_PER_BOX:
            landmarks = outputs[: self._positive_count, OUTPUTS_PER_BOX:].view(-1, 5, 2)
            losses["landmarks"] = _compute_landmark_loss(landmarks, batch)
        return outputs, losses

    def update_sampling_weights(self, batch: dict[str, np.ndarray], outputs: np.ndarray) -> None:
        positive_indices, negative_indices = batch["positive_indices"], batch["negative_indices"]
        confidences = 1 / (1 + np.exp(-outputs[:, 0].clip(-30)))
        positive_confidences, negative_confidences = np.split(confidences, [len(positive_indices)])

        priorities, hardness = self.state["priority"], self.state["hardness"]
        new_priorities = negative_confidences.clip(MIN_NEGATIVE_PRIORITY, MAX_NEGATIVE_PRIORITY)
        priorities[negative_indices] = np.maximum(new_priorities, priorities[negative_indices] / 3)
        errors = (batch["soft_labels"] - positive_confidences).clip(0)
        hardness[positive_indices] += HARDNESS_UPDATE_RATE * (errors - hardness[positive_indices])

    def _resample_indices(self, rng: np.random.Generator) -> None:
        def sample_index_rows(weights: np.ndarray, count_per_batch: int) -> np.ndarray:
            indices = rng.permutation(sample_stratified(weights, RESAMPLING_INTERVAL * count_per_batch, rng))
            return np.sort(indices.reshape(RESAMPLING_INTERVAL, -1))

        base_weights = self._positives.compute_sampling_weights(include_low_confidence=True)
        positive_weights = base_weights * (1 + HARDNESS_WEIGHT * self.state["hardness"])
        negative_weights = self._negative_weights * self.state["priority"]
        self.state["positive_indices"] = sample_index_rows(positive_weights, self._positive_count)
        self.state["negative_indices"] = sample_index_rows(negative_weights, self._negative_count)

    def _render_crops(
        self,
        dataset: CropDataset,
        indices: np.ndarray,
        augmentation: AugmentationConfig,
        rng: np.random.Generator,
        distortion: float | None = None,
    ) -> tuple[np.ndarray, AugmentedSamples]:
        """Return (N, side, side, 8) cells and their labels. By default all crops have the positives' distortion."""
        model_config = self._config.model_config
        samples = dataset.sample_augmentations(indices, augmentation, rng)
        rows = dataset.render(
            samples,
            face_size=model_config.face_heights[0],
            window=model_config.window_size,
            input_format=self._config.input_format,
            distortion=self._config.augmentation.distortion if distortion is None else distortion,
            rng=rng,
        )
        return rows.reshape(-1, model_config.window_side, model_config.window_side, INPUT_CHANNELS), samples


def _compute_landmark_loss(landmarks: torch.Tensor, batch: Batch) -> torch.Tensor:
    target_landmarks, target_deltas = batch["landmarks"], batch["box_deltas"]
    is_aligned = compute_delta_iou(torch.zeros_like(target_deltas), target_deltas)[:, None] > MIN_IOU_FOR_LANDMARKS
    weights = batch["landmark_weights"][:, None] * target_landmarks[..., 0].isfinite() * is_aligned
    total_distance = (compute_landmark_distances(landmarks, target_landmarks.nan_to_num()) * weights).sum()
    return LANDMARK_LOSS_WEIGHT * total_distance / weights.sum().clamp(min=1)
