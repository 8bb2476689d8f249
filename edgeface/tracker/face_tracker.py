"""Face tracking in video. The core decides where to search each frame, and the detector's cascade runs there."""

from __future__ import annotations

import math
import numbers
from typing import NamedTuple

import numpy as np

from edgeface import _core
from edgeface.cascade import Cascade
from edgeface.detector import Detector, get_cascade
from edgeface.detectors.detections import FINAL_NMS, Detections, compute_logit, concatenate_detections
from edgeface.detectors.frame_context import FrameContext
from edgeface.detectors.regions import RotatedRoi
from edgeface.detectors.zones import AllowedArea, ZonesLike, parse_zones
from edgeface.faces import Faces, build_faces
from edgeface.io.frame_signature import FrameSignature
from edgeface.io.frames import Frame, load_frame
from edgeface.tracker.visits import TrackedFrame, Visit, VisitLog
from edgeface.utils.validation import check_number

TICKS_PER_SECOND = 30
"""The core's unit of time. Without timestamps, each frame takes one tick."""
DEFAULT_MEMORY_FRAMES = 30
DEFAULT_MEMORY_SECONDS = 2
DEFAULT_MIN_DURATION = 0.4
CONFIRMATION_FRAME_RATE = 15
"""Converts `min_duration` to frames if there are no timestamps. It suits videos of 10 to 30 frames per second."""
MAX_ELAPSED_TICKS = 1e6


class _TrackedDetections(NamedTuple):
    detections: Detections
    track_ids: np.ndarray
    """(N,) int64."""
    states: dict[int, tuple[bool, bool, float]]
    """As in `TrackedFrame`."""


