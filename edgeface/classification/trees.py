"""A classifier of boosted deep quadratic trees on arbitrary features."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from edgeface.classification.patches import PATCH_SIZE
from edgeface.classification.sampling import map_patches, sample_indices
from edgeface.training.boosting.booster import TreeConfig
from edgeface.training.boosting.forest import ForestArrays, count_trees, score_without_rejection, train_forest
from edgeface.training.context import TrainingContext, create_temporary_context

type FeatureExtractor = Callable[[np.ndarray], np.ndarray]
"""Maps (N, 24, 24, 3) uint8 patches to (N, F) features."""

TREE_DEPTH = 6
LEARNING_RATE = 0.35
BOOTSTRAP_TREE_COUNTS = (48, 128, 256)
"""The number of trees at the end of each round of hard negative mining."""
SAMPLES_PER_CLASS = 40_000
MIN_SAMPLES_PER_CLASS = 1000
MINING_CANDIDATE_COUNT = 120_000
"""The number of new negatives per round among which the hardest are kept."""
VALIDATION_POSITIVE_COUNT = 100
"""The trainer requires positives to fit rejection thresholds, which this classifier does not use."""
MAX_FEATURE_COUNT = 20_000
CALIBRATION_SAMPLE_COUNT = 2000
CALIBRATION_QUANTILES = (0.001, 0.999)
MAX_QUANTIZED_VALUE = 127
ROW_ALIGNMENT = 16
"""Feature rows are padded to a multiple of this many bytes, with at least one zero."""


class BoostedTreeClassifier:
    """Gentle AdaBoost with hard negative mining.

    Args:
        extract_features: The feature extractor. Features that are not uint8 are quantized.
        effort: Scales the number of trees and samples.
        compare_pixel_pairs: Whether the features are the pixels of a patch, of which each split compares two.
    """

    def __init__(
        self, extract_features: FeatureExtractor, effort: float = 1.0, compare_pixel_pairs: bool = False
    ) -> None:
        self._extract_features = extract_features
        self._effort = effort
        self._compare_pixel_pairs = compare_pixel_pairs
        self._feature_range: np.ndarray | None = None

    def fit(self, patches: np.ndarray, labels: np.ndarray) -> None:
        with create_temporary_context(self._effort) as context:
            feature_count = self._calibrate_quantization(patches, context.create_rng("range"))
            samples_per_class = context.scale_by_effort(SAMPLES_PER_CLASS, MIN_SAMPLES_PER_CLASS)
            is_pooled_negative = np.zeros_like(labels)

            def sample_positives(held_out: bool, rng: np.random.Generator) -> np.ndarray:
                count = VALIDATION_POSITIVE_COUNT if held_out else samples_per_class
                return map_patches(self._build_feature_rows, patches, sample_indices(labels, count, rng))

            def mine_negatives(trees: ForestArrays, rng: np.random.Generator) -> np.ndarray:
                count = (
                    context.scale_by_effort(MINING_CANDIDATE_COUNT, 1000) if count_trees(trees) else samples_per_class
                )
                is_pooled_negative[sample_indices(~labels & ~is_pooled_negative, count, rng)] = True
                indices = np.flatnonzero(is_pooled_negative)
                if len(indices) > samples_per_class:
                    scores = map_patches(lambda batch: self._score_patches(trees, batch), patches, indices)
                    hardest_first = indices[np.argsort(-scores, kind="stable")]
                    is_pooled_negative[hardest_first[samples_per_class:]] = False
                return map_patches(self._build_feature_rows, patches, np.flatnonzero(is_pooled_negative))

            config = self._build_tree_config(context, feature_count)
            tree_counts = sorted({context.scale_by_effort(count, 8) for count in BOOTSTRAP_TREE_COUNTS})
            self._trees = train_forest(
                context, "trees", config, tree_counts, LEARNING_RATE, sample_positives, mine_negatives, miss_rate=0
            )

    def decision_function(self, patches: np.ndarray) -> np.ndarray:
        return self._score_patches(self._trees, patches)

    def _score_patches(self, trees: ForestArrays, patches: np.ndarray) -> np.ndarray:
        return score_without_rejection(trees, self._build_feature_rows(patches))

    def _calibrate_quantization(self, patches: np.ndarray, rng: np.random.Generator) -> int:
        """Estimate the range of each feature, unless they are uint8, and return the number of features."""
        indices = sample_indices(np.ones(len(patches), bool), CALIBRATION_SAMPLE_COUNT, rng)
        features = map_patches(self._extract_validated_features, patches, indices)
        if features.dtype != np.uint8:
            self._feature_range = np.quantile(features, CALIBRATION_QUANTILES, axis=0).astype(np.float32)
        return features.shape[1]

    def _build_tree_config(self, context: TrainingContext, feature_count: int) -> TreeConfig:
        plane_size, plane_count = (PATCH_SIZE, 1) if self._compare_pixel_pairs else (1, feature_count)
        return TreeConfig(
            column_count=plane_size,
            row_count=plane_size,
            plane_families=(0,) * plane_count,
            depth=TREE_DEPTH,
            oblivious=False,
            candidate_count=max(context.scale_by_effort(1500), 300),
            sample_count=context.scale_by_effort(4096, 512),
        )

    def _extract_validated_features(self, patches: np.ndarray) -> np.ndarray:
        features = np.asarray(self._extract_features(patches))
        if features.ndim != 2 or len(features) != len(patches) or not 0 < features.shape[1] <= MAX_FEATURE_COUNT:
            raise ValueError(
                f"features must have the shape ({len(patches)}, 1 to {MAX_FEATURE_COUNT}), got {features.shape}"
            )
        if features.dtype != np.uint8:
            features = features.astype(np.float32)
            if not np.isfinite(features).all():
                raise ValueError("a feature is not finite")
        return features

    def _build_feature_rows(self, patches: np.ndarray) -> np.ndarray:
        features = self._extract_validated_features(patches)
        if self._feature_range is not None:
            minima, maxima = self._feature_range
            scales = MAX_QUANTIZED_VALUE / np.where(maxima > minima, maxima - minima, 1)
            features = ((features - minima) * scales).clip(0, MAX_QUANTIZED_VALUE)
        feature_count = features.shape[1]
        rows = np.zeros((len(features), (feature_count // ROW_ALIGNMENT + 1) * ROW_ALIGNMENT), np.uint8)
        rows[:, :feature_count] = features
        return rows
