"""A visit's snapshot: how candidates are ranked, and a face that can be cropped and aligned from it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edgeface.faces import Face
from edgeface.io.frames import Frame
from edgeface.ops.cropping import add_margin, compute_box_slices, squeeze_gray_channel

MIN_QUALITY_IMPROVEMENT = 1.05
EDGE_CLEARANCE = 0.1
"""The detector may fit a box inside the frame to a truncated face, so a whole face has this margin, over its size."""
CONTEXT_MARGIN = 0.75
"""The margin that the alignment templates read around a face at any roll, over its width and height."""


class SnapshotRank(NamedTuple):
    """How suitable a face is as a snapshot."""

    completeness: int = -1
    """0 if the box touches the frame's edge, 1 if it is within `EDGE_CLEARANCE` of it, and otherwise 2."""
    quality: float = 0

    def improves_on(self, other: SnapshotRank) -> bool:
        return self > (other.completeness, MIN_QUALITY_IMPROVEMENT * other.quality)


def compute_snapshot_rank(box: Sequence[float], quality: float, width: int, height: int) -> SnapshotRank:
    """Rank the face with this xyxy `box` and the core's `quality`, in a frame of this size."""
    left, top, right, bottom = box
    clearance = min(min(left, width - right) / (right - left), min(top, height - bottom) / (bottom - top))
    return SnapshotRank((clearance > 0) + (clearance >= EDGE_CLEARANCE), quality)


@dataclass(frozen=True, eq=False, kw_only=True)
class SnapshotFace(Face):
    """A face in coordinates of its frame, whose `crop` and `aligned` accept its snapshot as well as that frame."""

    _context: np.ndarray = field(repr=False)
    """The pixels around the face, so that alignment does not depend on the snapshot's margin."""
    _context_origin: tuple[int, int] = field(repr=False)
    _snapshot: np.ndarray = field(repr=False)
    """A view of `_context`."""
    _snapshot_origin: tuple[int, int] = field(repr=False)

    def crop(self, frame: Frame, margin: float = 0.0) -> np.ndarray:
        face, frame = self._locate_in(frame)
        return Face.crop(face, frame, margin)

    def aligned(self, frame: Frame, size: int | None = None, template: str = "arcface") -> np.ndarray:
        face, frame = self._locate_in(frame)
        return Face.aligned(face, frame, size, template)

    def _locate_in(self, frame: Frame) -> tuple[Face, Frame]:
        """Return this face and the pixels to read it from, in the same coordinates."""
        if not isinstance(frame, np.ndarray) or frame.shape[:2] != self._snapshot.shape[:2]:
            return self, frame
        if np.array_equal(frame, self._snapshot):
            return self._translate_to(self._context_origin), self._context
        return self._translate_to(self._snapshot_origin), frame  # an edited snapshot, such as one converted to RGB

    def _translate_to(self, origin: tuple[int, int]) -> Face:
        offset = np.array(origin, np.float32)
        landmarks = None if self.landmarks is None else self.landmarks - offset
        return Face(self.xyxy - np.tile(offset, 2), self.confidence, landmarks)


def take_snapshot(face: Face, pixels: np.ndarray, margin: float) -> tuple[SnapshotFace, np.ndarray]:
    """Return `face` as a `SnapshotFace`, and its crop with `margin` from the (H, W, C) `pixels` of its frame."""
    ((rows, columns),) = compute_box_slices(pixels, add_margin(face.xyxy[None], margin))
    left, top, right, bottom = face.xyxy.tolist()
    padding = math.ceil(max(CONTEXT_MARGIN - margin, 0) * max(right - left, bottom - top))
    context_left, context_top = max(columns.start - padding, 0), max(rows.start - padding, 0)
    context = squeeze_gray_channel(pixels)[context_top : rows.stop + padding, context_left : columns.stop + padding]
    context = context.copy()
    snapshot = context[
        rows.start - context_top : rows.stop - context_top, columns.start - context_left : columns.stop - context_left
    ]
    snapshot_face = SnapshotFace(
        **vars(face),
        _context=context,
        _context_origin=(context_left, context_top),
        _snapshot=snapshot,
        _snapshot_origin=(columns.start, rows.start),
    )
    return snapshot_face, snapshot.copy()
