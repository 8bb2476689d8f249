"""The `ignore` option during anonymization. Its area is searched too, so that masks can spare the faces in it."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from edgeface.detectors.zones import AllowedArea, parse_zones
from edgeface.ops.boxes import compute_box_centers


class IgnoredArea:
    """The area of `shapes`, which is a value of the `ignore` option of `Detector`. It is false if it is empty."""

    def __init__(self, shapes: Any = None) -> None:
        self._shapes = parse_zones("ignore", shapes) or ()

    def __bool__(self) -> bool:
        return bool(self._shapes)

    def contains_centers(self, boxes: np.ndarray, frame_size: tuple[int, int]) -> np.ndarray:
        """Return (N,) booleans: which (N, 4) xyxy boxes are centered in the area, in a frame of this size."""
        if not self:
            return np.zeros(len(boxes), bool)
        columns, rows = compute_box_centers(boxes).astype(int).clip(0, np.subtract(frame_size, 1)).T
        return self.rasterize(frame_size, frame_size)[rows, columns]

    def rasterize(self, frame_size: tuple[int, int], raster_size: tuple[int, int]) -> np.ndarray:
        """Return the area in a frame as read-only (H, W) booleans of `raster_size`. Both sizes are width and height."""
        return _rasterize_shapes(self._shapes, frame_size, raster_size)


@functools.lru_cache(4)
def _rasterize_shapes(shapes: Any, frame_size: tuple[int, int], raster_size: tuple[int, int]) -> np.ndarray:
    from PIL import Image, ImageDraw

    raster = Image.new("1", raster_size)
    for zone in AllowedArea(None, shapes).resolve(*frame_size).ignore:
        vertices = np.array(zone.vertices)
        ImageDraw.Draw(raster).polygon((vertices * raster_size / frame_size).ravel().tolist(), 1)
    return np.asarray(raster)
