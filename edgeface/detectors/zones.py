"""The `zones` and `ignore` options: the part of a frame in which faces are searched for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from edgeface.ops.polygons import Point, clip_polygon, compute_polygon_area, is_point_in_polygon

type ShapeLike = Sequence[float] | Sequence[Sequence[float]] | np.ndarray
type ZonesLike = Mapping[str, ShapeLike] | Sequence[ShapeLike | Zone] | np.ndarray

MIN_FACE_SIZE = 8
"""The lower limit of `min_face`, and of a zone's width and height, in pixels."""
MAX_COORDINATE = 1e8
"""Beyond the edge of any frame, in pixels."""
MAX_ZONE_COUNT = 100


class Rectangle(NamedTuple):
    """An axis-aligned rectangle, in pixels."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def is_empty(self) -> bool:
        return self.left >= self.right or self.top >= self.bottom

    @property
    def corners(self) -> tuple[Point, ...]:
        left, top, right, bottom = self
        return (left, top), (right, top), (right, bottom), (left, bottom)


class Zone(NamedTuple):
    """A named polygon. If all coordinates are from 0 to 1, they are fractions of the frame's width and height."""

    name: str
    vertices: tuple[Point, ...]

    @property
    def is_fractional(self) -> bool:
        return all(0 <= coordinate <= 1 for vertex in self.vertices for coordinate in vertex)

    @property
    def bounds(self) -> Rectangle:
        x_values, y_values = zip(*self.vertices)
        return Rectangle(min(x_values), min(y_values), max(x_values), max(y_values))

    @property
    def is_rectangle(self) -> bool:
        return self.vertices == self.bounds.corners


class AllowedArea(NamedTuple):
    """The union of `zones`, or the whole frame if that is None, minus the union of `ignore`."""

    zones: tuple[Zone, ...] | None
    ignore: tuple[Zone, ...]
    downscale_factor: int = 1
    """By how much the searched frame is smaller than the one that the pixel coordinates refer to."""

    @classmethod
    def from_options(cls, zones: tuple[Zone, ...] | None, ignore: tuple[Zone, ...] | None) -> AllowedArea | None:
        """Return the area of the parsed options, or None if that is the whole frame."""
        return None if zones is None and not ignore else cls(zones, ignore or ())

    def resolve(self, width: int, height: int) -> AllowedArea:
        """Return the area in pixels of a searched frame of this size.

        Raises:
            ValueError: If one of `zones` lies entirely outside the frame.
        """

        def convert_to_pixels(zone: Zone) -> Zone:
            x_scale, y_scale = (width, height) if zone.is_fractional else (1 / self.downscale_factor,) * 2
            return Zone(zone.name, tuple((x * x_scale, y * y_scale) for x, y in zone.vertices))

        for zone in self.zones or ():
            if not compute_polygon_area(clip_polygon(convert_to_pixels(zone).vertices, width, height)):
                raise ValueError(
                    f"zone {zone.name!r}, with bounds {tuple(zone.bounds)}, is outside the "
                    f"{width * self.downscale_factor}x{height * self.downscale_factor} frame: use pixels of that "
                    "frame, or fractions from 0 to 1"
                )
        zones = None if self.zones is None else tuple(map(convert_to_pixels, self.zones))
        return AllowedArea(zones, tuple(map(convert_to_pixels, self.ignore)))

    @property
    def has_polygons(self) -> bool:
        """Whether `compute_rectangles` covers more than the area."""
        return not all(zone.is_rectangle for zone in (*(self.zones or ()), *self.ignore))

    def compute_rectangles(self) -> list[Rectangle]:
        """Return disjoint rectangles that cover a resolved area."""
        rectangles = [Rectangle(-MAX_COORDINATE, -MAX_COORDINATE, MAX_COORDINATE, MAX_COORDINATE)]
        if self.zones is not None:
            rectangles = []
            for zone in self.zones:
                rectangles = [*_subtract_rectangle(rectangles, zone.bounds), zone.bounds]
        for ignored in self.ignore:
            if ignored.is_rectangle:
                rectangles = _subtract_rectangle(rectangles, ignored.bounds)
        return rectangles

    def find_zone_names(self, point: Point) -> list[str]:
        """Return the names of the zones of a resolved area that contain `point`."""
        return [zone.name for zone in self.zones or () if is_point_in_polygon(point, zone.vertices)]

    def contains_point(self, point: Point) -> bool:
        """Return whether `point` is in a resolved area."""
        is_ignored = any(is_point_in_polygon(point, zone.vertices) for zone in self.ignore)
        return not is_ignored and (self.zones is None or bool(self.find_zone_names(point)))


