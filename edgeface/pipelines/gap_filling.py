"""Gap filling for video anonymization: links detections into tracks, and predicts the boxes of missed frames."""

from __future__ import annotations

import itertools
import math
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edgeface.faces import NO_TRACK_ID
from edgeface.ops.box_pairs import find_intersecting_pairs
from edgeface.ops.boxes import build_boxes_from_centers, compute_box_areas, compute_box_centers, compute_face_sizes

MAX_LOG_SIZE_CHANGE = math.log(1.65)
"""Between a track's last box and a detection that continues it."""
MATCH_RADIUS, MATCH_RADIUS_PER_MISS, MAX_MATCH_RADIUS = 0.7, 0.15, 1.5
"""Distance from a track's predicted center to a detection that continues it, in face sizes."""
VELOCITY_WINDOW = 5
"""Number of observations over which a track's velocity is averaged."""
CONFIRMATION_CONFIDENCE, CONFIRMATION_EVIDENCE = 0.7, 2.0
"""A track is confirmed by one selected detection of this confidence, or by selected confidences with this sum."""
MAX_UNCONFIRMED_GAP = 2
"""Number of consecutive frames that an unconfirmed track may miss."""
STOP_DISTANCE = 0.25
"""Extrapolated distance, in face sizes, from which the last observed position is masked as well."""
MIN_PERSISTENT_OVERLAP = 0.3
"""IoMin from which two masks that are two frames apart cover the same region."""
MIN_COVERAGE = 0.7
"""Fraction of such a region that one mask of the frame between them must cover."""
MIN_IMMEDIATE_CONFIDENCE = 0.25
"""A track with one selected detection of this confidence is masked, however short it is."""
MIN_TRACK_CONFIDENCE = 0.1
"""What a longer track must reach once. A video gives each face, and each false positive, many chances."""
SMOOTHING_RADIUS = 3
"""Number of frames on each side of a detection over which its box is averaged."""
MAX_SMOOTHING_SHIFT, MIN_SMOOTHING_SCALE = 0.08, 0.9
"""Limits that keep a smoothed box on a face that moves abruptly: in face sizes, and relative to the detection."""


class MaskBoxes(NamedTuple):
    """N boxes of one frame: (N, 4) xyxy, their (N,) confidences in 0..1, and their (N,) track IDs or `NO_TRACK_ID`."""

    boxes: np.ndarray
    confidences: np.ndarray
    track_ids: np.ndarray

    def select_rows(self, index: np.ndarray) -> MaskBoxes:
        """Return the boxes at a boolean mask or an array of indices."""
        return MaskBoxes(*(column[index] for column in self))


_NO_BOXES = MaskBoxes(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int))


class _Observation(NamedTuple):
    frame_index: int
    box: np.ndarray
    confidence: float
    is_selected: bool


