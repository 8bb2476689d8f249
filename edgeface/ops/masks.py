"""Anonymization masks, which replace a region of an image with a few block averages or with black."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from edgeface.ops.boxes import scale_boxes
from edgeface.ops.cropping import add_margin, compute_box_slices
from edgeface.utils.validation import check_choice

MASK_STYLES = ("blur", "mosaic", "solid")
BLOCK_COUNT = 4
"""Blocks per side of a mask. Averaging into so few discards the detail, whereas a Gaussian blur can be deconvolved."""
FEATHER_RADIUS = 1.09
"""Radius at which the `blur` style has faded out, relative to the ellipse through the corners of the box."""
MAX_MASK_SCALE = math.sqrt(2) * FEATHER_RADIUS
"""The width and height of the largest style's mask, relative to its box and margin."""


def apply_masks(
    pixels: np.ndarray, boxes: np.ndarray, margin: float, style: str, fill_color: Sequence[int] | None = None
) -> None:
    """Mask each box in place, in every channel. Every pixel that a box and its margin overlap is replaced.

    Args:
        pixels: (H, W, C) image of any integer type.
        boxes: (N, 4) xyxy boxes in pixels. Where masks overlap, the earlier box is on top.
        margin: Fraction of a box's width and height that is added on each side.
        style: "blur" interpolates 4x4 block averages over a feathered ellipse through the corners of the box,
            "mosaic" fills the box with 4x4 flat blocks, and "solid" fills it with `fill_color`.
        fill_color: One value per channel. The default is opaque 8-bit black.

    Raises:
        ValueError: If a box lies entirely outside the image.
    """
    check_choice("style", style, MASK_STYLES)
    boxes = add_margin(boxes[::-1], margin)
    regions = compute_box_slices(pixels, boxes)
    if style == "blur":
        _blur_ellipses(pixels, boxes + np.array([-1, -1, 1, 1]))  # includes the partly overlapped pixels
    elif style == "mosaic":
        for region in regions:
            pixels[region] = _resample_through_blocks(pixels[region], interpolate=False).round()
    else:
        for region in regions:
            pixels[region] = _get_opaque_black(pixels.shape[2]) if fill_color is None else fill_color


def _get_opaque_black(channel_count: int) -> list[int]:
    has_alpha = channel_count in (2, 4)
    return [0] * (channel_count - 1) + [255 if has_alpha else 0]


def _blur_ellipses(pixels: np.ndarray, boxes: np.ndarray) -> None:
    regions = compute_box_slices(pixels, scale_boxes(boxes, MAX_MASK_SCALE))
    for (rows, columns), (left, top, right, bottom) in zip(regions, boxes.tolist()):
        x, y = _compute_ellipse_coordinates(columns, left, right), _compute_ellipse_coordinates(rows, top, bottom)
        radius = np.sqrt(x**2 + y[:, None] ** 2)
        source_weight = ((radius - 1) / (FEATHER_RADIUS - 1)).clip(0, 1)[..., None]
        source = pixels[rows, columns]
        blurred = _resample_through_blocks(source, interpolate=True)
        blurred += source_weight * (source - blurred)
        source[:] = np.rint(blurred, out=blurred)


def _compute_ellipse_coordinates(span: slice, start: float, end: float) -> np.ndarray:
    """Return the pixel centers of `span` in semi-axes of the ellipse that circumscribes a box from `start` to `end`."""
    center, semi_axis = (start + end) / 2, (end - start) / math.sqrt(2)
    return (np.arange(span.start, span.stop, dtype=np.float32) + (0.5 - center)) / semi_axis


def _resample_through_blocks(pixels: np.ndarray, interpolate: bool) -> np.ndarray:
    """Average (H, W, C) pixels into blocks, and return those upsampled to (H, W, C) float32."""
    average_rows, expand_rows = _build_resampling_matrices(pixels.shape[0], interpolate)
    average_columns, expand_columns = _build_resampling_matrices(pixels.shape[1], interpolate)
    channels = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
    blocks = average_rows @ channels @ average_columns.T
    return (expand_rows @ blocks @ expand_columns.T).transpose(1, 2, 0)


@functools.lru_cache(512)
def _build_resampling_matrices(length: int, interpolate: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the (blocks, length) averaging matrix and the (length, blocks) upsampling matrix of one axis."""
    block_count = min(BLOCK_COUNT, length)
    positions = (np.arange(length) + 0.5) * block_count / length
    identity = np.eye(block_count, dtype=np.float32)
    membership = identity[positions.astype(int)]
    averaging = membership.T / membership.sum(0)[:, None]
    if not interpolate:
        return averaging, membership
    block_centers = np.arange(block_count) + 0.5
    linear_weights = [np.interp(positions, block_centers, block) for block in identity]
    return averaging, np.column_stack(linear_weights).astype(np.float32)
