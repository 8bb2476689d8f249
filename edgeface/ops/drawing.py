"""Drawing of boxes, labels, keypoints and score maps on image arrays."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw

GREEN = (0, 255, 0)
BOX_HEIGHT_PER_LINE_WIDTH = 60
LABEL_HEIGHT = 12
"""In pixels, for Pillow's default font."""
MIN_BRIGHTNESS = 0.1
"""Factor by which `dim_by_score_map` scales the pixels whose score is 0."""


def render_annotations(
    width: int, height: int, annotations: Iterable[tuple[np.ndarray, str, np.ndarray | None]]
) -> Image.Image:
    """Return a stencil (an opacity image of mode "L") for `paint_stencil`.

    Args:
        width: Of the stencil, in pixels.
        height: Of the stencil, in pixels.
        annotations: For each face, its (4,) xyxy box, its label, and its (K, 2) x, y keypoints or None.
    """
    stencil = Image.new("L", (width, height))
    canvas = ImageDraw.Draw(stencil)
    for box, label, keypoints in annotations:
        left, top, right, bottom = box.tolist()
        line_width = max(1, round((bottom - top) / BOX_HEIGHT_PER_LINE_WIDTH))
        # Chroma subsampling gives 2x2 pixels one color, which desaturates a line that straddles two such blocks.
        aligned_box = int(left) & ~1, int(top) & ~1, int(right) | 1, int(bottom) | 1
        canvas.rectangle(aligned_box, outline=255, width=line_width)
        canvas.text((left, max(top - LABEL_HEIGHT, 0)), label, 255)
        for x, y in [] if keypoints is None else keypoints.tolist():
            canvas.ellipse((x - line_width, y - line_width, x + line_width, y + line_width), 255)
    return stencil


def paint_stencil(pixels: np.ndarray, stencil: Image.Image, color: Iterable[float]) -> None:
    """Blend `color` into `pixels` in place.

    Args:
        pixels: (H, W, C) image of any integer type.
        stencil: Opacity image of mode "L". It is resized to (H, W).
        color: One value per channel.
    """
    stencil = stencil.resize((pixels.shape[1], pixels.shape[0]), Image.Resampling.BOX)
    if bounds := stencil.getbbox():
        left, top, right, bottom = bounds
        region, opacity = pixels[top:bottom, left:right], np.asarray(stencil.crop(bounds))
        painted = np.nonzero(opacity)
        weights = opacity[painted][:, None] / 255
        region[painted] = np.rint(region[painted] + (np.array(color, float) - region[painted]) * weights)


def dim_by_score_map(rgb: np.ndarray, score_map: np.ndarray) -> np.ndarray:
    """Return a copy of an (H, W, 3) uint8 image that is darker where the (H, W) `score_map` is low."""
    if np.shape(score_map) != rgb.shape[:2]:
        raise ValueError(
            f"the score map has shape {np.shape(score_map)}, but this frame's size is {rgb.shape[:2]}: "
            "pass the frame that it was computed from"
        )
    full_brightness_score = max(np.max(score_map) / 2, 1)
    brightness = np.interp(score_map, (0, full_brightness_score), (MIN_BRIGHTNESS, 1))
    return (rgb * brightness[..., None]).astype(np.uint8)