@dataclass
class _Track:
    """The most recent detections of one face."""

    track_id: int
    observations: deque[_Observation]
    evidence: float = 0.0
    selected_count: int = 0
    max_confidence: float = 0.0
    has_ended: bool = False
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(4))

    @property
    def is_confirmed(self) -> bool:
        return self.max_confidence >= CONFIRMATION_CONFIDENCE or self.evidence >= CONFIRMATION_EVIDENCE

    def add_observation(self, observation: _Observation) -> None:
        self.observations.append(observation)
        if observation.is_selected:
            self.evidence += observation.confidence
            self.selected_count += 1
            self.max_confidence = max(self.max_confidence, observation.confidence)
        window_start = self.observations[max(len(self.observations) - VELOCITY_WINDOW, 0)]
        self.velocity = _compute_velocity(window_start, observation)

    def count_misses(self, frame_index: int) -> int:
        """Return the number of frames between the last observation and `frame_index`."""
        return frame_index - self.observations[-1].frame_index - 1

    def spans_frame(self, frame_index: int) -> bool:
        """Return whether a frame is between the first and the last observation."""
        return self.observations[0].frame_index <= frame_index <= self.observations[-1].frame_index

    def predict_box(self, frame_index: int) -> np.ndarray:
        """Extrapolate the last observation at constant velocity."""
        last = self.observations[-1]
        return last.box + self.velocity * (frame_index - last.frame_index)

    def compute_mask_boxes(self, frame_index: int, extension: int) -> list[np.ndarray]:
        """Return the xyxy boxes to mask in a frame that is at most `extension` frames before the newest."""
        previous, following = self._find_neighbors(frame_index)
        if following and following.frame_index == frame_index:
            return [self._smooth_box(following)]
        if previous and following:
            duration = following.frame_index - previous.frame_index
            if self.is_confirmed or duration - 1 <= MAX_UNCONFIRMED_GAP:
                start, end = self._smooth_box(previous), self._smooth_box(following)
                return [start + (frame_index - previous.frame_index) / duration * (end - start)]
        elif self.is_confirmed and following:
            window_end = self.observations[min(VELOCITY_WINDOW, len(self.observations)) - 1]
            offset = _compute_velocity(following, window_end) * (frame_index - following.frame_index)
            return _extrapolate_box(self._smooth_box(following), offset)
        elif self.is_confirmed and previous and frame_index - previous.frame_index <= extension:
            return _extrapolate_box(self._smooth_box(previous), self.velocity * (frame_index - previous.frame_index))
        return []

    def _find_neighbors(self, frame_index: int) -> tuple[_Observation | None, _Observation | None]:
        """Return the last masked observation before `frame_index`, and the first one from it on."""
        previous, is_confirmed = None, self.is_confirmed
        for observation in self.observations:
            if observation.is_selected or is_confirmed:
                if observation.frame_index >= frame_index:
                    return previous, observation
                previous = observation
        return previous, None

    def _smooth_box(self, observation: _Observation) -> np.ndarray:
        """Return the confidence-weighted mean of the nearby observations' boxes, compensated for their motion."""
        window = [
            other for other in self.observations if abs(other.frame_index - observation.frame_index) <= SMOOTHING_RADIUS
        ]
        if len(window) == 1:
            return observation.box
        weights = [other.confidence + 1e-6 for other in window]
        total_weight = sum(weights)
        mean_frame_index = math.sumprod(weights, [other.frame_index for other in window]) / total_weight
        mean_box = np.dot(weights, [other.box for other in window]) / total_weight
        mean_box += _compute_velocity(window[0], window[-1]) * (observation.frame_index - mean_frame_index)
        min_scale = MIN_SMOOTHING_SCALE if observation.confidence >= MIN_IMMEDIATE_CONFIDENCE else 0
        smoothed, observed = mean_box.tolist(), observation.box.tolist()
        left, right = _limit_smoothing(smoothed[::2], observed[::2], min_scale)
        top, bottom = _limit_smoothing(smoothed[1::2], observed[1::2], min_scale)
        return np.array([left, top, right, bottom])


