"""The compiled routines that only training uses."""

from collections.abc import Sequence

from numpy import ndarray

def compute_hog_features(windows: ndarray) -> ndarray:
    """Return the (N, HOG_FEATURES) float32 descriptors of (N, (2 * HOG_SPAN)**2 * 8) uint8 `windows`."""

def render_samples(
    pixels: ndarray,
    images: ndarray,
    poses: ndarray,
    occluders: ndarray,
    cols: int,
    rows: int,
    input_format: str,
    probability_scale: float,
    seed: int,
) -> ndarray:
    """Return (N, sample size) uint8 augmented samples of `cols` x `rows` cells.

    Args:
        pixels: A flat buffer of packed RGB bytes.
        images: (N, 4) int64 rows of byte offset, width, height and row stride.
        poses: (N, 5) rows of center x, center y, source pixels per output pixel, angle in radians and x scale.
        occluders: (N, 9) rows of two half-planes (a, b, c), center x, center y and radius; zeros for none.
        input_format: "cells", "evened" (cells with normalized contrast) or "npd".
        probability_scale: Multiplies the probability of each photometric distortion.
    """

def grow_tree(
    rows: ndarray,
    row_indices: ndarray,
    plane_cols: int,
    plane_rows: int,
    families: Sequence[int],
    depth: int,
    oblivious: bool,
    candidate_count: int,
    seed: int,
) -> ndarray:
    """Return the (S, 4) int32 splits that separate the first half of `row_indices` from the second half.

    `rows` is (N, F) uint8. S is `depth` for an oblivious tree, and otherwise 2**depth - 1.
    """

def transpose_features(rows: ndarray) -> ndarray:
    """Return the (F, N) transpose of (N, F) uint8 `rows`. F must be a multiple of 16."""
