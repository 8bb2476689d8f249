"""Gentle AdaBoost of quadratic trees, oblivious or deep, on rows of uint8 features.

A split is a row of four integers a, b, low and span. It tests whether `features[a] - features[b]` lies in the range
from `low` to `low + span`, in uint8 arithmetic.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgeface import _core, _training
from edgeface.training.data.sampling import sample_stratified

MAX_RELATIVE_WEIGHT = 25.0
"""The maximum weight of a sample relative to its class's mean. It limits the influence of wrong labels."""
LEAF_REGULARIZATION = 12.0
"""The weight, in mean samples, with which each leaf is shrunk toward zero."""
REGRESSION_LEARNING_RATE = 0.6


@dataclass(frozen=True)
class TreeConfig:
    """The features lie on planes of equal size. A split compares two features of one family, or one with zero."""

    column_count: int
    row_count: int
    plane_families: tuple[int, ...]
    """The family of each plane."""
    depth: int
    oblivious: bool
    """Whether all nodes of a level share one split, as in a fern."""
    candidate_count: int
    """The number of splits that are evaluated for each node."""
    sample_count: int
    """The number of samples of each class on which the candidates are evaluated."""


class FeatureMatrix:
    """(N, F) uint8 features on which trees are grown and evaluated."""

    def __init__(self, features: np.ndarray, config: TreeConfig) -> None:
        self._features, self._config = features, config
        self._columns = _training.transpose_features(features) if config.oblivious else None

    def grow_tree(
        self, positive_indices: np.ndarray, negative_indices: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the (S, 4) splits of a tree that separates two equally large sets of rows."""
        config = self._config
        return _training.grow_tree(
            self._features,
            np.concatenate([positive_indices, negative_indices]),
            config.column_count,
            config.row_count,
            config.plane_families,
            config.depth,
            config.oblivious,
            config.candidate_count,
            int(rng.integers(2**63)),
        )

    def compute_leaf_indices(self, splits: np.ndarray) -> np.ndarray:
        """Return the (N,) indices of the leaves that the rows reach in the tree with these (S, 4) splits."""
        if self._columns is None:
            # The score of a tree whose leaf values are their own indices is the leaf index.
            tree = _core.Forest(splits, np.arange(len(splits) + 1), np.zeros(1), self._features.shape[1])
            return tree.compute_scores(self._features).astype(np.intp)
        leaf_indices = np.zeros(len(self._features), np.uint8)
        for first, second, low, span in splits:
            is_outside_range = self._columns[first] - self._columns[second] - np.uint8(low) > np.uint8(span)
            leaf_indices += leaf_indices + is_outside_range
        return leaf_indices.astype(np.intp)


class Booster:
    """Adds trees to a classifier.

    Args:
        features: (N, F) uint8 features, of which the first `positive_count` rows are positives.
        scores: (N,) scores of the classifier so far.
        leaf_scale: Leaf values are integers in units of `1 / leaf_scale`.
    """

    def __init__(
        self, features: np.ndarray, scores: np.ndarray, positive_count: int, config: TreeConfig, leaf_scale: float
    ) -> None:
        self._matrix, self._config = FeatureMatrix(features, config), config
        self._scores = scores.astype(np.float32)
        self._positive_count, self._leaf_scale = positive_count, leaf_scale

    def add_tree(self, learning_rate: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Grow a tree. Return its (S, 4) splits and its (2 ** depth,) leaf values."""
        class_weights = self._compute_class_weights()
        positives, negatives = (sample_stratified(weights, self._config.sample_count, rng) for weights in class_weights)
        splits = self._matrix.grow_tree(positives, negatives + self._positive_count, rng)
        return splits, self._fit_leaves(splits, class_weights, learning_rate)

    def refit_leaves(self, splits: np.ndarray, learning_rate: float) -> np.ndarray:
        """Return the correction to add to an earlier tree's leaf values, given the trees that were added after it."""
        return self._fit_leaves(splits, self._compute_class_weights(), learning_rate)

    def _compute_class_weights(self) -> list[np.ndarray]:
        """Return the weights of the positives and of the negatives. The two classes have equal total weight."""
        class_weights = []
        for margins in (self._scores[: self._positive_count], -self._scores[self._positive_count :]):
            weights = np.exp(np.minimum(margins.mean() - margins, 30))
            for _ in range(2):
                np.minimum(weights, MAX_RELATIVE_WEIGHT * weights.mean(), out=weights)
            class_weights.append(weights * np.float32(len(self._scores) / 2 / weights.sum()))
        return class_weights

    def _fit_leaves(self, splits: np.ndarray, class_weights: list[np.ndarray], learning_rate: float) -> np.ndarray:
        leaf_indices, leaf_count = self._matrix.compute_leaf_indices(splits), 1 << self._config.depth
        positive_sums = np.bincount(leaf_indices[: self._positive_count], class_weights[0], leaf_count)
        negative_sums = np.bincount(leaf_indices[self._positive_count :], class_weights[1], leaf_count)
        total_weights = positive_sums + negative_sums + LEAF_REGULARIZATION
        leaves = np.rint(learning_rate * (positive_sums - negative_sums) / total_weights * self._leaf_scale)
        self._scores += (leaves / self._leaf_scale).astype(np.float32)[leaf_indices]
        return leaves


def fit_regression_fern(
    matrix: FeatureMatrix, residuals: np.ndarray, sample_count: int, leaf_scale: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Fit an oblivious tree to (N,) `residuals`, and subtract its predictions from them in place.

    Returns:
        The (depth, 4) splits, and the leaf values in units of `1 / leaf_scale`, within the range of int8.
    """
    positive_indices = sample_stratified(residuals.clip(0), sample_count, rng)
    negative_indices = sample_stratified((-residuals).clip(0), sample_count, rng)
    splits = matrix.grow_tree(positive_indices, negative_indices, rng)
    leaf_indices, leaf_count = matrix.compute_leaf_indices(splits), 1 << len(splits)
    residual_sums = np.bincount(leaf_indices, residuals, leaf_count)
    row_counts = np.bincount(leaf_indices, None, leaf_count) + LEAF_REGULARIZATION
    leaves = np.rint(REGRESSION_LEARNING_RATE * leaf_scale * residual_sums / row_counts).clip(-127, 127)
    residuals -= (leaves / leaf_scale)[leaf_indices]
    return splits, leaves