class BoxGapFiller[Frame]:
    """A delay line: frames enter with their detections, and leave `extension + 1` frames later with their masks.

    A selected detection starts a track, and any detection can continue one. A track is masked at its selected
    detections, smoothed over time, and across gaps of up to `MAX_UNCONFIRMED_GAP` frames. A confirmed track is also
    masked at its unselected detections, across gaps of up to `2 * extension` frames, and for `extension` frames before
    and after it. Finally, a region that is masked in both neighbors of a frame is masked in that frame too, whichever
    tracks the masks belong to.

    Args:
        extension: Number of frames, at least `MAX_UNCONFIRMED_GAP`.
        min_selected_count: If it exceeds 1, a track that stays below `MIN_IMMEDIATE_CONFIDENCE` is masked only if it
            has this many selected detections, and reaches `MIN_TRACK_CONFIDENCE`.
        first_track_id: The ID of the first track whose detections have none.
    """

    def __init__(self, extension: int, min_selected_count: int = 1, first_track_id: int = 1) -> None:
        self._extension, self._min_selected_count, self._next_track_id = extension, min_selected_count, first_track_id
        self._pending_frames: deque[Frame] = deque()
        self._tracks: list[_Track] = []
        self._frame_count = 0
        self._previous_boxes = _NO_BOXES
        self._current_boxes: MaskBoxes | None = None

    def push_frame(self, frame: Frame, detections: MaskBoxes, is_selected: np.ndarray) -> np.ndarray:
        """Add the next frame, and return the (N,) track ID of each detection, or `NO_TRACK_ID`.

        Args:
            frame: Any object. `pop_frames` returns it unchanged.
            detections: The frame's N detections. One that has a track ID keeps it.
            is_selected: (N,) booleans: whether each detection reaches its threshold.
        """
        frame_index = self._frame_count
        self._tracks = [track for track in self._tracks if track.count_misses(frame_index) <= 2 * self._extension]
        tracks_by_box_index = self._match_tracks(detections, is_selected)
        track_ids = detections.track_ids.copy()
        self._next_track_id = max(self._next_track_id, track_ids.max(initial=NO_TRACK_ID) + 1)
        for box_index, (box, confidence, track_id) in enumerate(zip(*detections)):
            if (track := tracks_by_box_index.get(box_index)) is None:
                if not is_selected[box_index]:
                    continue
                track = self._start_track(int(track_id))
            track.add_observation(_Observation(frame_index, box, float(confidence), bool(is_selected[box_index])))
            track_ids[box_index] = track.track_id
        self._frame_count += 1
        self._pending_frames.append(frame)
        return track_ids

    def end_tracks(self) -> None:
        """Let no later detection continue the current tracks, because the next frame shows another scene."""
        for track in self._tracks:
            track.has_ended = True

    def pop_frames(self, flush: bool = False) -> list[tuple[Frame, MaskBoxes]]:
        """Return the frames whose masks are final, or with `flush` all frames.

        A box has its track's maximum confidence, or 0 if it is predicted beyond the track's detections.
        """
        delayed_count = 0 if flush else self._extension + 1
        return [self._pop_frame() for _ in range(len(self._pending_frames) - delayed_count)]

    def _start_track(self, track_id: int) -> _Track:
        if track_id == NO_TRACK_ID:
            track_id = int(self._next_track_id)
            self._next_track_id += 1
        self._tracks.append(_Track(track_id, deque(maxlen=self._extension + VELOCITY_WINDOW)))
        return self._tracks[-1]

    def _match_tracks(self, detections: MaskBoxes, is_selected: np.ndarray) -> dict[int, _Track]:
        """Return the track that each detection continues, by its index: from its track ID, or else by position."""
        free_tracks = {track.track_id: track for track in self._tracks if not track.has_ended}
        matches = {}
        for box_index, track_id in enumerate(detections.track_ids.tolist()):
            if track_id in free_tracks:
                matches[box_index] = free_tracks.pop(track_id)
        is_unmatched, camera_velocity = detections.track_ids == NO_TRACK_ID, self._estimate_camera_velocity()
        # Selected detections are matched first, so that a weak duplicate cannot take over a face's track. A new track
        # has no velocity yet: it either is still or moves with the camera.
        for is_eligible, drift in itertools.product((is_selected, ~is_selected), (np.zeros(4), camera_velocity)):
            indices = np.flatnonzero(is_eligible & is_unmatched)
            active_tracks = [
                track
                for track in free_tracks.values()
                if (track.is_confirmed or track.count_misses(self._frame_count) <= MAX_UNCONFIRMED_GAP)
                and (drift is not camera_velocity or len(track.observations) == 1)
            ]
            associations = _associate_detections(active_tracks, detections.boxes[indices], self._frame_count, drift)
            for position, track in associations.items():
                matches[int(indices[position])] = free_tracks.pop(track.track_id)
                is_unmatched[indices[position]] = False
        return matches

    def _estimate_camera_velocity(self) -> np.ndarray:
        """Return the median velocity of the confirmed tracks in the previous frame, as (4,) xyxy offsets."""
        velocities = [
            track.velocity
            for track in self._tracks
            if track.is_confirmed and len(track.observations) > 1 and track.count_misses(self._frame_count) == 0
        ]
        return np.median(velocities, 0) if velocities else np.zeros(4)

    def _pop_frame(self) -> tuple[Frame, MaskBoxes]:
        frame_index = self._frame_count - len(self._pending_frames)
        current = self._compute_track_boxes(0) if self._current_boxes is None else self._current_boxes
        following = self._compute_track_boxes(frame_index + 1) if len(self._pending_frames) > 1 else _NO_BOXES
        gaps = _find_one_frame_gaps(self._previous_boxes, current.boxes, following.boxes)
        self._previous_boxes, self._current_boxes = current, following
        return self._pending_frames.popleft(), MaskBoxes(*map(np.concatenate, zip(current, gaps)))

    def _has_evidence(self, track: _Track) -> bool:
        if self._min_selected_count <= 1 or track.max_confidence >= MIN_IMMEDIATE_CONFIDENCE:
            return True
        return track.selected_count >= self._min_selected_count and track.max_confidence >= MIN_TRACK_CONFIDENCE

    def _compute_track_boxes(self, frame_index: int) -> MaskBoxes:
        # Earlier boxes are masked on top, so that no false positive's edge crosses a confirmed face.
        rows = [
            (box, track.max_confidence if track.spans_frame(frame_index) else 0.0, track.track_id)
            for track in sorted(self._tracks, key=lambda track: -track.evidence)
            if self._has_evidence(track)
            for box in track.compute_mask_boxes(frame_index, self._extension)
        ]
        return MaskBoxes(*map(np.array, zip(*rows))) if rows else _NO_BOXES


