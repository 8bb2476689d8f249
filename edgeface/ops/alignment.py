"""Face alignment: similarity-transformed crops for face recognition networks.

A point is represented as the complex number x + iy, so a similarity transform is `z -> scale_rotation * z + offset`.
"""

from __future__ import annotations

import math
import numbers
from typing import NamedTuple

import numpy as np
from PIL import Image

from edgeface.ops.pixel_formats import select_three_channels
from edgeface.utils.validation import check_choice, check_number

MAX_CROP_SIZE = 4096


class AlignmentTemplate(NamedTuple):
    default_size: int
    landmarks: tuple[complex, ...]
    """Target positions of the five landmarks, as fractions of the crop size."""


TEMPLATES = {
    # ArcFace's reference landmarks, made left-right symmetric.
    "arcface": AlignmentTemplate(112, (0.342 + 0.461j, 0.658 + 0.461j, 0.5 + 0.641j, 0.37 + 0.824j, 0.63 + 0.824j)),
    # The mean position of edgeface's landmarks in the output of dlib's `get_face_chip`.
    "dlib": AlignmentTemplate(150, (0.316 + 0.299j, 0.67 + 0.299j, 0.493 + 0.518j, 0.339 + 0.679j, 0.647 + 0.679j)),
}


def align_faces(pixels: np.ndarray, landmarks: np.ndarray, size: int | None, template: str) -> np.ndarray:
    """Crop each face with the least-squares similarity transform between its landmarks and a template.

    Args:
        pixels: (H, W, 1 to 4) uint8 frame.
        landmarks: (N, 5, 2) x, y coordinates in pixels.
        size: Width and height of a crop in pixels, or None for the template's default.
        template: A key of `TEMPLATES`.

    Returns:
        (N, size, size, 3) uint8 crops in the frame's channel order. Pixels outside the frame are black.
    """
    check_choice("template", template, TEMPLATES)
    size = TEMPLATES[template].default_size if size is None else size
    check_number("size", size, 1, MAX_CROP_SIZE, numbers.Integral)
    crop_points = compute_template_landmarks(template, size)
    centered_points = crop_points - crop_points.mean()
    crops = np.zeros((len(landmarks), size, size, 3), np.uint8)
    for crop, frame_points in zip(crops, landmarks @ (1, 1j)):
        scale_rotation = np.vdot(centered_points, frame_points) / np.vdot(centered_points, centered_points)
        offset = frame_points.mean() - scale_rotation * crop_points.mean()
        crop[:] = _warp_similarity(pixels, scale_rotation, offset, size)
    return crops


def compute_template_landmarks(template: str, size: int) -> np.ndarray:
    """Return the (5,) complex target landmarks, in pixels, of a `size` x `size` crop.

    The "arcface" template follows InsightFace's `estimate_norm`. If `size` is a multiple of 128 but not of 112, the
    112-pixel layout lies at the top center of a 128-pixel crop, which is then scaled.
    """
    landmarks = np.array(TEMPLATES[template].landmarks)
    if template == "arcface" and size % 128 == 0 and size % 112 != 0:
        return (landmarks * 112 + 8) * (size / 128)
    return landmarks * size


def _warp_similarity(pixels: np.ndarray, scale_rotation: complex, offset: complex, size: int) -> np.ndarray:
    """Sample a square crop, given the transform from crop to frame coordinates. Only the covered region is read."""
    corners = scale_rotation * size * np.array([0, 1, 1j, 1 + 1j]) + offset
    corners_xy = corners.view(float).reshape(4, 2)
    downscale_factor = max(round(abs(scale_rotation)), 1)  # Box-filtering a large face first prevents aliasing.
    padding = 2 * downscale_factor
    height, width = pixels.shape[:2]
    left, top = (corners_xy.min(axis=0) - padding).clip(0, (width - 1, height - 1)).astype(int).tolist()
    right, bottom = (max(math.ceil(edge) + padding, 1) for edge in corners_xy.max(axis=0))
    region = Image.fromarray(select_three_channels(pixels[top:bottom, left:right])).reduce(downscale_factor)

    scale_rotation /= downscale_factor
    offset = (offset - complex(left, top)) / downscale_factor
    x_coefficients = (scale_rotation.real, -scale_rotation.imag, offset.real)
    y_coefficients = (scale_rotation.imag, scale_rotation.real, offset.imag)
    matrix = (*x_coefficients, *y_coefficients)
    return np.asarray(region.transform((size, size), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR))
