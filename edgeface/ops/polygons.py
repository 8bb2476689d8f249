"""Geometry of simple polygons, which are sequences of (x, y) vertices in either direction."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

type Point = tuple[float, float]


def compute_polygon_area(vertices: Sequence[Point]) -> float:
    """Return the area by the shoelace formula. It is 0 for fewer than three vertices."""
    return abs(sum(x1 * y2 - x2 * y1 for (x1, y1), (x2, y2) in _iterate_edges(vertices))) / 2


def is_point_in_polygon(point: Point, vertices: Sequence[Point]) -> bool:
    """Test `point` by the even-odd rule. A point on an edge between two polygons is in exactly one of them."""
    x, y = point
    is_inside = False
    for (x1, y1), (x2, y2) in _iterate_edges(vertices):
        if (y1 > y) != (y2 > y) and x < x1 + (y - y1) * (x2 - x1) / (y2 - y1):
            is_inside = not is_inside
    return is_inside


def clip_polygon(vertices: Sequence[Point], width: float, height: float) -> Sequence[Point]:
    """Return the part of a polygon inside the rectangle from (0, 0) to (width, height), by Sutherland-Hodgman."""
    for axis, limit, direction in ((0, 0, 1), (1, 0, 1), (0, width, -1), (1, height, -1)):
        clipped = []
        for start, end in _iterate_edges(vertices):
            start_depth, end_depth = (direction * (vertex[axis] - limit) for vertex in (start, end))
            if start_depth > 0:
                clipped.append(start)
            if (start_depth > 0) != (end_depth > 0):
                fraction = start_depth / (start_depth - end_depth)
                crossing = start[1 - axis] + fraction * (end[1 - axis] - start[1 - axis])
                clipped.append((crossing, limit) if axis else (limit, crossing))
        vertices = clipped
    return vertices


def _iterate_edges(vertices: Sequence[Point]) -> Iterator[tuple[Point, Point]]:
    return itertools.pairwise([*vertices, *vertices[:1]])
