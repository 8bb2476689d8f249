"""Search regions, and the cropped and rotated views of a frame that contain them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgeface.detectors.detections import Detections
from edgeface.detectors.settings import SearchSettings
from edgeface.detectors.zones import MAX_COORDINATE, MIN_FACE_SIZE, AllowedArea
from edgeface.ops.boxes import compute_box_centers, is_center_in_regions

ZONE_CONTEXT_FRACTION = 0.25
"""The margin that is read around the zones for faces centered near their edge, over the zones' shorter side."""
ZONE_CONTEXT_FACES = 1.5
"""The lower limit of that margin, in units of `min_face`."""


class Region(NamedTuple):
    """Where faces may be centered and how tall they may be, in pixels: one row of an (N, 6) float32 array."""

    left: float
    top: float
    right: float
    bottom: float
    min_face: float
    max_face: float


MIN_FACE_COLUMN = Region._fields.index("min_face")


def unpack_regions(regions: np.ndarray) -> list[Region]:
    """Convert the rows of an (N, 6) array to named tuples."""
    return [Region(*row) for row in regions.tolist()]


def create_full_frame_region(settings: SearchSettings) -> np.ndarray:
    """Return the (1, 6) float32 region that covers any frame, with the face heights of `settings`."""
    max_face = min(settings.max_face, MAX_COORDINATE)
    return np.array([Region(0, 0, MAX_COORDINATE, MAX_COORDINATE, settings.min_face, max_face)], np.float32)


@dataclass(frozen=True)
class RotatedRoi:
    """The crop of a frame that contains the allowed area, rotated counterclockwise by `angle` degrees."""

    left: int
    top: int
    width: int
    height: int
    """The crop, in pixels of the unrotated frame."""
    angle: int
    regions: np.ndarray
    """(N, 6) regions to search, in coordinates of the rotated crop. N is 0 if no face fits."""
    area: AllowedArea | None = None
    """In pixels of the unrotated frame. None if the crop is the whole frame, and `regions` is all of it or empty."""
    has_polygons: bool = False
    """Whether `regions` covers more than `area`."""

    def extract_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Return a view of the (height, width, channels) frame, cropped and rotated."""
        if self.area:
            pixels = pixels[self.top : self.top + self.height, self.left : self.left + self.width]
        return np.rot90(pixels, self.angle // 90) if self.angle else pixels

    def filter_by_zone(self, detections: Detections) -> Detections:
        """Keep the detections, in coordinates of the rotated crop, that are centered in the allowed area."""
        if not self.area:
            return detections
        detections = detections.take(is_center_in_regions(detections.boxes, self.regions))
        if not self.has_polygons:
            return detections
        centers = compute_box_centers(self.map_to_frame(detections).boxes).tolist()
        return detections.take(np.array([self.area.contains_point(center) for center in centers], bool))

    def map_to_frame(self, detections: Detections) -> Detections:
        """Convert detections from coordinates of the rotated crop to those of the frame."""
        if not self.angle and not self.area:
            return detections
        offset = np.array([self.left, self.top], np.float32)
        boxes = _unrotate_boxes(detections.boxes, self.angle, self.width, self.height) + np.tile(offset, 2)
        keypoints = detections.keypoints
        if keypoints is not None:
            keypoints = _unrotate_points(keypoints, self.angle, self.width, self.height) + offset
        return Detections(boxes, detections.scores, keypoints)


def build_rotated_rois(
    settings: SearchSettings, width: int, height: int, allowed_area: AllowedArea | None
) -> list[RotatedRoi]:
    """Return one ROI for each of the settings' rotations, for a frame of this size. A None area is the whole frame.

    Raises:
        ValueError: If a zone lies entirely outside the frame.
    """
    angles = settings.options.rotations
    regions = create_full_frame_region(settings)
    if min(width, height) < MIN_FACE_SIZE:
        regions, allowed_area = regions[:0], None
    if allowed_area is not None:
        allowed_area = allowed_area.resolve(width, height)
        boxes = np.reshape(allowed_area.compute_rectangles(), (-1, 4)).clip(0, (width, height) * 2)
        boxes = boxes[(boxes[:, 2:] > boxes[:, :2]).all(1)]
        regions = regions.repeat(len(boxes), 0)
    if allowed_area is None or not len(regions):
        return [RotatedRoi(0, 0, width, height, angle, regions) for angle in angles]

    top_left, bottom_right = boxes[:, :2].min(0), boxes[:, 2:].max(0)
    margin = max(ZONE_CONTEXT_FRACTION * (bottom_right - top_left).min(), ZONE_CONTEXT_FACES * settings.min_face)
    left, top = (max(math.floor(edge - margin), 0) for edge in top_left)
    crop_width = min(math.ceil(bottom_right[0] + margin), width) - left
    crop_height = min(math.ceil(bottom_right[1] + margin), height) - top
    rois = []
    for angle in angles:
        rotated_size = (crop_height, crop_width) if angle % 180 else (crop_width, crop_height)
        regions[:, :4] = _unrotate_boxes(boxes - (left, top) * 2, -angle % 360, *rotated_size)
        rois.append(
            RotatedRoi(
                left, top, crop_width, crop_height, angle, regions.copy(), allowed_area, allowed_area.has_polygons
            )
        )
    return rois


def _unrotate_points(points: np.ndarray, angle: int, width: int, height: int) -> np.ndarray:
    """Map (..., 2) points of an image rotated by `angle` to the original image of this `width` and `height`."""
    x, y = points[..., 0], points[..., 1]
    coordinates = {0: (x, y), 90: (width - y, x), 180: (width - x, height - y), 270: (y, height - x)}
    return np.stack(coordinates[angle], -1)


def _unrotate_boxes(boxes: np.ndarray, angle: int, width: int, height: int) -> np.ndarray:
    corners = _unrotate_points(boxes.reshape(-1, 2, 2), angle, width, height)
    return np.sort(corners, 1).reshape(-1, 4)
