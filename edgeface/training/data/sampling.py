"""Weighted sampling of training examples."""

from __future__ import annotations

import numpy as np


def sample_stratified(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample indices in proportion to `weights`, one from each of `count` equal strata of the cumulative weight.

    The number of times that an index is sampled varies less than with independent sampling.

    Args:
        weights: (N,) non-negative weights, which need not sum to 1.

    Returns:
        (count,) ascending indices into `weights`.
    """
    cumulative_weights = np.cumsum(weights, dtype=np.float64)
    stratum_weight = cumulative_weights[-1] / count
    positions = (np.arange(count) + rng.random(count)) * stratum_weight
    return np.searchsorted(cumulative_weights, positions, "right").clip(0, len(weights) - 1)


def select_highest(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` highest of (N,) `scores`, highest first. Ties keep their order."""
    return np.argsort(-scores, kind="stable")[:count]
