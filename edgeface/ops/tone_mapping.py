"""Tone mapping of HDR images (ITU-R BT.2100 PQ and HLG) to sRGB."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

TRANSFER_PQ = 16
TRANSFER_HLG = 18
PRIMARIES_BT2020 = 9
PRIMARIES_DISPLAY_P3 = 12

REFERENCE_WHITE_NITS = 203
"""Luminance of diffuse white in HDR content (ITU-R BT.2408)."""
HLG_PEAK_NITS = 1000
HLG_SYSTEM_GAMMA = 1.2
KNEE = 0.6
"""Linear light up to this fraction of the reference white is unchanged. Brighter light is compressed into the rest."""
STRIP_PIXELS = 1 << 18
"""Number of pixels that are converted to float at a time."""

_BT2020_LUMINANCE_WEIGHTS = np.array([0.2627, 0.6780, 0.0593], np.float32)
_TO_BT709_MATRICES = {
    PRIMARIES_BT2020: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    PRIMARIES_DISPLAY_P3: [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]],
}


class ColorTags(NamedTuple):
    """The color space of an image, as ITU-T H.273 code points (CICP)."""

    primaries: int
    transfer: int

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (TRANSFER_PQ, TRANSFER_HLG)


def tone_map_to_srgb(pixels: np.ndarray, color_tags: ColorTags) -> np.ndarray:
    """Convert an HDR image to 8-bit sRGB.

    Args:
        pixels: (H, W) gray, (H, W, 3) RGB or (H, W, 4) RGBA signal values, over the full range of uint8 or uint16.
        color_tags: The color space of `pixels`. `is_hdr` must be true.

    Returns:
        uint8 pixels of the same shape. Alpha is unchanged.
    """
    if pixels.ndim == 2:
        return tone_map_to_srgb(np.broadcast_to(pixels[..., None], (*pixels.shape, 3)), color_tags)[..., 1]
    max_code = np.iinfo(pixels.dtype).max
    signal = np.linspace(0, 1, max_code + 1)
    linear_table = (_decode_pq(signal) if color_tags.transfer == TRANSFER_PQ else _decode_hlg(signal)).astype(
        np.float32
    )
    to_bt709 = np.array(_TO_BT709_MATRICES.get(color_tags.primaries, np.eye(3)), np.float32)

    result = np.empty(pixels.shape, np.uint8)
    result[..., 3:] = pixels[..., 3:] // (max_code // 255)
    strip_height = max(STRIP_PIXELS // pixels.shape[1], 1)
    for top in range(0, len(pixels), strip_height):
        rows = slice(top, top + strip_height)
        nits = linear_table[pixels[rows, :, :3]]
        if color_tags.transfer == TRANSFER_HLG:
            nits = _apply_hlg_ootf(nits)
        linear = (nits @ to_bt709.T).clip(0) / REFERENCE_WHITE_NITS
        result[rows, :, :3] = np.rint(255 * _encode_srgb(_compress_highlights(linear)))
    return result


def _decode_pq(signal: np.ndarray) -> np.ndarray:
    """Map a PQ signal in 0..1 to display light in nits. The constants have the names of BT.2100."""
    m1, m2 = 2610 / 16384, 2523 / 32
    c1, c2, c3 = 3424 / 4096, 2413 / 128, 2392 / 128
    power = signal ** (1 / m2)
    return 10000 * (np.maximum(power - c1, 0) / (c2 - c3 * power)) ** (1 / m1)


def _decode_hlg(signal: np.ndarray) -> np.ndarray:
    """Map an HLG signal in 0..1 to scene light in 0..1. The constants have the names of BT.2100."""
    a, b, c = 0.17883277, 0.28466892, 0.55991073
    return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12)


def _apply_hlg_ootf(scene_light: np.ndarray) -> np.ndarray:
    """Map (..., 3) scene light to display light in nits (the opto-optical transfer function)."""
    luminance = scene_light @ _BT2020_LUMINANCE_WEIGHTS
    return HLG_PEAK_NITS * scene_light * luminance[..., None] ** (HLG_SYSTEM_GAMMA - 1)


def _compress_highlights(linear: np.ndarray) -> np.ndarray:
    """Map (..., 3) linear light into 0..1. All channels of a pixel get the same gain, which preserves its hue."""
    peak = np.maximum(linear.max(axis=-1, keepdims=True), KNEE)
    excess, headroom = peak - KNEE, 1 - KNEE
    compressed_peak = KNEE + headroom * excess / (excess + headroom)
    return linear * (compressed_peak / peak)


def _encode_srgb(linear: np.ndarray) -> np.ndarray:
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
