"""Pixel-level overlap of ellipses and boxes, as the official FDDB tool measures it.

`edgeface.datasets.fddb` defines the ellipse format. A region is rasterized to one span of columns per image row.
"""

from __future__ import annotations

import numpy as np

from edgeface.ops.boxes import compute_box_centers

ELLIPSE_TO_BOX_RATIO = (1.21, 1.11)
"""The axes of a detection's ellipse relative to its box's height and width, from the DeepFace DPM paper."""


def convert_boxes_to_ellipses(boxes: np.ndarray) -> np.ndarray:
    """Convert (N, 4) xyxy boxes to (N, 5) ellipses with a vertical major axis."""
    heights_and_widths = boxes[:, [3, 2]] - boxes[:, [1, 0]]
    radii = heights_and_widths * ELLIPSE_TO_BOX_RATIO / 2
    return np.column_stack([radii, np.full(len(boxes), np.pi / 2), compute_box_centers(boxes)])


def compute_pixel_iou(ellipses: np.ndarray, regions: np.ndarray, image_shape: tuple[int, int]) -> np.ndarray:
    """Compute the IoU of every ellipse with every region, counting only pixels inside the image.

    Args:
        ellipses: (M, 5) ellipses.
        regions: (N, 4) xyxy boxes or (N, 5) ellipses.
        image_shape: Height and width.

    Returns:
        (M, N) IoU values.
    """
    rasterize = _rasterize_boxes if regions.shape[1] == 4 else _rasterize_ellipses
    region_starts, region_ends = rasterize(regions, image_shape)
    region_areas = (region_ends - region_starts).sum(axis=1)
    iou = np.zeros((len(ellipses), len(regions)))
    for index, (starts, ends) in enumerate(zip(*_rasterize_ellipses(ellipses, image_shape))):
        row_intersections = np.minimum(region_ends, ends) - np.maximum(region_starts, starts)
        intersection_areas = row_intersections.clip(0).sum(axis=1)
        union_areas = (ends - starts).sum() + region_areas - intersection_areas
        iou[index] = intersection_areas / np.maximum(union_areas, 1)
    return iou


def _rasterize_ellipses(ellipses: np.ndarray, image_shape: tuple[int, int]) -> np.ndarray:
    """Return (2, N, height) spans: the first column of each ellipse in each row, and one past its last column."""
    height, width = image_shape
    major, minor, angle, center_x, center_y = ellipses.T[..., None]
    # The official tool truncates the radii and draws the outline, which adds half a pixel.
    major, minor = np.trunc(major) + 0.5, np.trunc(minor) + 0.5
    row_offsets = np.arange(height) - np.rint(center_y)
    half_height_squared = (major * np.sin(angle)) ** 2 + (minor * np.cos(angle)) ** 2
    shear = row_offsets * (major * major - minor * minor) * np.sin(angle) * np.cos(angle) / half_height_squared
    chord_centers = np.rint(center_x) + shear
    half_chords = major * minor * np.sqrt((half_height_squared - row_offsets**2).clip(0)) / half_height_squared
    spans = np.stack([np.ceil(chord_centers - half_chords), np.floor(chord_centers + half_chords) + 1])
    is_row_inside = row_offsets**2 <= half_height_squared
    return (spans * is_row_inside).clip(0, width)


def _rasterize_boxes(boxes: np.ndarray, image_shape: tuple[int, int]) -> np.ndarray:
    """Return (2, N, height) spans. As in the official tool, a box includes its right and bottom edges."""
    height, width = image_shape
    left, top, right, bottom = np.rint(boxes).T[..., None]
    rows = np.arange(height)
    is_row_inside = (rows >= top) & (rows <= bottom)
    return (np.stack([left, right + 1]) * is_row_inside).clip(0, width)
