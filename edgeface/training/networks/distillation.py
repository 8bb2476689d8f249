"""Knowledge distillation: training on a teacher network's logits in addition to the labels."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

from edgeface.training.data.crop_dataset import CropDataset
from edgeface.training.engine import Batch, Losses
from edgeface.training.networks.crop_task import CropTask, CropTaskConfig
from edgeface.training.networks.layers import Network

DISTILLATION_LOSS_WEIGHT = 3.0
TEMPERATURE = 2.0


def mirror_cells(cells: torch.Tensor) -> torch.Tensor:
    """Flip (N, rows, columns, 8) cells horizontally, including the 2x2 luma values inside each cell."""
    return cells.flip(2)[..., [1, 0, 3, 2, 4, 5, 6, 7]]


class DistillationTask(CropTask):
    """The teacher's input is mirrored on odd steps, so the student learns the mean of its two predictions."""

    def __init__(
        self, config: CropTaskConfig, positives: CropDataset, negatives: list[CropDataset], teacher: Network
    ) -> None:
        super().__init__(config, positives, negatives)
        self._teacher = teacher

    def compute_outputs(self, network: Any, dtype: torch.dtype, batch: Batch, step: int) -> tuple[torch.Tensor, Losses]:
        outputs, losses = super().compute_outputs(network, dtype, batch, step)
        with torch.no_grad():
            teacher_cells = mirror_cells(batch["cells"]) if step % 2 else batch["cells"]
            teacher_logits = self._teacher(teacher_cells, dtype).flatten(1)[:, 0]
        soft_targets = (teacher_logits / TEMPERATURE).sigmoid()
        loss = functional.binary_cross_entropy_with_logits(outputs[:, 0] / TEMPERATURE, soft_targets)
        return outputs, losses | {"distillation": DISTILLATION_LOSS_WEIGHT * loss}
