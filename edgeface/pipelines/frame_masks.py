"""The final masks of one frame: combines the detected boxes with a user's edits, and renders them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgeface.ops.boxes import compute_box_centers, is_center_in_regions, round_boxes_outward, scale_boxes
from edgeface.ops.cropping import add_margin
from edgeface.ops.masks import MASK_STYLES, MAX_MASK_SCALE, apply_masks
from edgeface.pipelines.edits import Edit
from edgeface.pipelines.frame_positions import FrameInfo
from edgeface.pipelines.gap_filling import MaskBoxes
from edgeface.pipelines.ignored_area import IgnoredArea
from edgeface.pipelines.panorama_seam import add_wrapped_boxes
from edgeface.utils.validation import check_choice, check_number

DEFAULT_MARGINS = {"blur": 0.0, "mosaic": 0.2, "solid": 0.2}
"""By style. The ellipse of `blur` is 1.41 times as wide and high as its box, so all styles reach equally far."""
MIN_FRAME_OVERLAP = 0.1
"""Pixels by which a box must reach into the frame to be masked."""
CORE_SCALE = 0.75
"""The central fraction of a box's width and height that holds the eyes, the nose and the mouth."""
MIN_OCCLUDER_CONFIDENCE = 0.5
"""From this confidence, the core of a masked face stays masked even where it overlaps an exempt face."""


@dataclass(frozen=True)
class MaskOptions:
    """The appearance of the masks.

    Attributes:
        style: "blur", "mosaic" or "solid".
        margin: Fraction of a box's width and height that is added on each side, or None for the style's default.
    """

    style: str = "blur"
    margin: float | None = None

    def __post_init__(self) -> None:
        check_choice("style", self.style, MASK_STYLES)
        if self.margin is not None:
            check_number("margin", self.margin, 0, 100)


class FrameMasks(NamedTuple):
    """What is masked in one frame. All boxes are xyxy, in pixels of that frame.

    Attributes:
        frame: The frame's position and size.
        detected: The M boxes that come from detections.
        is_exempt: (M,) booleans: which of those are left unmasked.
        exempt_regions: (K, 4) rectangles that are left untouched.
        ignored_area: Left untouched like those rectangles.
        added_boxes: (L, 4) boxes of "mask" edits, which take precedence over any exemption.
        wraps_around: Whether the frame is a panorama whose right edge continues at its left edge.
    """

    frame: FrameInfo
    detected: MaskBoxes
    is_exempt: np.ndarray
    exempt_regions: np.ndarray
    ignored_area: IgnoredArea
    added_boxes: np.ndarray
    wraps_around: bool

    @property
    def mask_count(self) -> int:
        return int((~self.is_exempt).sum()) + len(self.added_boxes)


def build_frame_masks(
    frame: FrameInfo, detected: MaskBoxes, edits: Iterable[Edit], ignored_area: IgnoredArea, wraps_around: bool
) -> FrameMasks:
    """Apply those `edits` that concern `frame` to the boxes that were detected or predicted in it."""
    detected = detected.select_rows(_is_in_frame(detected.boxes, frame))  # an extrapolated box may have left it
    edits = [edit for edit in edits if edit.applies_to(frame)]
    added_boxes, exempt_regions = (
        np.reshape([edit.xyxy for edit in edits if edit.action == action and edit.xyxy], (-1, 4))
        for action in ("mask", "exempt")
    )
    if wraps_around:
        exempt_regions = add_wrapped_boxes(exempt_regions, frame.width)
    is_exempt = np.isin(detected.track_ids, [edit.track_id for edit in edits if edit.track_id is not None])
    is_exempt |= is_center_in_regions(detected.boxes, exempt_regions)
    is_exempt |= ignored_area.contains_centers(detected.boxes, frame.size)
    added_boxes = added_boxes[_is_in_frame(added_boxes, frame)]
    return FrameMasks(frame, detected, is_exempt, exempt_regions, ignored_area, added_boxes, wraps_around)


