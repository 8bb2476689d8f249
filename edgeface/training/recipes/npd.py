"""The recipe of `npd`: two fern cascades that propose faces, then deep quadratic trees on their false positives."""

from __future__ import annotations

import numpy as np

from edgeface import _core
from edgeface.detectors.detections import Detections
from edgeface.detectors.frame_context import FrameContext
from edgeface.detectors.model_config import ModelConfig
from edgeface.detectors.npd import OCCLUSION_CASCADE_PREFIX, DeepTrees, FernScanConfig
from edgeface.detectors.regions import create_full_frame_region
from edgeface.inference.model_files import write_arrays
from edgeface.training.boosting.booster import TreeConfig
from edgeface.training.boosting.fern_cascade import (
    MISS_RATES,
    NPD_PLANE_FAMILIES,
    FernCascadeConfig,
    FernCascadeTrainer,
    PreviousCascade,
)
from edgeface.training.boosting.ferns import Ferns
from edgeface.training.boosting.forest import ForestArrays, score_without_rejection, train_forest
from edgeface.training.calibration import compute_logit_offset, fit_calibration_weights
from edgeface.training.context import TrainingContext
from edgeface.training.data.augmentation import AugmentationConfig
from edgeface.training.data.crop_dataset import CropDataset
from edgeface.training.data.sampling import sample_stratified, select_highest
from edgeface.training.negative_mining import (
    NEGATIVE_AUGMENTATION,
    create_mining_npd,
    mine_npd_negatives,
)

# The native scanner is compiled for one face size and window.
FERN_MODEL_CONFIG = FernScanConfig(
    face_heights=(_core.FERN_WINDOW[0],), window_size=_core.FERN_WINDOW[1:], contrast_stretched=True, edge_bonus=85
)
DEEP_MODEL_CONFIG = ModelConfig(face_heights=(22,), window_size=(14, 16), contrast_stretched=True)

# More ferns would pass fewer windows, but hardly fewer proposals after NMS.
MAIN_CASCADE = FernCascadeConfig(
    name="ferns",
    model_config=FERN_MODEL_CONFIG,
    round_fern_counts=(8, 16, 24, 32, 40, 56, 72, 96, 128, 160, 192, 256, 320),
    samples_per_class=500_000,
    regression_fern_count=128,
    training_miss_rate=0.03,
)
HARD_FACE_CASCADE = FernCascadeConfig(
    name="ferns for hard faces",
    model_config=FERN_MODEL_CONFIG,
    round_fern_counts=(8, 16, 32, 56, 96, 144, 208),
    samples_per_class=250_000,
    regression_fern_count=64,
    training_miss_rate=0.24,
    hard_augmentation_scale=3,
    miss_rate_scale=12,
)
HARD_FACE_MISS_RATE_INDEX = 4
"""The second cascade is trained on the faces that the first one misses at this index of `MISS_RATES`."""

DEEP_TREE_COUNT = 480
DEEP_TREE_DEPTH = 8
DEEP_TREES_PER_ROUND = 60
DEEP_LEARNING_RATE = 0.3
DEEP_MISS_RATE = 0.01
DEEP_SAMPLES_PER_CLASS = 150_000
DEEP_AUGMENTATION = AugmentationConfig(shift=0.055, zoom=0.12, roll=34, distortion=0.4)
CANDIDATES_PER_NEGATIVE = 3
"""Each round keeps the hardest one in this many negatives."""
PACKED_SPLIT_DTYPE = np.dtype([("a", "<i2"), ("b", "<i2"), ("low", "u1"), ("span", "u1")])
"""Packing the splits makes the model file about 10% smaller."""


def train_detector(context: TrainingContext) -> None:
    fern_arrays = context.checkpoints.load_or_compute("fern cascades", lambda: _train_fern_cascades(context))
    write_arrays(context.output_directory / "npd-head.npz", fern_arrays, FERN_MODEL_CONFIG.to_stored())

    forest = _train_deep_trees(context, mine_npd_negatives(context))
    deep_arrays = forest | {"tests": np.rec.fromarrays(np.moveaxis(forest["tests"], -1, 0), PACKED_SPLIT_DTYPE)}
    deep_arrays["blend"] = _calibrate_deep_trees(context, deep_arrays).astype(np.float32)
    write_arrays(context.output_directory / "npd-deep.npz", deep_arrays, DEEP_MODEL_CONFIG.to_stored())


