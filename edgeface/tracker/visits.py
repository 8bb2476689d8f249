"""The record of each tracked person, and the arrivals and departures that follow from the core's tracks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from edgeface.detectors.zones import AllowedArea
from edgeface.faces import Face, Faces
from edgeface.tracker.snapshots import SnapshotRank, compute_snapshot_rank, take_snapshot

MAX_PATH_LENGTH = 256


class _PathSampler:
    """Keeps at most `MAX_PATH_LENGTH` evenly spaced (time, x, y) points, with the first and the latest among them."""

    def __init__(self) -> None:
        self.points: list[tuple[float, float, float]] = []
        self._stride = 1
        self._point_count = 0

    def add_point(self, point: tuple[float, float, float]) -> None:
        if self.points and (self._point_count - 1) % self._stride:
            self.points.pop()  # It was kept only because it was the latest.
        if len(self.points) == MAX_PATH_LENGTH:
            del self.points[1::2]
            self._stride *= 2
        self.points.append(point)
        self._point_count += 1


@dataclass(eq=False)
class Visit:
    """One person's track in a video.

    Frame indices count the calls of `Tracker.update` from 0. Times are its timestamps in seconds, or without those,
    the frame index over 30.
    """

    track_id: int
    first_frame: int
    last_frame: int
    best_frame: int
    """The frame in which the face was whole, and then sharpest, largest and most frontal."""
    face: Face
    """The detection in `best_frame`. Its `crop` and `aligned` accept that frame or `snapshot`."""
    snapshot: np.ndarray = field(repr=False)
    """The crop of `face`, with the tracker's `margin`."""
    first_time: float = 0
    last_time: float = 0
    best_time: float = 0
    zones: list[str] = field(default_factory=list)
    """The names of the zones that the face's center entered, in order of first entry."""
    is_confirmed: bool = False
    """Whether the visit has been announced in `Tracker.arrived`."""
    _path: _PathSampler = field(default_factory=_PathSampler, init=False, repr=False)
    _rank: SnapshotRank = field(default=SnapshotRank(), init=False, repr=False)

    @property
    def duration(self) -> float:
        """The seconds from `first_time` to `last_time`."""
        return self.last_time - self.first_time

    @property
    def path(self) -> np.ndarray:
        """(N, 3) float64 time, x and y of the face's center. A long visit is subsampled to at most 256 rows."""
        return np.array(self._path.points).reshape(-1, 3)

    def to_dict(self) -> dict[str, Any]:
        """Return the visit as a JSON-ready dict, without its snapshot."""
        return {
            "track_id": self.track_id,
            "first_time": round(self.first_time, 3),
            "last_time": round(self.last_time, 3),
            "best_time": round(self.best_time, 3),
            "duration": round(self.duration, 3),
            "zones": list(self.zones),
            "xyxy": self.face.xyxy.astype(float).round(2).tolist(),
            "confidence": round(self.face.confidence, 6),
            "path": [[round(time, 3), round(x, 1), round(y, 1)] for time, x, y in self._path.points],
        }

    def _add_zones(self, names: Iterable[str]) -> None:
        self.zones.extend(name for name in names if name not in self.zones)

    def _merge_fragment(self, fragment: Visit) -> None:
        """Append a later track of the same person."""
        self.last_frame, self.last_time = fragment.last_frame, fragment.last_time
        self._add_zones(fragment.zones)
        for point in fragment._path.points:
            self._path.add_point(point)
        if fragment._rank.improves_on(self._rank):
            self.best_frame, self.best_time, self._rank = fragment.best_frame, fragment.best_time, fragment._rank
            self.face, self.snapshot = replace(fragment.face, track_id=self.track_id), fragment.snapshot


class TrackedFrame(NamedTuple):
    """One frame with the tracker's results."""

    frame_index: int
    time: float
    pixels: np.ndarray
    """(H, W, C) uint8."""
    faces: Faces
    states: Mapping[int, tuple[bool, bool, float]]
    """By track id: whether the face was observed rather than predicted, whether it is confirmed, and its quality."""
    allowed_area: AllowedArea | None
    """In pixels of this frame."""


class VisitLog:
    """The visits of one tracker. `margin` is that of their snapshots."""

    def __init__(self, margin: float) -> None:
        self.present: dict[int, Visit] = {}
        self.arrived: list[Visit] = []
        self.left: list[Visit] = []
        self._margin = margin

    def clear_events(self) -> None:
        self.arrived, self.left = [], []

    def end_visits(self, ended_tracks: Iterable[tuple[int, bool, int]]) -> None:
        """Process the result of the core's `pop_ended_tracks`."""
        for track_id, is_confirmed, merged_id in ended_tracks:
            # A track has no visit if the size limits or another rotation suppressed all of its faces.
            if (visit := self.present.pop(track_id, None)) is None:
                continue
            if merged_id in self.present:
                self.present[merged_id]._merge_fragment(visit)
            elif is_confirmed:
                self._confirm_visit(visit)
                self.left.append(visit)

    def record_frame(self, frame: TrackedFrame) -> None:
        """Start or extend the visit of each face in `frame`."""
        index, time, pixels, faces, states, allowed_area = frame
        assert faces.track_id is not None
        for row, (track_id, box) in enumerate(zip(faces.track_id.tolist(), faces.xyxy.tolist())):
            is_observed, is_confirmed, quality = states[track_id]
            rank = compute_snapshot_rank(box, quality, pixels.shape[1], pixels.shape[0])
            visit = self.present.get(track_id)
            if visit is None or (is_observed and rank.improves_on(visit._rank)):
                face, snapshot = take_snapshot(faces[row], pixels, self._margin)
                if visit is None:
                    visit = self.present[track_id] = Visit(track_id, index, index, index, face, snapshot, time)
                visit.best_frame, visit.best_time, visit._rank = index, time, rank
                visit.face, visit.snapshot = face, snapshot
            visit.last_frame, visit.last_time = index, time
            if is_observed:
                center = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
                visit._path.add_point((time, *center))
                if allowed_area:
                    visit._add_zones(allowed_area.find_zone_names(center))
            if is_confirmed:
                self._confirm_visit(visit)

    def _confirm_visit(self, visit: Visit) -> None:
        if not visit.is_confirmed:
            visit.is_confirmed = True
            self.arrived.append(visit)
