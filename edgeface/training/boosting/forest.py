"""A soft cascade of deep trees, boosted with rounds of hard negative mining."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from edgeface import _core
from edgeface.training.boosting.booster import Booster, FeatureMatrix, TreeConfig
from edgeface.training.context import TrainingContext
from edgeface.utils.progress import create_progress_bar

LEAF_SCALE = 256
"""Leaf values are integer multiples of its reciprocal, so that model files compress well."""
THRESHOLD_QUANTILE = 0.004
"""The fraction of the retained held-out faces that score below each rejection threshold."""

type ForestArrays = dict[str, np.ndarray]
"""T trees under the keys of the model file: the (T, S, 4) splits as "tests", the (T, S + 1) "leaves", and the (T,)
rejection thresholds as "cuts"."""
type PositiveSampler = Callable[[bool, np.random.Generator], np.ndarray]
"""Returns (N, F) uint8 features of faces: held-out faces if its first argument is true, else training faces."""
type NegativeMiner = Callable[[ForestArrays, np.random.Generator], np.ndarray]
"""Returns (N, F) uint8 features of negatives that are hard for the given trees."""


def train_forest(
    context: TrainingContext,
    name: str,
    config: TreeConfig,
    round_tree_counts: list[int],
    learning_rate: float,
    sample_positives: PositiveSampler,
    mine_negatives: NegativeMiner,
    miss_rate: float,
    drop_missed_positives: bool = False,
) -> ForestArrays:
    """Train a soft cascade, resuming after the last completed round.

    Args:
        name: Names the checkpoint and seeds the sampling.
        round_tree_counts: The total number of trees after each round. Each round has new samples.
        miss_rate: The fraction of the held-out faces that the rejection thresholds may reject.
        drop_missed_positives: Whether to leave the lowest-scoring `miss_rate` of the faces out of training too.
    """
    leaf_count = 1 << config.depth
    forest = context.checkpoints.load(name) or {
        "tests": np.zeros((0, leaf_count - 1, 4), np.int16),
        "leaves": np.zeros((0, leaf_count), np.float16),
    }
    held_out_positives = FeatureMatrix(sample_positives(True, context.create_rng(name, "judge")), config)
    forest["cuts"] = _compute_rejection_thresholds(forest, held_out_positives, miss_rate)
    with create_progress_bar(None, name, round_tree_counts[-1], count_trees(forest)) as progress_bar:
        for tree_count in round_tree_counts:
            if tree_count <= count_trees(forest):
                continue
            rng = context.create_rng(name, tree_count)
            positives = sample_positives(False, rng)
            if drop_missed_positives and count_trees(forest):
                scores = score_without_rejection(forest, positives)
                positives = positives[scores >= np.quantile(scores, miss_rate)]
            features = np.concatenate([positives, mine_negatives(forest, rng)])
            booster = Booster(features, score_without_rejection(forest, features), len(positives), config, LEAF_SCALE)
            for _ in range(count_trees(forest), tree_count):
                splits, leaves = booster.add_tree(learning_rate, rng)
                for key, values in (("tests", splits), ("leaves", leaves / LEAF_SCALE)):
                    forest[key] = np.concatenate([forest[key], values[None].astype(forest[key].dtype)])
                progress_bar.update()
            forest["cuts"] = _compute_rejection_thresholds(forest, held_out_positives, miss_rate)
            context.checkpoints.save(name, forest)
    return forest


def count_trees(forest: ForestArrays) -> int:
    return len(forest["tests"])


def score_without_rejection(forest: ForestArrays, features: np.ndarray) -> np.ndarray:
    """Return the (N,) sums over all trees for (N, F) uint8 features, with no early exit."""
    thresholds = np.full(count_trees(forest), -1e8)
    return _core.Forest(forest["tests"], forest["leaves"], thresholds, features.shape[1]).compute_scores(features)


def _compute_rejection_thresholds(forest: ForestArrays, positives: FeatureMatrix, miss_rate: float) -> np.ndarray:
    """Direct backward pruning: discard the faces with the lowest final scores, and pass nearly all of the rest."""
    if not count_trees(forest):
        return np.zeros(0, np.float32)
    tree_scores = [
        leaves[positives.compute_leaf_indices(splits)] for splits, leaves in zip(forest["tests"], forest["leaves"])
    ]
    cumulative_scores = np.cumsum(tree_scores, 0, np.float32)
    is_retained = cumulative_scores[-1] >= np.quantile(cumulative_scores[-1], miss_rate)
    return (np.quantile(cumulative_scores[:, is_retained], THRESHOLD_QUANTILE, 1) - 0.01).astype(np.float32)
