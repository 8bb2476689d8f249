"""Fine-tuning for more precise landmarks than the strong augmentation of the main training gives."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from edgeface.training.data.augmentation import AugmentationConfig
from edgeface.training.data.crop_dataset import CropDataset
from edgeface.training.data.face_crops import LANDMARK_WEIGHT_BY_SOURCE
from edgeface.training.data.sampling import sample_stratified
from edgeface.training.engine import Batch, Losses
from edgeface.training.networks.crop_task import CropTaskConfig
from edgeface.training.networks.distillation import DistillationTask
from edgeface.training.networks.layers import OUTPUTS_PER_BOX, Network
from edgeface.training.networks.losses import compute_landmark_distances

PORTRAITS_PER_BATCH = 64
PORTRAIT_LOSS_WEIGHT = 35.0
PORTRAIT_AUGMENTATION = AugmentationConfig(shift=0.03, zoom=0.08, roll=20, distortion=0.15)
BATCH_SIZE_SCALE = 0.6


class LandmarkFinetuningTask(DistillationTask):
    """Adds mildly augmented faces from the "landmarks" source to each batch, if that source has any."""

    def __init__(
        self, config: CropTaskConfig, positives: CropDataset, negatives: list[CropDataset], teacher: Network
    ) -> None:
        super().__init__(replace(config, batch_size_scale=BATCH_SIZE_SCALE), positives, negatives, teacher)
        is_from_landmark_source = positives.records["landmark_weight"] == LANDMARK_WEIGHT_BY_SOURCE["landmarks"]
        has_all_landmarks = np.isfinite(positives.records["landmarks"]).all((1, 2))
        self._portrait_weights = positives.compute_sampling_weights() * is_from_landmark_source * has_all_landmarks

    def sample_batch(self, step: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        batch = super().sample_batch(step, rng)
        if self._portrait_weights.any():
            indices = sample_stratified(self._portrait_weights, PORTRAITS_PER_BATCH, rng)
            batch["portrait_cells"], samples = self._render_crops(
                self._positives, indices, PORTRAIT_AUGMENTATION, rng, PORTRAIT_AUGMENTATION.distortion
            )
            batch["portrait_landmarks"] = samples.landmarks.astype(np.float32)
        return batch

    def compute_outputs(self, network: Any, dtype: torch.dtype, batch: Batch, step: int) -> tuple[torch.Tensor, Losses]:
        outputs, losses = super().compute_outputs(network, dtype, batch, step)
        if "portrait_cells" in batch:
            landmarks = network(batch["portrait_cells"], dtype).flatten(1)[:, OUTPUTS_PER_BOX:].view(-1, 5, 2)
            distances = compute_landmark_distances(landmarks, batch["portrait_landmarks"])
            losses["portrait_landmarks"] = PORTRAIT_LOSS_WEIGHT * distances.mean()
        return outputs, losses
