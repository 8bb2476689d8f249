"""Demuxing and decoding of a PyAV container, with detection of truncation and disconnection."""

from __future__ import annotations

import contextlib
import errno
import struct
import time
from collections.abc import Generator, Iterator
from fractions import Fraction
from typing import Any

from edgeface.io.frame_source import DEFAULT_FRAME_RATE, DISCONNECTED, FrameSource, ReadError, describe_timeout
from edgeface.io.image_limits import check_image_size
from edgeface.io.pyav import av
from edgeface.io.sources import Source
from edgeface.io.timing import record_arrival_times

TEXT_CODECS = ("ansi", "bintext", "xbin", "idf")
"""FFmpeg renders text files as video with these codecs."""
MJPEG_FORMATS = ("mpjpeg", "mjpeg", "jpeg_pipe")
"""These formats have neither timestamps nor a frame rate, and FFmpeg assumes 25 frames per second."""
ARRIVAL_TIME_BASE = Fraction(1, 90_000)
MIN_TRUNCATED_FRAMES, MIN_TRUNCATED_SECONDS = 3, 0.2
"""A stream is truncated if it falls short of its declared duration by more than both of these."""


def list_video_streams(container: Any) -> list[Any]:
    """Return the video streams, without cover art, thumbnails and text. The one that a player shows is first."""
    disposition = av.stream.Disposition
    auxiliary = disposition.attached_pic | disposition.timed_thumbnails | disposition.still_image
    streams = [
        stream
        for stream in container.streams.video
        if not stream.disposition & auxiliary and not (stream.cctx and stream.cctx.name in TEXT_CODECS)
    ]
    best_stream = container.streams.best("video")
    return sorted(streams, key=lambda stream: (stream.cctx is None, stream is not best_stream))


def is_mjpeg_camera(container: Any) -> bool:
    """Return whether the container of a URL is an endless sequence of JPEG images, rather than a file of them."""
    return container.format.name in MJPEG_FORMATS and (container.size or 0) <= 0


def describe_error(error: Any) -> str:
    """Return the cause of an `OSError` or an `av.FFmpegError` without its file name, which may be a secret URL."""
    return str(error.strerror or error)


