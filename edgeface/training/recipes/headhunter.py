"""The recipe of `headhunter`: boosted trees on integral channel features, for three poses."""

from __future__ import annotations

import numpy as np

from edgeface.detectors.headhunter import HeadHunter
from edgeface.detectors.model_config import SizePenalty
from edgeface.detectors.sliding_window import SlidingWindowConfig
from edgeface.training.boosting.rigid_templates import TemplateConfig, sample_intervals, train_templates
from edgeface.training.context import TrainingContext
from edgeface.training.template_samples import PoseRange

MODEL_CONFIG = SlidingWindowConfig(
    face_heights=(26,),
    window_size=(20, 20),
    size_penalty=SizePenalty(logit_per_octave=1.0, saturation_size=96.0),
    scale_factor=1.22,
    contrast_stretched=True,
)
CHANNEL_COUNT = 10
MAX_RECTANGLE_SIDE = 8


def sample_channel_features(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (count, 12) random features, each the sum of one channel over one rectangle.

    The rectangles exclude the window's border cells, whose gradients depend on pixels outside the window.
    """
    lefts, widths = sample_intervals(count, MODEL_CONFIG.window_side - 2, MAX_RECTANGLE_SIDE, rng)
    tops, heights = sample_intervals(count, MODEL_CONFIG.window_side - 2, MAX_RECTANGLE_SIDE, rng)
    rectangles = np.column_stack([lefts + 1, tops + 1, lefts + 1 + widths, tops + 1 + heights, np.ones(count)])
    # The second term subtracts the window's center value once for each cell of the rectangle.
    center_terms = np.column_stack([np.zeros((count, 4)), -widths * heights])
    channels, offsets = rng.integers(CHANNEL_COUNT, size=count), np.zeros(count)
    return np.column_stack([channels, offsets, rectangles, center_terms])


TEMPLATE_CONFIG = TemplateConfig(
    stage_class=HeadHunter,
    model_config=MODEL_CONFIG,
    pose_ranges={
        "frontal": PoseRange(max_yaw=0.17),
        "side": PoseRange(min_yaw=0.15, max_yaw=1),
        "rolled": PoseRange(max_yaw=0.25, roll=28),
    },
    sample_features=sample_channel_features,
    tree_depth=2,
    round_tree_counts=(32, 128, 320, 640, 1000, 1400, 1792, 2100, 2400),
    learning_rate=0.5,
    miss_rate=0.16,
    min_trees_for_npd_negatives=1792,
)


def train_detector(context: TrainingContext) -> None:
    train_templates(context, TEMPLATE_CONFIG)
