"""The recipe of `fcn`: three fully convolutional networks, each trained on the false positives of those before it."""

from __future__ import annotations

from functools import partial

import numpy as np

from edgeface.detectors.detections import PROPOSAL_NMS
from edgeface.detectors.fcn import MultiScaleStreams, ZoomNetwork, ZoomNetworkConfig
from edgeface.detectors.frame_context import FrameContext
from edgeface.detectors.model_config import SizePenalty
from edgeface.detectors.sliding_window import SlidingWindowConfig
from edgeface.training.calibration import compute_detector_logit_offset
from edgeface.training.context import TrainingContext
from edgeface.training.data.augmentation import AugmentationConfig
from edgeface.training.negative_mining import (
    create_mining_settings,
    create_stage_proposer,
    mine_hard_negatives,
    mine_partial_faces,
    mine_random_negatives,
)
from edgeface.training.networks.crop_network import MINING_STEP_FRACTION, CropNetConfig, train_crop_network
from edgeface.training.networks.crop_task import FINAL_STAGE_IOU_RANGE, CropTaskConfig
from edgeface.training.networks.export import add_to_head_bias
from edgeface.training.networks.layers import ConvSpec, SequentialNet

PROPOSAL_MODEL_CONFIG = SlidingWindowConfig(
    face_heights=(18,),
    window_size=(14, 14),
    size_penalty=SizePenalty(logit_per_octave=0.8),
    scale_factor=1.55,
    stride=2,
    tile_multiple=2,
    contrast_stretched=True,
)
FIRST_ZOOM_MODEL_CONFIG = ZoomNetworkConfig(
    face_heights=(20,),
    window_size=(16, 16),
    size_penalty=SizePenalty(logit_per_octave=0.8, saturation_size=96.0),
    stride=2,
    contrast_stretched=True,
)
SECOND_ZOOM_MODEL_CONFIG = ZoomNetworkConfig(
    face_heights=(30,),
    window_size=(24, 24),
    size_penalty=SizePenalty(logit_per_octave=0.8),
    stride=4,
    contrast_stretched=True,
)

PROPOSAL_NETWORK = CropNetConfig(
    name="fcn-streams",
    architecture=partial(
        SequentialNet, convs=(ConvSpec(24, kernel_size=4, stride=2), ConvSpec(48)), hidden_size=64, output_count=5
    ),
    task_config=CropTaskConfig(
        model_config=PROPOSAL_MODEL_CONFIG,
        augmentation=AugmentationConfig(shift=0.13, zoom=0.36, roll=34, uniform=True, distortion=0.6),
        input_format="cells",
    ),
    step_count=7_000,
    fully_convolutional=True,
)
FIRST_ZOOM_NETWORK = CropNetConfig(
    name="fcn-zoom1",
    architecture=partial(
        SequentialNet,
        convs=(ConvSpec(32, kernel_size=4, stride=2), ConvSpec(48), ConvSpec(64)),
        hidden_size=64,
        output_count=5,
    ),
    task_config=CropTaskConfig(
        model_config=FIRST_ZOOM_MODEL_CONFIG,
        augmentation=AugmentationConfig(shift=0.085, zoom=0.22, roll=34, distortion=0.6, outlier_probability=0.2),
    ),
    step_count=5_000,
    fully_convolutional=True,
)
SECOND_ZOOM_NETWORK = CropNetConfig(
    name="fcn-zoom2",
    architecture=partial(
        SequentialNet,
        convs=(ConvSpec(32, kernel_size=4, stride=2), ConvSpec(48), ConvSpec(64, stride=2), ConvSpec(96)),
        hidden_size=128,
        output_count=5,
    ),
    task_config=CropTaskConfig(
        model_config=SECOND_ZOOM_MODEL_CONFIG,
        augmentation=AugmentationConfig(shift=0.06, zoom=0.12, roll=34, distortion=0.6, outlier_probability=0.2),
        iou_range=FINAL_STAGE_IOU_RANGE,
    ),
    step_count=7_000,
    fully_convolutional=True,
)
MINING_LOGIT_THRESHOLD = -2.5


def train_detector(context: TrainingContext) -> None:
    settings, random_negatives = create_mining_settings(context), mine_random_negatives(context)
    train_crop_network(context, PROPOSAL_NETWORK, [random_negatives], MINING_STEP_FRACTION)
    proposer = create_stage_proposer(MultiScaleStreams(settings))
    hard_negatives = [
        mine_hard_negatives(context, "fcn proposed", proposer, pass_count=2, max_count=90_000),
        mine_partial_faces(context, max_count=25_000),
    ]
    train_crop_network(context, PROPOSAL_NETWORK, [random_negatives, *hard_negatives])
    train_crop_network(context, FIRST_ZOOM_NETWORK, hard_negatives)
    first_zoom = ZoomNetwork(FIRST_ZOOM_NETWORK.name, settings.options)

    def filter_boxes(frame: FrameContext, boxes: np.ndarray) -> np.ndarray:
        return first_zoom.verify_boxes(frame, boxes, MINING_LOGIT_THRESHOLD, PROPOSAL_NMS).boxes

    proposer = create_stage_proposer(MultiScaleStreams(settings), filter_boxes)
    hard_negatives.append(mine_hard_negatives(context, "fcn zoomed", proposer, pass_count=2, max_count=60_000))
    train_crop_network(context, SECOND_ZOOM_NETWORK, hard_negatives)
    logit_offset = compute_detector_logit_offset(context, "fcn")
    add_to_head_bias(context.output_directory, SECOND_ZOOM_NETWORK.name, slice(1), -logit_offset)
