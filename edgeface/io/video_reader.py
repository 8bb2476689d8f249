"""Reading videos, streams and cameras as frames that look as they do in a player."""

from __future__ import annotations

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from edgeface.io.frame_source import DISCONNECTED, ReadError
from edgeface.io.image_limits import check_image_size
from edgeface.io.outages import Outage
from edgeface.io.pyav import av, check_pyav_version
from edgeface.io.sources import Source
from edgeface.io.streams import open_file_container, open_frame_source
from edgeface.io.timing import FrameDropper, Timeline
from edgeface.io.video_decoder import list_video_streams
from edgeface.ops.orientation import apply_exif_orientation

DEFAULT_TIMEOUT = 10.0
RECONNECT_TIMEOUT_FACTOR = 12
"""By default, an outage may last this many read timeouts: two minutes, which allows a camera to reboot."""
MIN_PROBE_SCORE = 25
"""Below this score, out of 100, FFmpeg often misidentifies a format."""
MAX_LISTED_FRAMES = 5
"""The number of corrupt frames whose indices an error message lists."""
EXIF_ORIENTATIONS = {
    (1, 0, 0, 1): 1,
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
"""The EXIF orientation that is equivalent to the elements a, b, c and d of a display matrix."""


@dataclass
class DecodedFrame:
    """One frame of a video."""

    index: int
    """The position in the video, which also counts the frames that could not be decoded."""
    time: float
    """Seconds since the first frame."""
    duration: float
    """In seconds."""
    rgb: np.ndarray
    """(height, width, 3) uint8 pixels as a player shows them: cropped, upright and square."""
    av_frame: Any
    """The cropped `av.VideoFrame`, in its stored orientation and pixel aspect ratio."""
    orientation: int
    """The EXIF orientation, from 1 to 8, that makes `av_frame` upright."""
    pixel_aspect_ratio: Fraction
    """The displayed width of a pixel of `av_frame`, divided by its height."""
    audio_packets: list[Any]
    """The `av.Packet`s that were demuxed since the previous frame."""


def holds_video(path: Path) -> bool:
    """Return whether the file has a video stream with more than one frame, even in an unsupported codec."""
    try:
        check_pyav_version()
        with path.open("rb") as file, open_file_container(file) as container:
            streams = list_video_streams(container)
            if not streams or container.probe_score < MIN_PROBE_SCORE:
                return False
            if streams[0].cctx and streams[0].cctx.width == 0:
                return False
            packets = (packet for packet in container.demux(streams[0]) if packet.size)
            return len(list(itertools.islice(packets, 2))) == 2
    except (av.FFmpegError, OSError, ValueError, ImportError):
        return False


class VideoReader(contextlib.AbstractContextManager["VideoReader"]):
    """An open video file, pipe, URL or camera, whose `DecodedFrame`s can be iterated once.

    Corrupt or unsupported parts are skipped and listed in `errors`. So are the outages of a camera, which is reopened
    unless its audio is collected: a `VideoWriter` cannot continue its audio tracks from another connection.

    Args:
        source: The input. A `Path` always denotes a file.
        keep_audio: Whether to collect the audio packets for a `VideoWriter`.
        timeout: Seconds to wait for data from a pipe, a URL or a camera.
        ca_file: A PEM file with the certificates to trust for https:// and rtsps://, instead of the system's.
        reconnect_timeout: Seconds after which an outage ends the iteration. None selects a multiple of `timeout`.
        wait_for_connection: Whether a failure of the first connection is also retried as an outage.
        on_outage: Called with the cause at the start of each outage.

    Raises:
        PermissionError: If the server rejects the credentials, also during a reconnection.
        ConnectionError: If a URL or a camera cannot be opened.
        ValueError: If the source cannot be opened as video or, during iteration, if it has no decodable frame.
    """

    def __init__(
        self,
        source: Source | Path,
        keep_audio: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        ca_file: Path | None = None,
        reconnect_timeout: float | None = None,
        wait_for_connection: bool = False,
        on_outage: Callable[[str], None] | None = None,
    ) -> None:
        check_pyav_version()
        self._source = source = source if isinstance(source, Source) else Source.from_path(source)
        self._open_frame_source = functools.partial(
            open_frame_source, source, keep_audio=keep_audio, timeout=timeout, ca_file=ca_file
        )
        self._reconnect_timeout = RECONNECT_TIMEOUT_FACTOR * timeout if reconnect_timeout is None else reconnect_timeout
        self._on_outage = on_outage
        self._outage: Outage | None = None
        self._outage_summary = ""
        self._dropper = FrameDropper() if source.is_realtime else None
        self._received_frame_count = 0
        self._last_frame_time = time.monotonic()

        self.is_live = not source.is_file
        """Whether the source can be read only once."""
        self.errors: list[str] = []
        """Descriptions of what was skipped, and of why reading ended early."""
        self.outage_count = 0
        self.is_disconnected = False
        """Whether reading ended early because the connection to a URL or a camera was lost."""
        self.timeline = Timeline()
        self.end_time: float | None = None
        """The duration in seconds, once the whole source has been read."""
        self.pending_audio_packets: list[Any] = []
        """The packets that were demuxed after the latest frame."""

        while True:
            try:
                self._connect()
                break
            except ConnectionError as error:
                if not (wait_for_connection and self._wait_for_retry(str(error))):
                    raise
        self._is_endless = self._frame_source.is_endless
        self.frame_rate = self._frame_source.frame_rate
        """The nominal number of frames per second."""
        self.audio_streams = self._frame_source.audio_streams
        self.errors = self._frame_source.errors

    @property
    def dropped_frame_count(self) -> int:
        """The number of a camera's frames that were dropped to limit the latency."""
        return self._dropper.dropped_frame_count if self._dropper else 0

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the file, connection or camera."""
        self._stack.close()

    def __iter__(self) -> Iterator[DecodedFrame]:
        orientation = 1
        corrupt_count, listed_corrupt_indices = 0, list[int]()
        for index, av_frame in enumerate(self._read_video_frames()):
            # A camera's stream is usually joined between two keyframes.
            is_awaiting_keyframe = self._dropper is not None and not self._has_connection_delivered
            if (av_frame is None or av_frame.is_corrupt) and not is_awaiting_keyframe:
                corrupt_count += 1
                listed_corrupt_indices = [*listed_corrupt_indices, index][:MAX_LISTED_FRAMES]
            if av_frame is None:
                continue
            self._record_frame_arrival()
            duration = float(av_frame.duration * av_frame.time_base if av_frame.duration else 1 / self.frame_rate)
            start_time = self.timeline.advance(av_frame.time, duration)
            if self._dropper and self._dropper.should_drop(start_time, duration):
                continue
            orientation = _read_orientation(av_frame) or orientation
            yield self._build_frame(av_frame, index, start_time, duration, orientation)
            if self._dropper:
                self._dropper.mark_consumer_ready()
        if corrupt_count:
            self.errors.append(_describe_corrupt_frames(listed_corrupt_indices, corrupt_count))
        if not self._received_frame_count:
            raise ValueError(": ".join(["the video has no decodable frames", *self.errors]))
        if self.is_disconnected:
            self.end_time = self.timeline.end_time
        else:
            self.end_time = self._frame_source.verify_duration(self.timeline.end_time)

    def _connect(self) -> None:
        with contextlib.ExitStack() as stack:
            self._frame_source = self._open_frame_source(stack)
            # The generator holds a packet, which must be released before its device is closed.
            self._items = stack.enter_context(contextlib.closing(self._frame_source.read_frames()))
            self._stack = stack.pop_all()
        self._has_connection_delivered = False

    def _read_video_frames(self) -> Iterator[Any]:
        """Yield the frames of every connection and their None placeholders."""
        while (cause := (yield from self._read_connection())) is not None:
            # A still image without a Content-Length is indistinguishable from an MJPEG camera, except by its one frame.
            is_still_image = not self._source.is_realtime and self._received_frame_count == 1
            can_reconnect = self._is_endless and not self.audio_streams and not is_still_image
            if not (can_reconnect and self._reconnect(cause)):
                self.errors.append(f"reading stopped after {self.timeline.end_time:.2f} s: {cause}")
                self.is_disconnected = bool(self._source.url or self._source.camera)
                return

    def _read_connection(self) -> Generator[Any, None, str | None]:
        """Yield frames and collect audio packets. Return the cause of a premature end, or None for a normal end."""
        try:
            for item in self._items:
                if isinstance(item, av.Packet):
                    self.pending_audio_packets.append(item)
                else:
                    yield item
        except ReadError as error:
            return str(error)
        return DISCONNECTED if self._is_endless else None

    def _reconnect(self, cause: str) -> bool:
        """Replace the connection that failed for `cause`, and return whether that succeeded before the timeout."""
        self.close()
        while self._wait_for_retry(cause):
            try:
                self._connect()
            except (ConnectionError, ValueError) as error:  # A camera that is starting may not have its video yet.
                cause = str(error)
            else:
                return True
        return False

    def _wait_for_retry(self, cause: str) -> bool:
        if self._outage is None:
            self._outage = Outage(self._source, self._reconnect_timeout)
            self.outage_count += 1
            # One entry summarizes all outages, so that `errors` is current at any moment and does not grow.
            with contextlib.suppress(ValueError):
                self.errors.remove(self._outage_summary)
            self._outage_summary = f"outages: {self.outage_count}, the last after {self.timeline.end_time:.2f} s"
            self.errors.append(self._outage_summary)
            if self._on_outage:
                self._on_outage(cause)
        return self._outage.wait_for_retry(cause)

    def _record_frame_arrival(self) -> None:
        """End any outage. A connection alone does not, because it may never deliver a frame."""
        now = time.monotonic()
        if self._outage:
            self._outage.log_recovery()
            self._outage = None
            self.timeline.restart(now - self._last_frame_time)
            if self._dropper:
                self._dropper.restart()
        self._has_connection_delivered, self._last_frame_time = True, now
        self._received_frame_count += 1

    def _build_frame(
        self, av_frame: Any, index: int, start_time: float, duration: float, orientation: int
    ) -> DecodedFrame:
        pixel_aspect_ratio = self._frame_source.pixel_aspect_ratio
        display_width = max(round(av_frame.width * pixel_aspect_ratio), 1)
        check_image_size(display_width, av_frame.height)
        av_frame = _flatten_alpha(av_frame)
        audio_packets, self.pending_audio_packets = self.pending_audio_packets, []
        return DecodedFrame(
            index=index,
            time=start_time,
            duration=duration,
            rgb=apply_exif_orientation(av_frame.to_ndarray(format="rgb24", width=display_width), orientation),
            av_frame=av_frame,
            orientation=orientation,
            pixel_aspect_ratio=pixel_aspect_ratio,
            audio_packets=audio_packets,
        )


def _describe_corrupt_frames(listed_indices: list[int], total_count: int) -> str:
    description = f"corrupt frames: {', '.join(map(str, listed_indices))}"
    unlisted_count = total_count - len(listed_indices)
    return f"{description} and {unlisted_count} more" if unlisted_count > 0 else description


def _read_orientation(av_frame: Any) -> int | None:
    """Return the EXIF orientation that is nearest to the frame's display matrix, or None if it has no matrix."""
    if (matrix := av_frame.side_data.get("DISPLAYMATRIX")) is None:
        return None
    linear_part = np.frombuffer(matrix, np.int32)[[0, 1, 3, 4]].astype(float)
    return EXIF_ORIENTATIONS[max(EXIF_ORIENTATIONS, key=lambda candidate: linear_part @ candidate)]


def _flatten_alpha(av_frame: Any) -> Any:
    """Composite a frame over white, because a copy has no alpha channel and would reveal its transparent pixels."""
    if not av_frame.format.has_palette and not any(component.is_alpha for component in av_frame.format.components):
        return av_frame
    rgba = av_frame.to_ndarray(format="rgba")
    alpha = rgba[..., 3:].astype(np.uint16)
    if alpha.min() == 255:
        return av_frame
    rgb = 255 - (255 - rgba[..., :3]) * alpha // 255
    return av.VideoFrame.from_ndarray(rgb.astype(np.uint8))