class VideoDecoder(FrameSource):
    """Decodes the main video stream of a container.

    Args:
        container: An open PyAV input container.
        source: The source from which `container` was opened.
        stack: Stops the receiver thread on exit, and must then close `container`.
        keep_audio: Whether to yield audio packets.
        timeout: The read timeout in seconds with which `container` was opened.
    """

    def __init__(
        self, container: Any, source: Source, stack: contextlib.ExitStack, *, keep_audio: bool, timeout: float
    ) -> None:
        super().__init__()
        self._container = container
        self._stack = stack.enter_context(contextlib.ExitStack())
        self._timeout = None if source.is_file else timeout
        self._stream = self._select_video_stream()
        self._codec = self._stream.cctx
        check_image_size(self._codec.width, self._codec.height)
        self.audio_streams = self._select_audio_streams() if keep_audio else []

        self._is_realtime = source.is_realtime
        self._is_mjpeg_camera = source.url is not None and is_mjpeg_camera(container)
        self._is_raw_webcam = source.camera is not None and self._codec.name == "rawvideo"
        self.is_endless = (self._is_realtime or self._is_mjpeg_camera) and not container.duration
        # Frame threading delays each frame by one frame per thread.
        self._codec.thread_type = "SLICE" if self._is_realtime or self._is_mjpeg_camera else "AUTO"
        self.frame_rate = _to_fraction(self._stream.guessed_rate or self._stream.average_rate or DEFAULT_FRAME_RATE)
        self.pixel_aspect_ratio = _to_fraction(self._stream.sample_aspect_ratio or 1)
        # The container's ratio overrides the codec's, which can change in mid-stream.
        self._follows_codec_aspect_ratio = self.pixel_aspect_ratio == _to_fraction(self._codec.sample_aspect_ratio or 1)
        self._crop_margins = self._codec.coded_side_data.get("frame_cropping")
        self._demuxed_end_time = 0.0

    def _select_video_stream(self) -> Any:
        streams = list_video_streams(self._container)
        if not streams:
            raise ValueError("no video stream was found")
        main_stream, *other_streams = streams
        if main_stream.cctx is None:
            raise ValueError("unsupported video codec: convert the video to H.264")
        if self._container.format.name not in ("hls", "dash"):  # Their streams are the same video at other bit rates.
            self.errors += [
                f"video stream {stream.index} was skipped, because only stream {main_stream.index} is processed: "
                f"extract it with `ffmpeg -i INPUT -map 0:{stream.index} -c copy OUTPUT`"
                for stream in other_streams
            ]
        return main_stream

    def _select_audio_streams(self) -> list[Any]:
        streams = self._container.streams.audio
        self.errors += [
            f"audio stream {stream.index} was skipped: unsupported codec" for stream in streams if stream.cctx is None
        ]
        return [stream for stream in streams if stream.cctx]

    def read_frames(self) -> Generator[Any]:
        packets = self._demux_packets()
        if self._is_mjpeg_camera:
            packets = self._assign_arrival_times(packets)
        try:
            for packet in packets:
                if packet.stream is self._stream:
                    yield from self._decode_packet(packet)
                else:
                    yield packet
        except ReadError:
            yield from self._decode_packet(None)
            raise
        yield from self._decode_packet(None)

    def _demux_packets(self) -> Iterator[Any]:
        """Yield the packets of the selected streams."""
        request_time = time.monotonic()
        try:
            for packet in self._container.demux():
                if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    end_time = float((timestamp + (packet.duration or 0)) * packet.time_base)
                    self._demuxed_end_time = max(self._demuxed_end_time, end_time)
                if packet.size and (packet.stream is self._stream or packet.stream in self.audio_streams):
                    yield _copy_packet(packet) if self._is_raw_webcam else packet
                if packet.size:  # The empty packets that follow a failed read must not reset the timeout.
                    request_time = time.monotonic()
        except (av.FFmpegError, OSError) as error:
            # An HTTP response without a length ends with EIO.
            cause = DISCONNECTED if self._is_mjpeg_camera and error.errno == errno.EIO else describe_error(error)
        else:
            if not self._is_end_premature():
                return
            cause = DISCONNECTED
        # The error with which FFmpeg reports a timeout depends on the protocol.
        if self._timeout is not None and time.monotonic() - request_time >= self._timeout:
            cause = describe_timeout(self._timeout)
        raise ReadError(cause)

    def _is_end_premature(self) -> bool:
        """FFmpeg reports a closed connection as the end of the file, but only a camera's recordings have an end."""
        if not (self._is_realtime or self._is_mjpeg_camera):
            return False
        return not self._container.duration or self._falls_short_of(self._container.duration / av.time_base)

    def _falls_short_of(self, declared_duration: float) -> bool:
        tolerance = max(float(MIN_TRUNCATED_FRAMES / self.frame_rate), MIN_TRUNCATED_SECONDS)
        return declared_duration - self._demuxed_end_time > tolerance

    def _assign_arrival_times(self, packets: Iterator[Any]) -> Iterator[Any]:
        previous_pts = None
        arrivals = self._stack.enter_context(contextlib.closing(record_arrival_times(packets)))
        for packet, arrival_time in arrivals:
            pts = round(arrival_time / ARRIVAL_TIME_BASE)
            if previous_pts is None:
                duration = 0
            else:
                pts = max(pts, previous_pts + 1)
                duration = pts - previous_pts  # The next interval is not known yet.
            packet.time_base, packet.pts, packet.dts, packet.duration = ARRIVAL_TIME_BASE, pts, pts, duration
            previous_pts = pts
            yield packet

    def _decode_packet(self, packet: Any) -> list[Any]:
        """Return the frames that `packet` completes, or `[None]` if it is corrupt. None flushes the decoder."""
        try:
            frames = self._codec.decode(packet)
        except (av.error.PatchWelcomeError, av.error.NotImplementedError):
            raise ReadError(f"unsupported feature of the {self._codec.name} codec") from None
        except av.FFmpegError:
            return [None]
        if self._follows_codec_aspect_ratio and self._codec.sample_aspect_ratio:
            self.pixel_aspect_ratio = _to_fraction(self._codec.sample_aspect_ratio)
        for frame in frames:
            frame.pts = frame.best_effort_timestamp
            frame.time_base = ARRIVAL_TIME_BASE if self._is_mjpeg_camera else self._stream.time_base
            if self._crop_margins:
                _crop_frame(frame, self._crop_margins)
        return frames

    def verify_duration(self, decoded_duration: float) -> float:
        container, stream = self._container, self._stream
        if self._is_realtime or container.duration_estimation_method != "stream":
            return decoded_duration  # The source does not declare a duration.
        declared_duration = (container.duration or 0) / av.time_base
        if container.format.name == "avi":
            # FFmpeg shortens the duration of a truncated AVI file, but not its frame count.
            declared_duration = float(stream.frames * stream.time_base)
        if "mp4" in container.format.name:
            file_size = container.size or 0
            is_truncated = file_size > 0 and any(entry.pos + entry.size > file_size for entry in stream.index_entries)
            if stream.duration and not is_truncated:
                return float(stream.duration * stream.time_base)  # Reordered frames can have each other's durations.
        else:
            is_truncated = self._falls_short_of(declared_duration)
        if is_truncated:
            self.errors.append(f"the video is truncated after {decoded_duration:.2f} of {declared_duration:.2f} s")
        return decoded_duration


def _copy_packet(packet: Any) -> Any:
    """A raw frame shares its packet's memory, which V4L2 unmaps when the webcam is closed for a reconnection."""
    copy = av.Packet(packet.size)
    copy.update(packet)
    for attribute in ("stream", "time_base", "pts", "dts", "duration", "is_keyframe", "is_corrupt"):
        setattr(copy, attribute, getattr(packet, attribute))
    return copy


def _crop_frame(frame: Any, margins: bytes) -> None:
    """Apply a container's cropping (QuickTime's `clap`, Matroska's `PixelCrop`), which decoders do not apply."""
    top, bottom, left, right = struct.unpack("<4I", margins)
    if left + right >= frame.width or top + bottom >= frame.height:
        raise ReadError(f"the container's cropping removes all of a {frame.width}x{frame.height} frame")
    frame.crop_top, frame.crop_bottom, frame.crop_left, frame.crop_right = top, bottom, left, right
    frame.apply_cropping(unaligned=True)


def _to_fraction(rational: Any) -> Fraction:
    return Fraction(rational.numerator, rational.denominator)
