"""Cropping of boxes from image arrays."""

from __future__ import annotations

import numpy as np

from edgeface.ops.boxes import round_boxes_outward, scale_boxes
from edgeface.utils.validation import check_number


def add_margin(boxes: np.ndarray, margin: float) -> np.ndarray:
    """Return (N, 4) float64 xyxy boxes with the fraction `margin` of their width and height added on each side."""
    check_number("margin", margin, 0, 100)
    return scale_boxes(boxes.astype(float), 1 + 2 * margin)


def compute_box_slices(pixels: np.ndarray, boxes: np.ndarray) -> list[tuple[slice, slice]]:
    """Return the row and column slices of the pixels that each box overlaps.

    Args:
        pixels: (H, W, ...) image, to which the slices are clipped.
        boxes: (N, 4) xyxy boxes in pixels.

    Raises:
        ValueError: If a box lies entirely outside the image.
    """
    height, width = pixels.shape[:2]
    edges = round_boxes_outward(boxes).clip(0, (width, height, width, height)).astype(int)
    if (edges[:, 2:] <= edges[:, :2]).any():
        raise ValueError("a face lies outside this frame: pass the frame that the faces were detected in")
    return [(slice(top, bottom), slice(left, right)) for left, top, right, bottom in edges.tolist()]


def squeeze_gray_channel(pixels: np.ndarray) -> np.ndarray:
    """Return an (H, W, 1) image as (H, W), the grayscale layout of Pillow and OpenCV, and any other unchanged."""
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels


def crop_boxes(pixels: np.ndarray, boxes: np.ndarray, margin: float) -> list[np.ndarray]:
    """Return a copy of each box's pixels, clipped to the image. Grayscale crops have no channel axis.

    Args:
        pixels: (H, W, C) image.
        boxes: (N, 4) xyxy boxes in pixels.
        margin: Fraction of a box's width and height that is added on each side.
    """
    image = squeeze_gray_channel(pixels)
    return [image[region].copy() for region in compute_box_slices(pixels, add_margin(boxes, margin))]
