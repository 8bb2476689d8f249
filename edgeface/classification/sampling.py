"""Sampling and batched processing of memory-mapped patches."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from edgeface.utils.parallel import map_in_batches

MAX_BATCH_SIZE = 256


def map_patches(function: Callable[[np.ndarray], np.ndarray], patches: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Compute `function(patches[indices])` with only one batch of patches in memory at a time."""

    def process_batch(batch_indices: np.ndarray) -> np.ndarray:
        return np.asarray(function(np.asarray(patches[batch_indices])))

    return map_in_batches(process_batch, indices, MAX_BATCH_SIZE, thread_count=1)


def sample_indices(mask: np.ndarray, max_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return up to `max_count` random indices of the true elements of `mask`, in ascending order."""
    return np.sort(rng.permutation(np.flatnonzero(mask))[:max_count])