def _train_fern_cascades(context: TrainingContext) -> dict[str, np.ndarray]:
    main_arrays = context.checkpoints.load_or_compute("main cascade", FernCascadeTrainer(context, MAIN_CASCADE).train)
    main_cascade = PreviousCascade(
        ferns=Ferns(main_arrays["tests"], main_arrays["leaves"]),
        score_threshold=main_arrays["cuts"][HARD_FACE_MISS_RATE_INDEX, -1],
    )
    hard_arrays = FernCascadeTrainer(context, HARD_FACE_CASCADE, main_cascade).train()
    return {
        "misses": MISS_RATES,
        **main_arrays,
        **{OCCLUSION_CASCADE_PREFIX + key: array for key, array in hard_arrays.items()},
    }


def _train_deep_trees(context: TrainingContext, negatives: CropDataset) -> ForestArrays:
    samples_per_class = context.scale_by_effort(DEEP_SAMPLES_PER_CLASS, 1000)

    def render_features(
        dataset: CropDataset, indices: np.ndarray, augmentation: AugmentationConfig, rng: np.random.Generator
    ) -> np.ndarray:
        return dataset.render(
            dataset.sample_augmentations(indices, augmentation, rng),
            face_size=DEEP_MODEL_CONFIG.face_heights[0],
            window=DEEP_MODEL_CONFIG.window_size,
            input_format="npd",
            distortion=DEEP_AUGMENTATION.distortion,
            rng=rng,
        )

    def sample_positives(held_out: bool, rng: np.random.Generator) -> np.ndarray:
        count = samples_per_class // 10 if held_out else samples_per_class
        indices = sample_stratified(context.positives.compute_sampling_weights(held_out), count, rng)
        return render_features(context.positives, indices, DEEP_AUGMENTATION, rng)

    def mine_negatives(forest: ForestArrays, rng: np.random.Generator) -> np.ndarray:
        candidate_count = CANDIDATES_PER_NEGATIVE * samples_per_class
        candidate_indices = sample_stratified(negatives.compute_sampling_weights(), candidate_count, rng)
        hardest_features = []
        for indices in np.array_split(candidate_indices, 50):
            features = render_features(negatives, indices, NEGATIVE_AUGMENTATION, rng)
            scores = score_without_rejection(forest, features)
            hardest_features.append(features[select_highest(scores, len(features) // CANDIDATES_PER_NEGATIVE)])
        return np.concatenate(hardest_features)

    column_count, row_count = DEEP_MODEL_CONFIG.window_size
    tree_config = TreeConfig(
        column_count=column_count,
        row_count=row_count,
        plane_families=NPD_PLANE_FAMILIES,
        depth=DEEP_TREE_DEPTH,
        oblivious=False,
        candidate_count=max(context.scale_by_effort(600), 100),
        sample_count=context.scale_by_effort(12_000, 512),
    )
    tree_count = context.scale_by_effort(DEEP_TREE_COUNT)
    return train_forest(
        context,
        "deep trees",
        tree_config,
        round_tree_counts=[*range(DEEP_TREES_PER_ROUND, tree_count, DEEP_TREES_PER_ROUND), tree_count],
        learning_rate=DEEP_LEARNING_RATE,
        sample_positives=sample_positives,
        mine_negatives=mine_negatives,
        miss_rate=DEEP_MISS_RATE,
    )


def _calibrate_deep_trees(context: TrainingContext, forest: ForestArrays) -> np.ndarray:
    """Return the weights and the bias that convert a proposal's scores to a logit."""
    stage, deep_trees = create_mining_npd(context), DeepTrees(forest, DEEP_MODEL_CONFIG)

    def score_proposals(frame: FrameContext) -> Detections:
        return stage.compute_score_features(frame, create_full_frame_region(stage.settings), deep_trees)

    weights = fit_calibration_weights(context, score_proposals)
    weights[-1] -= compute_logit_offset(
        context, lambda frame: stage.calibrate_scores(score_proposals(frame), weights, 0)
    )
    return weights