def render_masks(
    pixels: np.ndarray, masks: FrameMasks, options: MaskOptions, fill_color: list[int] | None = None
) -> None:
    """Apply `masks` in place.

    Args:
        pixels: (H, W, C) pixels of the frame, or of one of its planes at any resolution.
        masks: The frame's masks.
        options: Their appearance.
        fill_color: As for `apply_masks`.
    """
    height, width = pixels.shape[:2]
    scale = np.array([width / masks.frame.width, height / masks.frame.height] * 2)
    margin = DEFAULT_MARGINS[options.style] if options.margin is None else options.margin

    def mask_boxes(boxes: np.ndarray, margin: float) -> None:
        apply = _apply_wrapping_masks if masks.wraps_around else apply_masks
        apply(pixels, boxes * scale, margin, options.style, fill_color)

    masked_boxes = masks.detected.boxes[~masks.is_exempt]
    if len(masked_boxes) and (masks.is_exempt.any() or len(masks.exempt_regions) or masks.ignored_area):
        source = pixels.copy()
        mask_boxes(masked_boxes, margin)
        np.copyto(pixels, source, where=_compute_exempt_pixels(masks, scale, (width, height))[..., None])
    else:
        mask_boxes(masked_boxes, margin)
    mask_boxes(masks.added_boxes, 0)


def _is_in_frame(boxes: np.ndarray, frame: FrameInfo) -> np.ndarray:
    max_corner = np.subtract(frame.size, MIN_FRAME_OVERLAP)
    return ((boxes[:, 2:] > MIN_FRAME_OVERLAP) & (boxes[:, :2] < max_corner)).all(1)


def _compute_exempt_pixels(masks: FrameMasks, scale: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the (H, W) booleans of the pixels that keep their source values."""
    boxes, is_masked = masks.detected.boxes, ~masks.is_exempt
    is_confident = masks.detected.confidences >= MIN_OCCLUDER_CONFIDENCE
    cores = scale_boxes(boxes, CORE_SCALE)
    # Later layers take precedence. An exempt false positive or extrapolation must not uncover another face.
    layers = [
        (masks.exempt_regions, True),
        (boxes[masks.is_exempt & ~is_confident & (masks.detected.confidences > 0)], True),
        (cores[is_masked & ~is_confident], False),
        (boxes[masks.is_exempt & is_confident], True),
        (cores[is_masked & is_confident], False),
    ]
    is_exempt = masks.ignored_area.rasterize(masks.frame.size, size).copy()
    for layer_boxes, value in layers:
        if masks.wraps_around:
            layer_boxes = add_wrapped_boxes(layer_boxes, masks.frame.width)
        for left, top, right, bottom in round_boxes_outward(layer_boxes * scale).clip(0).astype(int).tolist():
            is_exempt[top:bottom, left:right] = value
    return is_exempt


def _apply_wrapping_masks(
    pixels: np.ndarray, boxes: np.ndarray, margin: float, style: str, fill_color: list[int] | None
) -> None:
    """Like `apply_masks`, but a mask that reaches one vertical edge of the panorama continues at the other."""
    width = pixels.shape[1]
    extents = scale_boxes(add_margin(boxes, margin), MAX_MASK_SCALE)
    reaches_seam = (extents[:, 0] < 0) | (extents[:, 2] > width)
    reaches_seam &= extents[:, 2] - extents[:, 0] < width / 2
    apply_masks(pixels, boxes[~reaches_seam], margin, style, fill_color)
    if reaches_seam.any():
        shift, seam_boxes = width // 2, boxes[reaches_seam]
        offsets = np.where(compute_box_centers(seam_boxes)[:, 0] > width / 2, shift - width, shift)
        rolled = np.roll(pixels, shift, 1)
        apply_masks(rolled, seam_boxes + offsets[:, None] * (1, 0, 1, 0), margin, style, fill_color)
        pixels[:] = np.roll(rolled, -shift, 1)
