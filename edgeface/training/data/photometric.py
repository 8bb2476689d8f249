"""Photometric preprocessing and augmentation of whole images."""

from __future__ import annotations

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from edgeface import _core
from edgeface.io.frames import load_rgb


def stretch_contrast(rgb: np.ndarray) -> np.ndarray:
    """Apply the per-channel contrast stretch of detection to an (H, W, 3) uint8 image."""
    levels = _core.ContrastStretch(rgb)
    if not levels.is_needed:
        return rgb
    return np.asarray(Image.fromarray(rgb).point(levels.get_lookup_table().ravel().tolist()))


def augment_lighting(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Randomly convert an (H, W, 3) uint8 image to gray, darken it, tint it or replace it with blurred noise.

    Negatives are mined from such images. Otherwise a model would learn that these effects indicate a face.
    """
    random_value = rng.random()
    if random_value < 0.1:
        return rgb[..., 1:2].repeat(3, 2)
    if random_value < 0.14:
        noise = rng.standard_normal(rgb.shape, np.float32) * rng.uniform(0, 4)
        gain = np.float32(rng.uniform(0.1, 0.4))
        return (rgb * gain + noise).clip(0, 255).astype(np.uint8)
    if random_value < 0.16:
        channel_gains = rng.uniform(0.25, 1, 3).astype(np.float32)
        return (rgb * channel_gains).astype(np.uint8)
    if random_value < 0.2:
        blur_sigma, pixel_std, is_gray = 2 ** rng.uniform(1, 3.4), rng.uniform(20, 75), rng.random() < 0.65
        return generate_blurred_noise(rgb.shape[:2], blur_sigma, pixel_std, is_gray, rng)
    return rgb


def generate_blurred_noise(
    shape: tuple[int, ...], blur_sigma: float, pixel_std: float, is_gray: bool, rng: np.random.Generator
) -> np.ndarray:
    """Generate an (H, W, 3) uint8 image of blurred Gaussian noise, on which ferns give many false positives.

    Args:
        shape: The height and width.
        blur_sigma: The standard deviation of the blur, in pixels.
        pixel_std: The standard deviation of the result's values, before they are clipped.
    """
    noise = rng.standard_normal((*shape, 1 if is_gray else 3), np.float32)
    noise = gaussian_filter(noise, (blur_sigma, blur_sigma, 0))
    pixels = 128 + noise * (pixel_std / (noise.std() + 1e-9))
    return load_rgb(pixels.clip(0, 255).astype(np.uint8))
