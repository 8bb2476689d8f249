"""The public reader of video files, streams and cameras. PyAV is imported only when a source is opened."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgeface.io.sources import Source
from edgeface.utils.validation import check_number


@dataclass(frozen=True, eq=False)
class VideoFrame:
    """One frame of a `VideoSource`."""

    rgb: np.ndarray = field(repr=False)
    """(H, W, 3) uint8 pixels as a player displays them: cropped, upright and square."""
    timestamp: float
    """Seconds since the first frame. It always increases, and includes the duration of outages."""
    index: int
    """The position among the received frames, which also counts dropped and corrupt ones."""


class VideoSource(contextlib.AbstractContextManager["VideoSource"]):
    """An iterator over the `VideoFrame`s of a file, a stream or a camera. Use it in a `with` block, on one thread.

    A local, RTSP or MJPEG camera that stalls or disconnects is reopened with exponential backoff. Each outage is a
    warning of the "edgeface" logger. No message contains the credentials of a URL.

    Args:
        source: A path, "camera:0", "-" for standard input, or an rtsp://, rtsps://, http:// or https:// URL.
        timeout: Seconds without data after which a stream or camera counts as stalled.
        reconnect_timeout: Seconds after which an outage raises `ConnectionError`. 0 disables reconnection.
        wait_for_connection: Whether a failure of the first connection is also retried as an outage.
        on_outage: Called with the cause at the start of each outage. The next frame marks its end.
        ca_file: A PEM file with the certificates to trust for https:// and rtsps://, instead of the system's.

    Raises:
        PermissionError: If the server rejects the credentials. This is never retried.
        ConnectionError: If a stream or camera cannot be opened, or an outage exceeds `reconnect_timeout`.
        ValueError: If the source is not a video or, after its last readable frame, if it is truncated or corrupt.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        timeout: float = 10.0,
        reconnect_timeout: float = math.inf,
        wait_for_connection: bool = False,
        on_outage: Callable[[str], None] | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        from edgeface.io.video_reader import VideoReader

        if not isinstance(source, (str, os.PathLike)):
            raise TypeError(f"source must be a path, a URL or 'camera:0', got a value of type {type(source).__name__}")
        check_number("timeout", timeout, 0.1, 10**6)
        check_number("reconnect_timeout", reconnect_timeout, 0, math.inf)
        self._source = Source(source) if isinstance(source, str) else Source.from_path(source)
        self._reader = VideoReader(
            self._source,
            timeout=timeout,
            ca_file=None if ca_file is None else Path(ca_file),
            reconnect_timeout=reconnect_timeout,
            wait_for_connection=wait_for_connection,
            on_outage=on_outage,
        )
        self._frames = self._read_frames()

    @property
    def frame_rate(self) -> float:
        """The nominal number of frames per second. Only the timestamps give the actual intervals."""
        return float(self._reader.frame_rate)

    @property
    def dropped_frame_count(self) -> int:
        """The number of a local or RTSP camera's frames that were dropped to limit the latency."""
        return self._reader.dropped_frame_count

    @property
    def outage_count(self) -> int:
        """The number of outages so far, including one that has not ended."""
        return self._reader.outage_count

    def __iter__(self) -> Iterator[VideoFrame]:
        return self

    def __next__(self) -> VideoFrame:
        return next(self._frames)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the file, connection or camera, and end the iteration."""
        self._frames.close()
        self._reader.close()

    def _read_frames(self) -> Generator[VideoFrame]:
        with self._reader as reader:
            for frame in reader:
                yield VideoFrame(np.ascontiguousarray(frame.rgb), frame.time, frame.index)
        if reader.errors:
            error_type = ConnectionError if reader.is_disconnected else ValueError
            raise error_type(f"{self._source}: {'; '.join(reader.errors)}")
