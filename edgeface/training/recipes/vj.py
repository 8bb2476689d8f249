"""The recipe of `vj` (Viola-Jones): boosted stumps on Haar-like features."""

from __future__ import annotations

import numpy as np

from edgeface.detectors.model_config import SizePenalty
from edgeface.detectors.sliding_window import SlidingWindowConfig
from edgeface.detectors.vj import ViolaJones
from edgeface.training.boosting.rigid_templates import TemplateConfig, sample_intervals, train_templates
from edgeface.training.context import TrainingContext
from edgeface.training.template_samples import PoseRange

MODEL_CONFIG = SlidingWindowConfig(
    face_heights=(20,),
    window_size=(12, 12),
    size_penalty=SizePenalty(logit_per_octave=1.0, saturation_size=96.0),
    scale_factor=1.2,
    contrast_stretched=True,
)
HAAR_PATTERNS = np.array([(2, 1), (1, 2), (3, 1), (1, 3), (3, 3)])
"""The columns and rows of blocks: two edge features, two line features and a center-surround feature."""


def sample_haar_features(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (count, 12) random features: the inner block, times the number of blocks, minus the whole pattern."""
    window_side = 2 * MODEL_CONFIG.window_side
    patterns = HAAR_PATTERNS[rng.integers(len(HAAR_PATTERNS), size=count)]
    block_sizes = np.column_stack(
        [sample_intervals(count, window_side, window_side // block_counts, rng)[1] for block_counts in patterns.T]
    )
    origins = rng.integers(window_side - block_sizes * patterns + 1)
    inner_origins = origins + block_sizes * (patterns > 1)
    outer_rectangles = np.column_stack([origins, origins + block_sizes * patterns, -np.ones(count)])
    inner_rectangles = np.column_stack([inner_origins, inner_origins + block_sizes, patterns.prod(1)])
    channels_and_offsets = np.zeros((count, 2))
    return np.hstack([channels_and_offsets, outer_rectangles, inner_rectangles])


TEMPLATE_CONFIG = TemplateConfig(
    stage_class=ViolaJones,
    model_config=MODEL_CONFIG,
    pose_ranges={"frontal": PoseRange(max_yaw=0.28)},
    sample_features=sample_haar_features,
    tree_depth=1,
    round_tree_counts=(32, 128, 320, 640, 1100, 1600),
    learning_rate=0.8,
    miss_rate=0.2,
)


def train_detector(context: TrainingContext) -> None:
    train_templates(context, TEMPLATE_CONFIG)
