"""The warnings of `edgeface detect --blur`, which tell a person where to review a copy before publishing it."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

MIN_REVIEW_CONFIDENCE, MAX_REVIEW_CONFIDENCE = 0.25, 0.5
"""A detection in this range is reported as low-confidence. One below it is seldom a face."""
MAX_INTERVAL_COUNT = 12
MERGE_GAP_SECONDS = 1.0
"""Timestamps that are at most this far apart belong to one interval."""


@dataclass
class _TimeIntervals:
    """Increasing timestamps, merged into [start, end] intervals in seconds."""

    intervals: list[list[float]] = field(default_factory=list)

    def add_timestamp(self, timestamp: float) -> None:
        # At the limit, the last interval absorbs all later timestamps, so that none goes unreported.
        is_full = len(self.intervals) == MAX_INTERVAL_COUNT
        if is_full or (self.intervals and timestamp - self.intervals[-1][1] <= MERGE_GAP_SECONDS):
            self.intervals[-1][1] = timestamp
        else:
            self.intervals.append([timestamp, timestamp])

    def __str__(self) -> str:
        return ", ".join(
            f"{start:.1f} s" if end - start < 0.05 else f"{start:.1f}-{end:.1f} s" for start, end in self.intervals
        )


class AnonymizationReport:
    """Collects the review warnings of one file. A report to which no frame was added has none."""

    def __init__(self) -> None:
        self._frame_count = self._mask_count = 0
        self._unmasked = _TimeIntervals()
        self._only_weak_detections = _TimeIntervals()
        self._low_confidence = _TimeIntervals()

    def add_frame(
        self, timestamp: float, mask_count: int, confidences: np.ndarray, has_exempt_face: bool = False
    ) -> None:
        """Record one anonymized frame.

        Args:
            timestamp: Seconds from the first frame.
            mask_count: Number of masks that were applied to the frame.
            confidences: (N,) confidences of the frame's selected detections, and of any others that reach
                `MIN_REVIEW_CONFIDENCE`.
            has_exempt_face: Whether the frame has a face that the user chose not to mask.
        """
        self._frame_count += 1
        self._mask_count += mask_count + has_exempt_face
        if not mask_count and not has_exempt_face:
            self._unmasked.add_timestamp(timestamp)
        elif len(confidences) and confidences.max() < MIN_REVIEW_CONFIDENCE:
            self._only_weak_detections.add_timestamp(timestamp)
        if ((confidences >= MIN_REVIEW_CONFIDENCE) & (confidences < MAX_REVIEW_CONFIDENCE)).any():
            self._low_confidence.add_timestamp(timestamp)

    @property
    def warnings(self) -> list[str]:
        """One message for each kind of problem, without the file name. Those of a video give the times."""
        unmasked_message = "nothing is masked" if self._mask_count else "no face was detected, so nothing is masked"
        times_by_message = {
            unmasked_message: self._unmasked,
            f"only detections with a confidence below {MIN_REVIEW_CONFIDENCE} are masked": self._only_weak_detections,
            "there is a low-confidence detection": self._low_confidence,
        }
        include_times = self._frame_count > 1 and self._mask_count > 0
        return [
            f"{message} at {times}" if include_times else message
            for message, times in times_by_message.items()
            if times.intervals
        ]
