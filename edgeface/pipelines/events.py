"""The arrive and leave events of a video, as JSON-ready records."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from edgeface.io.video_source import VideoFrame
from edgeface.tracker import Tracker
from edgeface.utils.signals import clear_pending_signal


class EventEmitter:
    """Tracks frames, and calls `emit_record` for each event as soon as it occurs.

    A record has the `event`, which is "arrive" or "leave", the `time` and `frame` of the event, and the keys of
    `Visit.to_dict`.
    """

    def __init__(self, tracker: Tracker, emit_record: Callable[[dict[str, Any]], None]) -> None:
        self._tracker, self._emit_record = tracker, emit_record
        self._position: dict[str, Any] = {}

    def track_frames(self, frames: Iterable[VideoFrame]) -> None:
        """Track all `frames`. Every arrival gets its departure, also after an exception or a signal."""
        try:
            for frame in frames:
                self._tracker.update(frame.rgb, frame.timestamp)
                self._position = {"time": round(frame.timestamp, 3), "frame": frame.index}
                self._emit_events()
        except KeyboardInterrupt:
            clear_pending_signal()  # Otherwise the next write would raise it again.
            raise
        finally:
            self.end_visits()

    def end_visits(self) -> None:
        """Emit the departure of everyone who is present, such as when the camera is lost."""
        self._tracker.finish()
        self._emit_events()

    def _emit_events(self) -> None:
        for event, visits in (("arrive", self._tracker.arrived), ("leave", self._tracker.left)):
            for visit in visits:
                self._emit_record({"event": event, **self._position, **visit.to_dict()})
