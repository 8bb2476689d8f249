"""Conversion between channel counts and bit depths."""

from __future__ import annotations

import numpy as np

MAX_SENSOR_BIT_DEPTH = 12
"""A uint16 image that uses more bits than this is treated as full-range 16-bit data."""


def select_three_channels(pixels: np.ndarray) -> np.ndarray:
    """Convert (H, W, 1 to 4) pixels to (H, W, 3): drop alpha, repeat a gray channel, and keep the channel order."""
    return pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, axis=2)


def convert_uint16_to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Convert (H, W, 1 to 4) uint16 pixels to (H, W, 1 or 3) uint8, without alpha.

    Cameras store 10 or 12 bits in the low end of each sample, so the shift follows the bit depth that is in use.
    """
    color = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1]
    shift = _estimate_bit_depth(color) - 8
    return np.minimum(color >> shift, 255).astype(np.uint8)


def _estimate_bit_depth(color: np.ndarray) -> int:
    """Return 8 to 12 or 16, ignoring hot pixels and stuck rows and columns."""
    peak_bits = int(color.max(initial=0)).bit_length()
    # A bright area, unlike a sensor defect, covers two opposite corners of a 4x4 block.
    bottom_right = color[3::4, 3::4]
    top_left = color[::4, ::4][: bottom_right.shape[0], : bottom_right.shape[1]]
    area_bits = int(np.minimum(top_left, bottom_right).max(initial=0)).bit_length()
    peak_is_outlier = 0 < area_bits < peak_bits - 1 or area_bits == MAX_SENSOR_BIT_DEPTH
    used_bits = area_bits if peak_is_outlier else peak_bits
    return 16 if used_bits > MAX_SENSOR_BIT_DEPTH else max(used_bits, 8)
