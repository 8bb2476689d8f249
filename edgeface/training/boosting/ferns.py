"""A boosted classifier of ferns (oblivious trees)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from edgeface import _core
from edgeface.training.boosting.booster import Booster, TreeConfig

LEARNING_RATE = 0.6
FULL_RATE_FERN_COUNT = 40
"""Rounds up to this size have a learning rate of 1."""
REFIT_PASS_COUNT = 3
"""After each round, the leaves of its ferns are refitted this many times."""
REFIT_LEARNING_RATE = 0.7


class Ferns(NamedTuple):
    splits: np.ndarray = np.zeros((0, _core.FERN_DEPTH, 4), np.int32)
    leaves: np.ndarray = np.zeros((0, 1 << _core.FERN_DEPTH), np.int8)

    def build_scorer(self, start: int = 0, stop: int | None = None) -> _core.Ferns:
        """Return a native classifier of the ferns from index `start` to `stop`."""
        return _core.Ferns(self.splits[start:stop], self.leaves[start:stop])

    def compute_scores(self, features: np.ndarray) -> np.ndarray:
        """Return the (N,) sums of leaf values for (N, F) uint8 features."""
        return self.build_scorer().compute_scores(features)


def extend_ferns(
    ferns: Ferns,
    fern_count: int,
    *,
    positives: np.ndarray,
    negatives: np.ndarray,
    config: TreeConfig,
    rng: np.random.Generator,
    progress_bar: tqdm,
) -> Ferns:
    """Run one round of boosting on (N, F) uint8 features, until there are `fern_count` ferns."""
    features = np.concatenate([positives, negatives])
    scores = ferns.compute_scores(features) / _core.SCORE_UNIT
    booster = Booster(features, scores, len(positives), config, _core.SCORE_UNIT)
    learning_rate = 1.0 if fern_count <= FULL_RATE_FERN_COUNT else LEARNING_RATE
    new_ferns = []
    for _ in range(len(ferns.splits), fern_count):
        new_ferns.append(booster.add_tree(learning_rate, rng))
        progress_bar.update()
    splits, leaves = map(np.array, zip(*new_ferns))
    for _ in range(REFIT_PASS_COUNT):
        for index, fern_splits in enumerate(splits):
            leaves[index] += booster.refit_leaves(fern_splits, REFIT_LEARNING_RATE)
    leaves = leaves.clip(-127, 127).astype(np.int8)
    return Ferns(np.concatenate([ferns.splits, splits]), np.concatenate([ferns.leaves, leaves]))
