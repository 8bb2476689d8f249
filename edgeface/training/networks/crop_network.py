"""Training, distilling and exporting a network that learns from crops."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgeface.training.context import TrainingContext
from edgeface.training.data.crop_dataset import CropDataset
from edgeface.training.engine import train_network
from edgeface.training.networks.crop_task import CropTask, CropTaskConfig
from edgeface.training.networks.distillation import DistillationTask
from edgeface.training.networks.export import CALIBRATION_SEED_KEY, export_network
from edgeface.training.networks.layers import Network
from edgeface.training.networks.pruning import prune_channels

MINING_STEP_FRACTION = 0.45
"""The fraction of its steps after which a network's own false positives are mined."""
CALIBRATION_BATCH_COUNT = 2
PRUNING_BATCH_COUNT = 6


@dataclass(frozen=True, kw_only=True)
class CropNetConfig:
    name: str
    """Names the model files and the checkpoint, and seeds the training."""
    architecture: Callable[[int], Network]
    """Builds the network, given the side of a crop in cells."""
    task_config: CropTaskConfig
    step_count: int
    fully_convolutional: bool = False
    """Whether the exported model takes inputs of any size."""
    task_class: type[CropTask] = CropTask

    def build_network(self) -> Network:
        return self.architecture(self.task_config.model_config.window_side)


@dataclass(frozen=True, kw_only=True)
class DistillationConfig:
    task_class: type[DistillationTask]
    step_count: int
    learning_rate: float
    initial_weight_fraction: float = 0.0
    """The final weights are interpolated toward the initial weights by this fraction, which limits forgetting."""


def train_crop_network(
    context: TrainingContext, config: CropNetConfig, negatives: list[CropDataset], step_fraction: float = 1.0
) -> Network:
    """Train a network up to `step_fraction` of its steps, and export it. A later call continues from there."""
    step_count = context.scale_by_effort(config.step_count, 50)
    task = config.task_class(config.task_config, context.positives, negatives)
    stop_step = round(step_count * step_fraction)
    network = train_network(context, config.name, config.build_network, task, step_count, stop_step)
    export_crop_network(context, config, network, _sample_cells(context, task, CALIBRATION_BATCH_COUNT))
    return network


def distill_crop_network(
    context: TrainingContext,
    config: CropNetConfig,
    negatives: list[CropDataset],
    teacher: Network,
    distillation: DistillationConfig,
) -> None:
    """Prune a copy of `teacher` to the architecture of `config`, train it with distillation, and export it."""
    task = distillation.task_class(config.task_config, context.positives, negatives, teacher)
    student = config.build_network()
    prune_channels(teacher, student, _sample_cells(context, task, PRUNING_BATCH_COUNT))
    initial_parameters = [parameter.detach().clone() for parameter in student.parameters()]
    train_network(
        context,
        f"{config.name} distilled",
        lambda: student,
        task,
        context.scale_by_effort(distillation.step_count, 10),
        learning_rate=distillation.learning_rate,
    )
    for parameter, initial_parameter in zip(student.parameters(), initial_parameters):
        parameter.data.lerp_(initial_parameter, distillation.initial_weight_fraction)
    export_crop_network(context, config, student, _sample_cells(context, task, CALIBRATION_BATCH_COUNT))


def export_crop_network(
    context: TrainingContext, config: CropNetConfig, network: Network, calibration_cells: np.ndarray
) -> None:
    """Write the network to the context's output directory, with int8 ranges measured on `calibration_cells`."""
    export_network(
        network,
        context.output_directory,
        config.name,
        model_config=config.task_config.model_config,
        calibration_cells=calibration_cells,
        fully_convolutional=config.fully_convolutional,
    )


def _sample_cells(context: TrainingContext, task: CropTask, batch_count: int) -> np.ndarray:
    rng = context.create_rng(CALIBRATION_SEED_KEY)
    return np.concatenate([task.sample_batch(step, rng)["cells"] for step in range(batch_count)])
