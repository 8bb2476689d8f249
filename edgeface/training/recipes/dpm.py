"""The recipe of `dpm`: a deformable part model with a frontal and a profile component, trained end to end."""

from __future__ import annotations

from edgeface.detectors.dpm import Dpm
from edgeface.detectors.model_config import SizePenalty
from edgeface.detectors.sliding_window import SlidingWindowConfig
from edgeface.inference.model_files import write_arrays
from edgeface.training.calibration import compute_detector_logit_offset
from edgeface.training.context import TrainingContext
from edgeface.training.data.augmentation import AugmentationConfig
from edgeface.training.data.crop_dataset import CropDataset
from edgeface.training.negative_mining import (
    create_mining_settings,
    create_stage_proposer,
    mine_hard_negatives,
    mine_npd_negatives,
    mine_random_negatives,
)
from edgeface.training.networks.crop_network import MINING_STEP_FRACTION, CropNetConfig, train_crop_network
from edgeface.training.networks.crop_task import CropTaskConfig
from edgeface.training.networks.export import add_to_head_bias
from edgeface.training.networks.layers import OUTPUTS_PER_BOX
from edgeface.training.networks.losses import IouRange
from edgeface.training.networks.part_model import Components, LatentPartTask, Part, PartModel

MODEL_NAME = "dpm"
MODEL_CONFIG = SlidingWindowConfig(
    face_heights=(30,),
    window_size=(24, 24),
    size_penalty=SizePenalty(logit_per_octave=0.8),
    scale_factor=1.5,
    stride=2,
    tile_multiple=2,
    contrast_stretched=True,
)
TASK_CONFIG = CropTaskConfig(
    model_config=MODEL_CONFIG,
    augmentation=AugmentationConfig(
        shift=0.09, zoom=0.33, roll=34, uniform=True, distortion=0.5, outlier_probability=0.1
    ),
    input_format="cells",
    iou_range=IouRange(0.35, 0.68),
)
STEP_COUNT = 9_000

FOREHEAD = Part(anchor=(0, -2.4), landmark_weights=(0.9, 0.9, 0, -0.4, -0.4))
LEFT_EYE = Part(anchor=(-1.4, -0.8), landmark_weights=(1, 0, 0, 0, 0))
RIGHT_EYE = Part(anchor=(1.4, -0.8), landmark_weights=(0, 1, 0, 0, 0))
BOTH_EYES = Part(anchor=(0, -0.8), landmark_weights=(0.5, 0.5, 0, 0, 0))
NOSE = Part(anchor=(0, 0.6), landmark_weights=(0, 0, 1, 0, 0))
MOUTH = Part(anchor=(0, 1.9), landmark_weights=(0, 0, 0, 0.5, 0.5))
FRONTAL_PARTS = (FOREHEAD, LEFT_EYE, RIGHT_EYE, NOSE, MOUTH)
PROFILE_PARTS = (FOREHEAD, BOTH_EYES, NOSE, MOUTH)
COMPONENTS = (FRONTAL_PARTS, PROFILE_PARTS)


def train_detector(context: TrainingContext) -> None:
    negatives = [mine_npd_negatives(context), mine_random_negatives(context)]
    train_part_model(context, COMPONENTS, negatives, MINING_STEP_FRACTION)
    proposer = create_stage_proposer(Dpm(create_mining_settings(context)))
    negatives.append(mine_hard_negatives(context, "dpm proposed", proposer, pass_count=2, max_count=20_000))
    train_part_model(context, COMPONENTS, negatives)
    root_logits = slice(0, OUTPUTS_PER_BOX * len(COMPONENTS), OUTPUTS_PER_BOX)
    add_to_head_bias(context.output_directory, MODEL_NAME, root_logits, -compute_detector_logit_offset(context, "dpm"))


def train_part_model(
    context: TrainingContext, components: Components, negatives: list[CropDataset], step_fraction: float = 1.0
) -> None:
    """Train a model with these components up to `step_fraction` of its steps, and write its uncalibrated files."""
    config = CropNetConfig(
        name=MODEL_NAME,
        architecture=lambda _side: PartModel(components),
        task_config=TASK_CONFIG,
        step_count=STEP_COUNT,
        fully_convolutional=True,
        task_class=LatentPartTask,
    )
    network = train_crop_network(context, config, negatives, step_fraction)
    assert isinstance(network, PartModel)
    write_arrays(context.output_directory / "dpm-parts.npz", network.export_part_arrays(), {})
