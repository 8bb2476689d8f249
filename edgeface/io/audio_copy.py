"""Copying an audio stream into an MP4 file, without the samples that the source's edit list excludes."""

from __future__ import annotations

import abc
from collections import deque
from fractions import Fraction
from typing import Any

from edgeface.io.pyav import av
from edgeface.io.timing import Timeline

MP4_AUDIO_CODECS = ("aac", "mp3", "ac3", "eac3", "alac", "opus", "flac")
MAX_PRIMING_PACKETS = 2
"""The number of leading packets that an edit list excludes for encoder delay, which is up to 2,112 samples in AAC."""
DECODER_PARAMETERS = ("sample_rate", "layout", "extradata", "block_align", "bit_rate", "bits_per_coded_sample")
AAC_SAMPLE_RATE = 48_000
MAX_TIMESTAMP_JITTER = 0.002
"""Seconds by which consecutive audio frames may overlap through the rounding of their timestamps."""


def add_audio_track(container: Any, source_stream: Any, origin: float, errors: list[str]) -> AudioTrack:
    """Add a copy of `source_stream` to the PyAV output `container`.

    The audio is transcoded to AAC if MP4 cannot hold its codec or if it is trimmed. A compressed packet cannot be cut,
    and its decoding depends on the previous one, so remuxed packets would still contain trimmed samples.

    Args:
        origin: The source timestamp of the first video frame, in seconds.
        errors: Receives a message if the audio is corrupt.
    """
    is_trimmed = any(entry.is_discard for entry in source_stream.index_entries[MAX_PRIMING_PACKETS:])
    if source_stream.cctx.codec.canonical_name in MP4_AUDIO_CODECS and not is_trimmed:
        return _RemuxedTrack(container, source_stream, origin)
    return _TranscodedTrack(container, source_stream, origin, errors)


class AudioTrack(abc.ABC):
    """An output audio stream, which buffers its data until the video has reached the same time."""

    def __init__(self, container: Any, stream: Any, origin: float) -> None:
        self._container, self._stream = container, stream
        self._timeline = Timeline(origin)
        self._queue: deque[tuple[float, Any]] = deque()
        """Start times in seconds, with their packets or frames."""

    @abc.abstractmethod
    def add_packet(self, packet: Any) -> None:
        """Buffer a packet of the source stream. The packet is not modified, because several copies may share it."""

    def write_until(self, end_time: float) -> None:
        """Write the buffered audio that starts before `end_time`, in seconds."""
        while self._queue and self._queue[0][0] < end_time:
            self._write_item(self._queue.popleft()[1])

    @abc.abstractmethod
    def flush(self) -> None:
        """Write what the encoder has buffered."""

    @abc.abstractmethod
    def _write_item(self, item: Any) -> None: ...


class _RemuxedTrack(AudioTrack):
    def __init__(self, container: Any, source_stream: Any, origin: float) -> None:
        super().__init__(container, container.add_stream_from_template(source_stream), origin)
        self._time_base = source_stream.time_base
        self._packet_count = 0

    def add_packet(self, packet: Any) -> None:
        self._packet_count += 1
        if packet.is_discard and self._packet_count > MAX_PRIMING_PACKETS:
            return  # The index of a fragmented or piped file does not show the trim in advance.
        timestamp = None if packet.pts is None else float(packet.pts * self._time_base)
        start_time = self._timeline.advance(timestamp, float((packet.duration or 0) * self._time_base))
        copy = av.Packet(bytes(packet))
        copy.stream = self._stream
        copy.time_base, copy.duration, copy.is_keyframe = self._time_base, packet.duration, True
        if packet.has_sidedata("skip_samples") and self._packet_count > 1:
            copy.set_sidedata(packet.get_sidedata("skip_samples"))  # It excludes the end of the last packet.
        copy.pts = copy.dts = round(start_time / float(self._time_base))
        self._queue.append((start_time, copy))

    def flush(self) -> None:
        """There is no encoder."""

    def _write_item(self, item: Any) -> None:
        self._container.mux(item)


class _TranscodedTrack(AudioTrack):
    def __init__(self, container: Any, source_stream: Any, origin: float, errors: list[str]) -> None:
        layout = "mono" if source_stream.cctx.channels == 1 else "stereo"
        super().__init__(container, container.add_stream("aac", AAC_SAMPLE_RATE, layout=layout), origin)
        self._errors, self._error_message = errors, f"audio stream {source_stream.index} has corrupt packets"
        self._may_have_edit_list = "mp4" in source_stream.container.format.name
        self._end_time = 0.0
        # Each copy needs a decoder of its own. Decoders drop the samples that an edit list excludes.
        self._decoder = av.CodecContext.create(source_stream.cctx.name, "r")
        self._decoder.pkt_timebase = source_stream.time_base
        for name in DECODER_PARAMETERS:
            if value := getattr(source_stream.cctx, name, None):
                setattr(self._decoder, name, value)

    def add_packet(self, packet: Any) -> None:
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError:
            if self._error_message not in self._errors:
                self._errors.append(self._error_message)
            return
        for frame in frames:
            if self._may_have_edit_list and packet.duration and frame.time is not None:
                frame = _truncate_frame(frame, float((packet.pts + packet.duration) * packet.time_base))
            start_time = self._timeline.advance(frame.time, frame.samples / frame.sample_rate)
            frame.pts, frame.time_base = round(start_time * frame.sample_rate), Fraction(1, frame.sample_rate)
            if self._may_have_edit_list and self._queue:  # The last packet of an edit can overlap the next edit.
                previous_time, previous_frame = self._queue.pop()
                self._queue.append((previous_time, _truncate_frame(previous_frame, start_time)))
            self._queue.append((start_time, frame))

    def write_until(self, end_time: float) -> None:
        """Keep the latest frame buffered, because the next one may truncate it."""
        self._end_time = end_time
        if self._queue:
            super().write_until(min(end_time, self._queue[-1][0]))

    def flush(self) -> None:
        super().write_until(self._end_time)
        self._write_item(None)

    def _write_item(self, item: Any) -> None:
        self._container.mux(self._stream.encode(item))


def _truncate_frame(frame: Any, end_time: float) -> Any:
    """Return the part of an `av.AudioFrame` that precedes `end_time`, in seconds."""
    sample_count = round((end_time - frame.time) * frame.sample_rate)
    if not 0 < sample_count < frame.samples - MAX_TIMESTAMP_JITTER * frame.sample_rate:
        return frame
    pts, time_base, frame.pts = frame.pts, frame.time_base, None  # The FIFO rejects timestamps that do not start at 0.
    fifo = av.AudioFifo()
    fifo.write(frame)
    truncated: Any = fifo.read(sample_count)
    truncated.pts, truncated.time_base = pts, time_base
    return truncated
