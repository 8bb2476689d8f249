"""Checking that an image shows the frame in which faces were detected, and finding its orientation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edgeface import _core
from edgeface.io.frames import Frame, load_frame
from edgeface.ops.orientation import INVERSE_ORIENTATION, apply_exif_orientation

ASPECT_RATIO_TOLERANCE = 0.015
"""Maximum relative difference of two aspect ratios. Cameras round a stream's size by a few pixels."""
MIN_THUMBNAIL_CORRELATION = 0.8


class FrameSignature(NamedTuple):
    """The size, thumbnail and orientation of a frame."""

    width: int
    height: int
    thumbnail: np.ndarray | None = None
    """(80,) vector whose dot product with another thumbnail is their correlation. None matches any frame."""
    alternate_orientation: int = 1
    """The frame's `LoadedFrame.alternate_orientation`."""

    @classmethod
    def from_pixels(cls, pixels: np.ndarray, alternate_orientation: int = 1) -> FrameSignature:
        """Compute the signature of an (H, W, 1 to 4) uint8 frame."""
        return cls(pixels.shape[1], pixels.shape[0], _core.compute_thumbnail(pixels), alternate_orientation)

    def match_frame(self, frame: Frame, strict: bool) -> np.ndarray:
        """Load `frame` and orient it like the frame of this signature.

        Args:
            frame: The same view at any resolution, upright or in its stored orientation.
            strict: If no orientation matches, raise `ValueError` instead of returning the pixels as loaded.

        Returns:
            (H, W, 1 to 4) uint8 pixels at the resolution of `frame`.
        """
        pixels, alternate_orientation = load_frame(frame)
        orientations = dict.fromkeys((1, alternate_orientation, INVERSE_ORIENTATION[self.alternate_orientation]))
        if len(orientations) == 1 and self._has_same_size(pixels):
            return pixels
        views = (apply_exif_orientation(pixels, orientation) for orientation in orientations)
        candidates = [view for view in views if self._has_same_aspect_ratio(view)]
        if len(candidates) == 1 and self._has_same_size(candidates[0]):
            return candidates[0]
        best_view = max(candidates, key=self._compute_correlation, default=None)
        if best_view is not None and self._compute_correlation(best_view) >= MIN_THUMBNAIL_CORRELATION:
            return best_view
        if not strict:
            return pixels
        mismatch = "has different content" if candidates else "has a different aspect ratio"
        raise ValueError(
            f"these faces were detected in a {self.width}x{self.height} frame, but this {pixels.shape[1]}x"
            f"{pixels.shape[0]} frame {mismatch}: pass the original frame or, if this one is the same view "
            "stretched, use faces.scaled(width, height)"
        )

    def _has_same_size(self, pixels: np.ndarray) -> bool:
        return pixels.shape[:2] == (self.height, self.width)

    def _has_same_aspect_ratio(self, pixels: np.ndarray) -> bool:
        height, width = pixels.shape[:2]
        cross_difference = abs(width * self.height - height * self.width)
        return pixels.size > 0 and cross_difference <= ASPECT_RATIO_TOLERANCE * width * self.height

    def _compute_correlation(self, pixels: np.ndarray) -> float:
        if self.thumbnail is None:
            return 1.0
        thumbnail = _core.compute_thumbnail(pixels)
        are_both_uniform = not thumbnail.any() and not self.thumbnail.any()
        return 1.0 if are_both_uniform else float(thumbnail @ self.thumbnail)