def parse_zones(option: str, shapes: ZonesLike | None) -> tuple[Zone, ...] | None:
    """Validate the value of the option named `option`.

    Args:
        option: "zones" or "ignore", for error messages.
        shapes: None, a dict of shapes by name, or a list of shapes, which are then named "0", "1" and so on. A shape
            is (left, top, right, bottom), or three or more (x, y) vertices.
    """
    if shapes is None:
        return None
    named_shapes: list[tuple[str, ShapeLike | Zone]]
    if isinstance(shapes, Mapping):
        named_shapes = list(shapes.items())
    elif isinstance(shapes, Sequence | np.ndarray):
        named_shapes = [(str(index), shape) for index, shape in enumerate(shapes)]
    else:
        raise ValueError(f"{option} must be a list of shapes or a dict of shapes by name, got {shapes!r}")
    if len(named_shapes) > MAX_ZONE_COUNT:
        raise ValueError(f"{option} takes up to {MAX_ZONE_COUNT} shapes, got {len(named_shapes)}")
    return tuple(shape if isinstance(shape, Zone) else _parse_zone(option, name, shape) for name, shape in named_shapes)


def _parse_zone(option: str, name: str, shape: ShapeLike) -> Zone:
    if not isinstance(name, str):
        raise ValueError(f"the names in {option} must be strings, got {name!r}")
    try:
        coordinates = np.array(shape, float).clip(-MAX_COORDINATE, MAX_COORDINATE)
    except (TypeError, ValueError):
        coordinates = np.zeros(0)
    is_rectangle = coordinates.shape == (4,)
    is_polygon = coordinates.shape[1:] == (2,) and len(coordinates) >= 3
    if not (is_rectangle or is_polygon) or np.isnan(coordinates).any():
        raise ValueError(
            f"{option} must be a list of shapes or a dict of shapes by name, where a shape is "
            f"(left, top, right, bottom) or a list of three or more (x, y), got the shape {shape!r}"
        )
    values = coordinates.tolist()
    zone = Zone(name, Rectangle(*values).corners if is_rectangle else tuple(map(tuple, values)))
    left, top, right, bottom = values if is_rectangle else zone.bounds
    shorter_side = min(right - left, bottom - top)
    is_large_enough = shorter_side > 0 if zone.is_fractional else shorter_side >= MIN_FACE_SIZE
    if not is_large_enough or not compute_polygon_area(zone.vertices):
        raise ValueError(
            f"each shape in {option} must enclose an area, and be at least {MIN_FACE_SIZE} pixels wide and high unless "
            f"all its coordinates are fractions from 0 to 1, got {shape!r}"
        )
    return zone


def _subtract_rectangle(area: list[Rectangle], hole: Rectangle) -> list[Rectangle]:
    remainder = []
    for rectangle in area:
        left, top, right, bottom = rectangle
        overlap = Rectangle(max(hole.left, left), max(hole.top, top), min(hole.right, right), min(hole.bottom, bottom))
        if overlap.is_empty:
            remainder.append(rectangle)
            continue
        remainder += [
            Rectangle(left, top, right, overlap.top),
            Rectangle(left, overlap.bottom, right, bottom),
            Rectangle(left, overlap.top, overlap.left, overlap.bottom),
            Rectangle(overlap.right, overlap.top, right, overlap.bottom),
        ]
    return [rectangle for rectangle in remainder if not rectangle.is_empty]
