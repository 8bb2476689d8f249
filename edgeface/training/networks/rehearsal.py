"""Fine-tuning without the original training data: self-distillation on synthetic crops limits forgetting."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from edgeface.training.data.crop_dataset import CropDataset
from edgeface.training.engine import Batch, Losses
from edgeface.training.networks.crop_task import CropTask, CropTaskConfig
from edgeface.training.networks.layers import OUTPUTS_PER_BOX, Network

REHEARSAL_CROPS_PER_BATCH = 128
REHEARSAL_REGRESSION_WEIGHT = 16
PSEUDO_LANDMARK_WEIGHT = 8
TRAINING_LOGIT_OFFSET = 1.6
"""Calibration lowers the shipped logits to reduce false positives. This offset is added to the logits in the loss,
which would otherwise undo the calibration."""
LUMA_CHANNELS, CHROMA_CHANNELS = slice(4), slice(4, 6)


class RehearsalTask(CropTask):
    """Adds synthetic crops to each batch, on which the network must reproduce its original outputs.

    A synthetic crop is a blend of a reference face and a new crop with inverted luma, so no new label applies to it.

    Args:
        original_network: The network before fine-tuning. It is copied.
        reference_faces: Faces of the kind that the original network was trained on.
    """

    def __init__(
        self,
        config: CropTaskConfig,
        positives: CropDataset,
        negatives: list[CropDataset],
        *,
        original_network: Network,
        reference_faces: CropDataset,
    ) -> None:
        super().__init__(config, positives, negatives)
        self._original_network = copy.deepcopy(original_network).requires_grad_(False)
        self._reference_faces = reference_faces

    def sample_batch(self, step: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        batch, count = super().sample_batch(step, rng), REHEARSAL_CROPS_PER_BATCH
        reference_indices = rng.integers(len(self._reference_faces), size=count)
        reference_cells, _ = self._render_crops(
            self._reference_faces, reference_indices, self._config.augmentation, rng
        )
        reference_cells = reference_cells.astype(np.float32)

        uses_positive = rng.random(count) < 0.6
        positive_rows = rng.integers(self._positive_count, size=count)
        negative_rows = rng.integers(self._positive_count, len(batch["cells"]), size=count)
        inverted_cells = batch["cells"][np.where(uses_positive, positive_rows, negative_rows)].astype(np.float32)
        _invert_luma(inverted_cells)

        blend_factors = rng.uniform(-0.3, 1.6, (count, 1, 1, 1)).clip(0, 1)
        blended_cells = reference_cells + blend_factors * (inverted_cells - reference_cells)
        keeps_reference_chroma = rng.random(count) < 0.6
        blended_cells[keeps_reference_chroma, ..., CHROMA_CHANNELS] = reference_cells[
            keeps_reference_chroma, ..., CHROMA_CHANNELS
        ]
        return batch | {"rehearsal_cells": blended_cells.round().astype(np.uint8)}

    def compute_outputs(self, network: Any, dtype: torch.dtype, batch: Batch, step: int) -> tuple[torch.Tensor, Losses]:
        cells, rehearsal_cells, positive_count = batch["cells"], batch["rehearsal_cells"], self._positive_count
        all_outputs = network(torch.cat([cells, rehearsal_cells]), dtype).flatten(1)
        outputs, rehearsal_outputs = all_outputs.split([len(cells), len(rehearsal_cells)])

        inverted_positives = cells[:positive_count].clone()
        _invert_luma(inverted_positives)
        original_inputs = torch.cat([cells[:positive_count], inverted_positives, rehearsal_cells])
        original_outputs = self._original_network(original_inputs, dtype).flatten(1)
        on_positives, on_inverted, rehearsal_targets = original_outputs.split(
            [positive_count, positive_count, len(rehearsal_cells)]
        )
        # A face without landmark labels gets the original network's, from the more confident of the two inputs.
        pseudo_labels = torch.where(on_positives[:, :1] > on_inverted[:, :1], on_positives, on_inverted)
        lacks_landmarks = batch["landmarks"].isnan().all(2).all(1)

        logit_offsets = functional.pad(torch.tensor([TRAINING_LOGIT_OFFSET]), (0, outputs.shape[1] - 1))
        shifted_outputs = outputs + logit_offsets
        target_logits = rehearsal_targets[:, 0]
        logit_errors = functional.smooth_l1_loss(rehearsal_outputs[:, 0], target_logits, reduction="none")
        regression_errors = _compute_mean_errors(rehearsal_outputs[:, 1:], rehearsal_targets[:, 1:])
        landmark_errors = _compute_mean_errors(
            outputs[:positive_count, OUTPUTS_PER_BOX:], pseudo_labels[:, OUTPUTS_PER_BOX:]
        )
        landmark_weights = pseudo_labels[:, 0].sigmoid() * lacks_landmarks
        return shifted_outputs, {
            "rehearsal_logits": (logit_errors * (target_logits / 3).sigmoid()).mean(),
            "rehearsal_regression": REHEARSAL_REGRESSION_WEIGHT * (regression_errors * target_logits.sigmoid()).mean(),
            "pseudo_landmarks": PSEUDO_LANDMARK_WEIGHT * (landmark_errors * landmark_weights).mean(),
        }


def _invert_luma(cells: Any) -> None:
    cells[..., LUMA_CHANNELS] = 255 - cells[..., LUMA_CHANNELS]


def _compute_mean_errors(predicted: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return functional.smooth_l1_loss(predicted, target, beta=0.01, reduction="none").mean(1)
