"""A frame together with the image pyramids that the stages share."""

from __future__ import annotations

import math

import numpy as np

from edgeface import _core
from edgeface.detectors.model_config import ModelConfig
from edgeface.detectors.settings import SearchSettings

HALF_RESOLUTION_MIN_FACE = 25
"""From this `min_face` up, the scan does not read the frame at full resolution, so that octave is not built."""
MAX_LAZY_CROP_COUNT = 16
"""For this many crops or fewer, downscaling only their regions is faster than building the pyramid."""


class FrameContext:
    """The (height, width, channels) uint8 `pixels` of a frame, and its pyramids once a stage has asked for them."""

    __slots__ = ("_contrast_stretch", "_first_octave", "_pyramids", "_threads", "pixels")

    def __init__(self, pixels: np.ndarray, settings: SearchSettings) -> None:
        self.pixels = pixels
        self._threads = settings.options.threads
        self._first_octave = int(settings.min_face >= HALF_RESOLUTION_MIN_FACE)
        self._contrast_stretch: _core.ContrastStretch | None = None
        self._pyramids: dict[_core.ContrastStretch | None, _core.Pyramid] = {}

    def get_pyramid(self, config: ModelConfig, crop_count: float = math.inf) -> _core.Pyramid:
        """Return the pyramid as the model of `config` expects it.

        If it is not built yet and `crop_count` is small, the result is a lazy pyramid, which gives the same pixels.
        """
        stretch = None
        if config.contrast_stretched:
            self._contrast_stretch = self._contrast_stretch or _core.ContrastStretch(self.pixels)
            stretch = self._contrast_stretch if self._contrast_stretch.is_needed else None
        if stretch not in self._pyramids:
            if crop_count <= MAX_LAZY_CROP_COUNT:
                return _core.Pyramid.create_lazy(self.pixels, stretch)
            self._pyramids[stretch] = _core.Pyramid(self.pixels, self._first_octave, self._threads, stretch)
        return self._pyramids[stretch]