def _compute_velocity(first: _Observation, last: _Observation) -> np.ndarray:
    """Return the translation per frame between two observations, as (4,) xyxy offsets."""
    left, top, right, bottom = (last.box - first.box).tolist()
    duration = max(last.frame_index - first.frame_index, 1)
    return np.array([left + right, top + bottom] * 2) / (2 * duration)


def _limit_smoothing(smoothed: list[float], observed: list[float], min_scale: float) -> tuple[float, float]:
    """Return the start and end of a box on one axis, kept close to those of the observed box."""
    observed_size, observed_center = observed[1] - observed[0], sum(observed) / 2
    max_shift = MAX_SMOOTHING_SHIFT * observed_size
    center = min(max(sum(smoothed) / 2, observed_center - max_shift), observed_center + max_shift)
    size = max(smoothed[1] - smoothed[0], min_scale * observed_size)
    return center - size / 2, center + size / 2


def _extrapolate_box(box: np.ndarray, offset: np.ndarray) -> list[np.ndarray]:
    """Return the xyxy box moved by `offset` and, if that is far, the unmoved box too: the face may have stopped."""
    has_moved = math.hypot(offset[0], offset[1]) > STOP_DISTANCE * compute_face_sizes(box)
    return [box + offset, box] if has_moved else [box + offset]


def _find_one_frame_gaps(previous: MaskBoxes, current: np.ndarray, following: np.ndarray) -> MaskBoxes:
    """Return the regions that the xyxy masks of both neighboring frames cover, but not the current ones."""
    previous_indices, following_indices, regions = find_intersecting_pairs(previous.boxes, following)
    smaller_areas = np.minimum(
        compute_box_areas(previous.boxes)[previous_indices], compute_box_areas(following)[following_indices]
    )
    areas = compute_box_areas(regions)
    is_gap = areas > MIN_PERSISTENT_OVERLAP * smaller_areas
    region_indices, _, intersections = find_intersecting_pairs(regions, current)
    is_gap[region_indices[compute_box_areas(intersections) >= MIN_COVERAGE * areas[region_indices]]] = False
    return MaskBoxes(regions, np.zeros(len(regions)), previous.track_ids[previous_indices]).select_rows(is_gap)


def _associate_detections(
    tracks: list[_Track], boxes: np.ndarray, frame_index: int, drift: np.ndarray
) -> dict[int, _Track]:
    """Match (N, 4) xyxy boxes to tracks greedily and one-to-one, and return the track of each matched box index.

    `drift` is a velocity, as (4,) xyxy offsets per frame, that is added to that of each track.
    """
    if not tracks or not len(boxes):
        return {}
    miss_counts = np.array([track.count_misses(frame_index) for track in tracks])
    predicted_boxes = np.array([track.predict_box(frame_index) for track in tracks]) + np.outer(miss_counts + 1, drift)
    track_centers, track_sizes = compute_box_centers(predicted_boxes), compute_face_sizes(predicted_boxes)
    box_centers, box_sizes = compute_box_centers(boxes), compute_face_sizes(boxes)
    miss_penalties = MATCH_RADIUS_PER_MISS * miss_counts
    radii = np.minimum(MATCH_RADIUS + miss_penalties, MAX_MATCH_RADIUS) * track_sizes

    search_regions = build_boxes_from_centers(track_centers, 2 * radii[:, None])
    track_indices, box_indices, _ = find_intersecting_pairs(search_regions, np.tile(box_centers, 2))
    distances = np.linalg.norm(track_centers[track_indices] - box_centers[box_indices], axis=1)
    size_changes = abs(np.log(track_sizes[track_indices] / box_sizes[box_indices]))
    costs = distances / track_sizes[track_indices] + size_changes + miss_penalties[track_indices]
    feasible_pairs = np.flatnonzero((distances <= radii[track_indices]) & (size_changes <= MAX_LOG_SIZE_CHANGE))
    pairs = feasible_pairs[np.argsort(costs[feasible_pairs])]

    tracks_by_box_index: dict[int, _Track] = {}
    matched_track_indices = set()
    for track_index, box_index in zip(track_indices[pairs].tolist(), box_indices[pairs].tolist()):
        if track_index not in matched_track_indices and box_index not in tracks_by_box_index:
            tracks_by_box_index[box_index] = tracks[track_index]
            matched_track_indices.add(track_index)
    return tracks_by_box_index
