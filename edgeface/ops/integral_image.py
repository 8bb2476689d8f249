"""Integral image (summed-area table)."""

from __future__ import annotations

import numpy as np

from edgeface import _core


def integral_image(values: np.ndarray) -> np.ndarray:
    """Compute the integral image `sums`, in which `sums[y, x] == values[:y, :x].sum()`.

    The sum inside an xyxy box is `sums[y2, x2] - sums[y1, x2] - sums[y2, x1] + sums[y1, x1]`.

    Args:
        values: (H, W) array.

    Returns:
        (H + 1, W + 1) array, int64 for uint8 input and float64 otherwise.
    """
    values = np.asarray(values)
    return _core.compute_integral_uint8(values) if values.dtype == np.uint8 else _core.compute_integral_float64(values)
