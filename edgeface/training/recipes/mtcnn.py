"""The recipe of `mtcnn`. Its crop networks are trained on the false positives of NPD's fern cascade."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from edgeface.detectors.crop_network import CropNetwork, CropNetworkConfig, run_verification_steps
from edgeface.detectors.dense_proposal import DenseProposalNet
from edgeface.detectors.detections import PROPOSAL_NMS
from edgeface.detectors.frame_context import FrameContext
from edgeface.detectors.model_config import SizePenalty
from edgeface.detectors.mtcnn import OUTPUT_FUSION, OutputNetworkConfig, ProposalNet, RefineNetworkConfig
from edgeface.detectors.sliding_window import SlidingWindowConfig
from edgeface.training.calibration import compute_detector_logit_offset
from edgeface.training.context import TrainingContext
from edgeface.training.data.augmentation import AugmentationConfig
from edgeface.training.data.crop_dataset import CropDataset
from edgeface.training.negative_mining import (
    create_mining_npd,
    create_mining_settings,
    create_stage_proposer,
    mine_hard_negatives,
    mine_npd_negatives,
    mine_random_negatives,
)
from edgeface.training.networks.crop_network import (
    MINING_STEP_FRACTION,
    CropNetConfig,
    DistillationConfig,
    distill_crop_network,
    train_crop_network,
)
from edgeface.training.networks.crop_task import FINAL_STAGE_IOU_RANGE, CropTaskConfig
from edgeface.training.networks.distillation import DistillationTask
from edgeface.training.networks.export import add_to_head_bias
from edgeface.training.networks.landmark_finetuning import LandmarkFinetuningTask
from edgeface.training.networks.layers import ConvSpec, SequentialNet
from edgeface.training.recipes.dense_proposal import train_dense_proposal_network

EARLY_SIZE_PENALTY = SizePenalty(logit_per_octave=0.25, saturation_size=96, neutral_size=72)
PROPOSAL_MODEL_CONFIG = SlidingWindowConfig(face_heights=(12,), window_size=(8, 8), contrast_stretched=True)
# The gate applies only part of its size regression: all of it can crop a face too tightly for the refine network.
GATE_MODEL_CONFIG = CropNetworkConfig(
    face_heights=(16,),
    window_size=(12, 12),
    size_penalty=EARLY_SIZE_PENALTY,
    contrast_stretched=True,
    block_layout=True,
    size_delta_weight=0.35,
)
REFINE_MODEL_CONFIG = RefineNetworkConfig(
    face_heights=(20,),
    window_size=(16, 16),
    size_penalty=EARLY_SIZE_PENALTY,
    contrast_stretched=True,
    follows_gate=True,
    block_layout=True,
)
OUTPUT_MODEL_CONFIG = OutputNetworkConfig(
    face_heights=(30,),
    window_size=(24, 24),
    size_penalty=SizePenalty(logit_per_octave=0.5),
    contrast_stretched=True,
    block_layout=True,
    second_pass_scale=1.15,
)

PROPOSAL_NETWORK = CropNetConfig(
    name="mtcnn-propose",
    architecture=partial(
        SequentialNet, convs=(ConvSpec(16), ConvSpec(32), ConvSpec(32, kernel_size=2)), hidden_size=32, output_count=5
    ),
    task_config=CropTaskConfig(
        model_config=PROPOSAL_MODEL_CONFIG,
        augmentation=AugmentationConfig(shift=0.11, zoom=0.3, roll=34, uniform=True, distortion=0.6),
        input_format="cells",
    ),
    step_count=10_000,
    fully_convolutional=True,
)
GATE_NETWORK = CropNetConfig(
    name="mtcnn-gate",
    architecture=partial(
        SequentialNet, convs=(ConvSpec(24, kernel_size=4, stride=2), ConvSpec(32)), hidden_size=64, output_count=5
    ),
    task_config=CropTaskConfig(
        model_config=GATE_MODEL_CONFIG,
        augmentation=AugmentationConfig(
            shift=0.085, zoom=0.2, roll=34, distortion=0.6, outlier_probability=0.2, hard_augmentation_scale=0.7
        ),
    ),
    step_count=26_000,
)
UNPRUNED_REFINE_NETWORK = CropNetConfig(
    name="mtcnn-refine",
    architecture=partial(
        SequentialNet,
        convs=(ConvSpec(32, kernel_size=4, stride=2), ConvSpec(48), ConvSpec(64)),
        hidden_size=64,
        output_count=5,
    ),
    task_config=CropTaskConfig(
        model_config=REFINE_MODEL_CONFIG,
        augmentation=AugmentationConfig(
            shift=0.085, zoom=0.2, roll=34, distortion=0.7, outlier_probability=0.2, hard_augmentation_scale=0.8
        ),
    ),
    step_count=30_000,
)
REFINE_NETWORK = replace(
    UNPRUNED_REFINE_NETWORK,
    architecture=partial(
        SequentialNet,
        convs=(ConvSpec(32, kernel_size=4, stride=2), ConvSpec(32), ConvSpec(48)),
        hidden_size=64,
        output_count=5,
    ),
)
OUTPUT_NETWORK = CropNetConfig(
    name="mtcnn-output",
    architecture=partial(
        SequentialNet,
        convs=(
            ConvSpec(48, kernel_size=4, stride=2),
            ConvSpec(64),
            ConvSpec(64),
            ConvSpec(96, stride=2),
            ConvSpec(128, padding=1),
        ),
        hidden_size=128,
        output_count=15,
    ),
    task_config=CropTaskConfig(
        model_config=OUTPUT_MODEL_CONFIG,
        augmentation=AugmentationConfig(
            shift=0.05, zoom=0.12, roll=36, distortion=0.8, outlier_probability=0.17, hard_augmentation_scale=1
        ),
        iou_range=FINAL_STAGE_IOU_RANGE,
    ),
    step_count=42_000,
)
REFINE_DISTILLATION = DistillationConfig(task_class=DistillationTask, step_count=14_000, learning_rate=0.0015)
LANDMARK_FINETUNING = DistillationConfig(
    task_class=LandmarkFinetuningTask, step_count=2500, learning_rate=0.00035, initial_weight_fraction=0.35
)
REFINE_MINING_LOGIT_THRESHOLD = -3.0
FALSE_POSITIVES_PER_IMAGE = 0.003


def train_detector(context: TrainingContext) -> None:
    npd_negatives = mine_npd_negatives(context)
    train_crop_network(context, GATE_NETWORK, [npd_negatives])

    train_crop_network(context, UNPRUNED_REFINE_NETWORK, [npd_negatives], MINING_STEP_FRACTION)
    refine_negatives = _mine_refine_negatives(context)
    negatives = [npd_negatives, refine_negatives]
    teacher = train_crop_network(context, UNPRUNED_REFINE_NETWORK, negatives)
    distill_crop_network(context, REFINE_NETWORK, negatives, teacher, REFINE_DISTILLATION)

    train_dense_proposal_network(context)
    proposer = create_stage_proposer(DenseProposalNet(create_mining_settings(context)))
    dense_negatives = mine_hard_negatives(context, "scouted", proposer, pass_count=2, small_face_probability=0.5)

    negatives = [refine_negatives if len(refine_negatives) else npd_negatives, dense_negatives]
    teacher = train_crop_network(context, OUTPUT_NETWORK, negatives)
    distill_crop_network(context, OUTPUT_NETWORK, negatives, teacher, LANDMARK_FINETUNING)

    _train_proposal_network(context, npd_negatives)
    # Score fusion weights the output network's logit, so the offset of the fused logit is divided by that weight.
    logit_offset = (
        compute_detector_logit_offset(context, "npd+mtcnn", FALSE_POSITIVES_PER_IMAGE) / OUTPUT_FUSION.current
    )
    add_to_head_bias(context.output_directory, OUTPUT_NETWORK.name, slice(1), -logit_offset)


def _mine_refine_negatives(context: TrainingContext) -> CropDataset:
    """Return the false positives of the fern cascade that also pass the refine network."""
    settings = create_mining_settings(context)
    refine_network = CropNetwork(REFINE_NETWORK.name, RefineNetworkConfig, settings.options)
    step = refine_network.create_step("refine", PROPOSAL_NMS, logit_threshold=REFINE_MINING_LOGIT_THRESHOLD)

    def filter_boxes(frame: FrameContext, boxes: np.ndarray) -> np.ndarray:
        return run_verification_steps([step], frame, boxes).boxes

    return mine_hard_negatives(
        context, "refined", create_stage_proposer(create_mining_npd(context), filter_boxes), pass_count=2
    )


def _train_proposal_network(context: TrainingContext, npd_negatives: CropDataset) -> None:
    negatives = [npd_negatives, mine_random_negatives(context)]
    train_crop_network(context, PROPOSAL_NETWORK, negatives, MINING_STEP_FRACTION)
    proposer = create_stage_proposer(ProposalNet(create_mining_settings(context)))
    negatives.append(mine_hard_negatives(context, "proposed", proposer, pass_count=2, max_count=100_000))
    train_crop_network(context, PROPOSAL_NETWORK, negatives)