class Tracker:
    """Tracks the faces of one video. Use one tracker for each stream; trackers may share a detector.

    Args:
        detector: By default, `Detector()`.
        memory: For how many frames an undetected person keeps their track id. With timestamps, a frame counts as
            1/30 s. The default is 30 frames without timestamps, and 2 s with them.
        min_duration: For how many seconds a face must be seen with high confidence before its visit is confirmed.
            A face with lower confidence takes longer. With 0, every track is confirmed in its first frame.
        zones: As for a `Detector`. Passing this or `ignore` replaces both of the detector's own.
        ignore: As for a `Detector`.
        margin: The margin around the face in a snapshot, as a fraction of the face's width and height.
    """

    def __init__(
        self,
        detector: Detector | None = None,
        *,
        memory: int | None = None,
        min_duration: float = DEFAULT_MIN_DURATION,
        zones: ZonesLike | None = None,
        ignore: ZonesLike | None = None,
        margin: float = 0.25,
    ) -> None:
        if not isinstance(detector, Detector | None):
            raise TypeError(f"expected a Detector, got {detector!r}: use Tracker(Detector(...))")
        if memory is not None:
            check_number("memory", memory, 0, 10_000, numbers.Integral)
        check_number("min_duration", min_duration, 0, 3600)
        check_number("margin", margin, 0, 100)
        self.detector = detector or Detector()
        self._cascade = get_cascade(self.detector)
        self._memory, self._min_duration = memory, min_duration
        self._allowed_area = self._cascade.settings.allowed_area
        if zones is not None or ignore is not None:
            self._allowed_area = AllowedArea.from_options(parse_zones("zones", zones), parse_zones("ignore", ignore))
        self._visits = VisitLog(margin)
        self._core_trackers: list[_core.Tracker] = []
        self._has_timestamps = False
        self._previous_timestamp: float | None = None
        self._frame_index = -1

    @property
    def arrived(self) -> list[Visit]:
        """The visits that were confirmed in the last frame."""
        return self._visits.arrived

    @property
    def left(self) -> list[Visit]:
        """The confirmed visits that ended in the last frame."""
        return self._visits.left

    @property
    def present(self) -> dict[int, Visit]:
        """The visits that have started and not ended, by track id, including those that are not yet confirmed."""
        return self._visits.present

    def update(self, frame: Frame, timestamp: float | None = None) -> Faces:
        """Return the faces of the next frame with their `track_id`, whether or not their visits are confirmed.

        Args:
            frame: Anything that `Detector.detect` accepts.
            timestamp: When the frame was captured, in seconds on a clock that does not go back. Pass it with every
                frame or with none.
        """
        elapsed_ticks = self._compute_elapsed_ticks(timestamp)
        pixels, alternate_orientation = load_frame(frame)
        cascade = self._cascade.adapt_to_frame(len(pixels))
        logit_threshold = compute_logit(self.detector.threshold)
        rois = cascade.get_rotated_rois(pixels.shape[1], pixels.shape[0], self._allowed_area)
        if not self._core_trackers:
            self._has_timestamps = timestamp is not None
            self._core_trackers = self._create_core_trackers(len(rois))
        results = [
            _track_in_roi(cascade, core_tracker, roi, pixels, logit_threshold, elapsed_ticks)
            for core_tracker, roi in zip(self._core_trackers, rois)
        ]
        result = results[0] if len(results) == 1 else _merge_rotations(results)
        faces = build_faces(
            cascade, result.detections, FrameSignature.from_pixels(pixels, alternate_orientation), result.track_ids
        )
        self._frame_index += 1
        self._previous_timestamp = timestamp
        time = self._frame_index / TICKS_PER_SECOND if timestamp is None else float(timestamp)
        self._end_visits()
        self._visits.record_frame(TrackedFrame(self._frame_index, time, pixels, faces, result.states, rois[0].area))
        return faces

    def finish(self) -> list[Visit]:
        """End the video: end all visits that are present, and return the confirmed ones.

        A face that is visible with high confidence in the last frame is confirmed now, so it is also in `arrived`.
        """
        for core_tracker in self._core_trackers:
            core_tracker.clear()
        self._previous_timestamp = None
        self._end_visits()
        return self.left

    def _compute_elapsed_ticks(self, timestamp: float | None) -> float:
        if self._core_trackers and self._has_timestamps != (timestamp is not None):
            raise ValueError("pass a timestamp with every frame of a tracker, or with none")
        if timestamp is None:
            return 1
        if not isinstance(timestamp, numbers.Real) or not math.isfinite(timestamp):
            raise ValueError(f"timestamp must be a finite number of seconds, got {timestamp!r}")
        if self._previous_timestamp is None:
            return 1
        if timestamp < self._previous_timestamp:
            raise ValueError(
                f"timestamp must not decrease, got {timestamp} after {self._previous_timestamp}: use "
                "time.monotonic(), or call finish() before a new video"
            )
        return min(float(timestamp - self._previous_timestamp) * TICKS_PER_SECOND, MAX_ELAPSED_TICKS)

    def _create_core_trackers(self, rotation_count: int) -> list[_core.Tracker]:
        """Return one tracker for each rotation. Their ids interleave, so that they never collide."""
        if self._has_timestamps:
            default_memory, confirmation_rate = DEFAULT_MEMORY_SECONDS * TICKS_PER_SECOND, TICKS_PER_SECOND
        else:
            default_memory, confirmation_rate = DEFAULT_MEMORY_FRAMES, CONFIRMATION_FRAME_RATE
        max_missed_ticks = default_memory if self._memory is None else self._memory
        min_evidence = self._min_duration * confirmation_rate
        return [
            _core.Tracker(1 + index, rotation_count, max_missed_ticks, min_evidence) for index in range(rotation_count)
        ]

    def _end_visits(self) -> None:
        self._visits.clear_events()
        for core_tracker in self._core_trackers:
            self._visits.end_visits(core_tracker.pop_ended_tracks())


def _track_in_roi(
    cascade: Cascade,
    core_tracker: _core.Tracker,
    roi: RotatedRoi,
    pixels: np.ndarray,
    logit_threshold: float,
    elapsed_ticks: float,
) -> _TrackedDetections:
    frame = FrameContext(roi.extract_pixels(pixels), cascade.settings)

    def verify_tracks(boxes: np.ndarray, min_logit: float) -> Detections:
        return roi.filter_by_zone(cascade.last_stage.verify_tracked_boxes(frame, boxes, min_logit))

    def search_regions(regions: np.ndarray, min_logit: float, tracked_boxes: np.ndarray) -> Detections:
        return roi.filter_by_zone(cascade.detect_in_regions(frame, regions, min_logit, tracked_boxes))

    with_keypoints = cascade.last_stage.keypoint_type is not None
    detections, track_ids, states = core_tracker.update(
        frame.pixels, roi.regions, logit_threshold, verify_tracks, search_regions, with_keypoints, elapsed_ticks
    )
    return _TrackedDetections(roi.map_to_frame(Detections(*detections)), track_ids, states)


def _merge_rotations(results: list[_TrackedDetections]) -> _TrackedDetections:
    detections = concatenate_detections([result.detections for result in results])
    track_ids = np.concatenate([result.track_ids for result in results])
    kept_indices = _core.nms(detections.boxes, detections.scores, FINAL_NMS.iou_threshold, FINAL_NMS.iomin_threshold)
    states = {track_id: state for result in results for track_id, state in result.states.items()}
    return _TrackedDetections(detections.take(kept_indices), track_ids[kept_indices], states)
