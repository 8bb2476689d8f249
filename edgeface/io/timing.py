"""Timestamp normalization, latency control for cameras, and arrival times for streams without timestamps."""

from __future__ import annotations

import contextlib
import math
import queue
import threading
import time
from collections.abc import Generator, Iterator

MAX_LATENCY = 0.25
"""Seconds that processing may fall behind a camera before frames are dropped."""
MAX_QUEUED_ITEMS = 256
"""How far `record_arrival_times` reads ahead of its consumer."""


class Timeline:
    """Maps a stream's timestamps to increasing times in seconds.

    Where a timestamp is missing or jumps back, as in concatenated recordings, time continues from the previous item.

    Args:
        origin: The timestamp in seconds that maps to time 0. By default, the first timestamp.
    """

    def __init__(self, origin: float | None = None) -> None:
        self.origin = origin
        self.end_time = 0.0
        self._previous_time = -math.inf

    def advance(self, timestamp: float | None, duration: float) -> float:
        """Return the start time of the next frame or packet. Both arguments are in seconds."""
        if timestamp is None:
            start_time = self.end_time
        else:
            if self.origin is None or timestamp - self.origin <= self._previous_time:
                self.origin = timestamp - self.end_time
            start_time = timestamp - self.origin
        self._previous_time, self.end_time = start_time, start_time + duration
        return start_time

    def restart(self, interval: float) -> None:
        """Make the next item start `interval` seconds after the previous one, whatever its timestamp."""
        self.origin, self.end_time = None, max(self.end_time, self._previous_time + interval)


class FrameDropper:
    """Identifies the frames of a real-time source that waited in buffers while earlier ones were processed."""

    def __init__(self) -> None:
        self.dropped_frame_count = 0
        """Includes the frames that the camera or its driver skipped."""
        self.restart()

    def restart(self) -> None:
        """Discard the clock estimates, which do not apply to a new connection."""
        self._min_clock_offset = math.inf
        self._is_catching_up = False
        self._previous_time: float | None = None
        self._min_interval = math.inf
        self.mark_consumer_ready()

    def mark_consumer_ready(self) -> None:
        """Record that the consumer has started to wait for a frame."""
        self._ready_time = time.monotonic()

    def should_drop(self, frame_time: float, duration: float) -> bool:
        """Return whether the next frame is stale, given its start time and duration in seconds."""
        self._count_missing_frames(frame_time, duration)
        now = time.monotonic()
        # The latency is known up to a constant offset between the clocks, which the freshest frame determines.
        clock_offset = now - frame_time
        # If dropping has not caught up in this time, the source's clock has stalled or runs slowly.
        has_clock_drifted = now - self._ready_time > 4 * MAX_LATENCY
        self._min_clock_offset = clock_offset if has_clock_drifted else min(self._min_clock_offset, clock_offset)
        allowed_latency = MAX_LATENCY / 4 if self._is_catching_up else MAX_LATENCY
        self._is_catching_up = clock_offset - self._min_clock_offset > allowed_latency
        self.dropped_frame_count += self._is_catching_up
        return self._is_catching_up

    def _count_missing_frames(self, frame_time: float, duration: float) -> None:
        if self._previous_time is not None:
            interval = frame_time - self._previous_time
            self._min_interval = min(self._min_interval, interval)
            # Some cameras declare a higher frame rate than they ever deliver.
            frame_period = max(self._min_interval, duration)
            self.dropped_frame_count += max(round(interval / frame_period) - 1, 0)
        self._previous_time = frame_time


def record_arrival_times[T](items: Iterator[T]) -> Generator[tuple[T, float]]:
    """Yield each item with the `time.monotonic()` at which it became available.

    A background thread reads `items`, so that the times do not depend on the consumer's speed. Its exception is raised
    here. Closing the generator waits for the read in progress.
    """
    arrivals = queue.Queue[tuple[T, float] | Exception | None](MAX_QUEUED_ITEMS)

    def read_items() -> None:
        with contextlib.suppress(queue.ShutDown):
            try:
                for item in items:
                    arrivals.put((item, time.monotonic()))
            except Exception as error:
                arrivals.put(error)
            arrivals.put(None)

    thread = threading.Thread(target=read_items, name="edgeface-receiver", daemon=True)
    thread.start()
    try:
        while (arrival := arrivals.get()) is not None:
            if isinstance(arrival, Exception):
                raise arrival
            yield arrival
    finally:
        arrivals.shutdown(immediate=True)
        thread.join()
