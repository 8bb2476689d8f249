"""EXIF orientations 1 to 8, applied to arrays. Orientation 1 is the identity."""

from __future__ import annotations

import numpy as np

INVERSE_ORIENTATION = {1: 1, 2: 2, 3: 3, 4: 4, 5: 5, 6: 8, 7: 7, 8: 6}
"""Maps each EXIF orientation to the one that reverses it."""
TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)
"""Orientations that swap the x and y axes."""
X_FLIPPING_ORIENTATIONS = (2, 3, 6, 7)
"""Orientations that reverse the x axis, after any transposition."""
Y_FLIPPING_ORIENTATIONS = (3, 4, 7, 8)
"""Orientations that reverse the y axis, after any transposition."""


def apply_exif_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return the upright view, not a copy, of (H, W, ...) pixels that are stored with an EXIF orientation."""
    if orientation in TRANSPOSING_ORIENTATIONS:
        pixels = pixels.swapaxes(0, 1)
    x_step = -1 if orientation in X_FLIPPING_ORIENTATIONS else 1
    y_step = -1 if orientation in Y_FLIPPING_ORIENTATIONS else 1
    return pixels[::y_step, ::x_step]
