"""Writing an edited copy of a video as MP4. Frames stay in YUV, so unedited pixels keep their colors."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgeface.io.audio_copy import AudioTrack, add_audio_track
from edgeface.io.mp4 import remove_incomplete_fragment
from edgeface.io.pyav import av
from edgeface.io.video_reader import DecodedFrame, VideoReader
from edgeface.ops.drawing import GREEN
from edgeface.ops.orientation import apply_exif_orientation
from edgeface.utils.atomic_write import write_atomically
from edgeface.utils.signals import defer_signals

FILE_OPTIONS = {"movflags": "write_colr"}
"""The container must store the color tags, because an MPEG-4 Part 2 stream does not."""
RECORDING_OPTIONS = {"movflags": "write_colr+hybrid_fragmented", "frag_duration": "500000", "flush_packets": "1"}
"""The file is playable at any moment, except for its last half second, and becomes a plain MP4 when it is closed."""
DEFAULT_QUALITY = 75
QUALITY_LEVELS = (1, DEFAULT_QUALITY, 100)
"""Points on JPEG's quality scale, between which the encoders' settings are interpolated."""
X264_RATE_FACTORS = (45, 23, 8)
MPEG4_QUANTIZERS = (31, 4, 1)
RGB_COLORSPACE, BT709_COLORSPACE, BT2020_COLORSPACE = 0, 1, 9
"""Values of FFmpeg's `AVColorSpace`."""
COLOR_MATRICES = {BT709_COLORSPACE: "ITU709", BT2020_COLORSPACE: "BT2020"}
"""PyAV's names for the matrices other than its default, BT.601."""
COLOR_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")


class Plane(NamedTuple):
    """The Y, U or V plane of an upright frame."""

    pixels: np.ndarray
    """A writable (height, width, 1) view, of uint8 or of 10-bit uint16. The chroma planes have half the resolution."""
    green: int
    """This plane's value for green."""
    black: int
    """This plane's value for black."""


class EncoderConfig(NamedTuple):
    """A video encoder with its settings."""

    name: str
    options: dict[str, str]
    time_base: Fraction
    supports_10_bit: bool


def select_encoder(quality: int, is_live: bool) -> EncoderConfig:
    """Return x264 or, where PyAV lacks it (its armv7l wheel), FFmpeg's built-in MPEG-4 Part 2 encoder.

    Args:
        quality: From 1 to 100.
        is_live: Whether each frame must be encoded without delay.
    """
    if "libx264" in av.codecs_available:
        options = {"preset": "veryfast", "crf": str(np.interp(quality, QUALITY_LEVELS, X264_RATE_FACTORS))}
        if is_live:
            options["tune"] = "zerolatency"
        return EncoderConfig("libx264", options, Fraction(1, 90_000), supports_10_bit=True)
    quantizer = str(round(np.interp(quality, QUALITY_LEVELS, MPEG4_QUANTIZERS)))
    # MPEG-4 limits the time base's denominator to 65,535.
    return EncoderConfig("mpeg4", {"qmin": quantizer, "qmax": quantizer}, Fraction(1, 60_000), supports_10_bit=False)


@contextlib.contextmanager
def open_video_writer(path: Path, reader: VideoReader, quality: int | None = None) -> Iterator[VideoWriter]:
    """Yield a writer for a copy of `reader` without metadata, and close it on exit.

    The copy of a file appears at `path` only when it is complete. The recording of a live source is written in place,
    and remains playable whatever ends it.

    Args:
        quality: From 1 to 100. The default is 75.

    Raises:
        OSError: If the copy cannot be written, for example because the disk is full.
    """
    try:
        with contextlib.nullcontext(path) if reader.is_live else write_atomically(path) as output_path:
            writer = VideoWriter(output_path, reader, quality)
            try:
                yield writer
            finally:
                with defer_signals():
                    writer.close()
    except av.FFmpegError as error:
        if reader.is_live and writer.is_started:
            with contextlib.suppress(OSError):  # The write error is the one to report.
                remove_incomplete_fragment(path)
        raise OSError(f"cannot write {path}: {error.strerror}") from error


class VideoWriter:
    """Encodes the frames and audio of a `VideoReader`. Create it with `open_video_writer`.

    The first frame determines the size and the color format. A later frame of another shape is letterboxed.
    """

    def __init__(self, path: Path, reader: VideoReader, quality: int | None) -> None:
        self._path, self._reader = path, reader
        self._encoder = select_encoder(quality or DEFAULT_QUALITY, reader.is_live)
        self._container: Any = None
        self._audio_tracks: dict[Any, AudioTrack] = {}
        """By source stream."""
        self._durations: dict[int, int] = {}
        """Of the frames inside the encoder, by presentation timestamp. Both are in the encoder's time base."""
        self._last_pts = -1
        self._end_time = 0.0

    @property
    def is_started(self) -> bool:
        """Whether the output file has been opened, which happens at the first frame."""
        return self._container is not None

    @contextlib.contextmanager
    def edit_frame(self, frame: DecodedFrame) -> Iterator[list[Plane]]:
        """Yield the Y, U and V planes of a copy of `frame` for editing, and then encode them.

        The planes cover the same area as `frame.rgb`, but their resolution can differ from it in either direction.
        """
        if not self.is_started:
            with defer_signals():
                self._start_output(frame)
        output_frame = av.VideoFrame(self._stream.cctx.width, self._stream.cctx.height, self._pixel_format)
        yield self._copy_pixels(frame, output_frame)
        self._pad_to_even_size(output_frame)
        with defer_signals():
            output_frame.time_base = self._encoder.time_base
            output_frame.pts = self._last_pts = max(self._to_ticks(frame.time), self._last_pts + 1)
            self._durations[self._last_pts] = max(self._to_ticks(frame.duration), 1)
            self._end_time = frame.time + frame.duration
            self._encode_frame(output_frame)
            self._write_audio(frame.audio_packets, self._end_time)

    def close(self) -> None:
        """Flush the encoders and finalize the file."""
        if not self.is_started:
            return
        with self._container:
            if self._last_pts < 0:
                return
            source_end_time = self._reader.end_time
            if source_end_time is not None and self._to_ticks(source_end_time) > self._last_pts:
                self._durations[self._last_pts] = self._to_ticks(source_end_time) - self._last_pts
            self._encode_frame(None)
            # The audio may outlast the video, unless reading was stopped early.
            audio_end_time = self._end_time if source_end_time is None else math.inf
            self._write_audio(self._reader.pending_audio_packets, audio_end_time)
            for track in self._audio_tracks.values():
                track.flush()

    def _start_output(self, first_frame: DecodedFrame) -> None:
        self._width, self._height, self._pixel_aspect_ratio = _get_upright_geometry(first_frame)
        is_10_bit = first_frame.av_frame.format.components[0].bits > 8 and self._encoder.supports_10_bit
        self._pixel_format = "yuv420p10le" if is_10_bit else "yuv420p"
        self._color_tags = _select_color_tags(first_frame.av_frame)
        self._green_yuv, self._black_yuv = self._convert_color(GREEN), self._convert_color((0, 0, 0))

        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.unlink(missing_ok=True)  # FFmpeg would write through a link.
        options = RECORDING_OPTIONS if self._reader.is_live else FILE_OPTIONS
        self._container = av.open(f"file:{self._path}", "w", format="mp4", container_options=options)
        self._stream = self._container.add_stream(self._encoder.name, self._reader.frame_rate, self._encoder.options)
        codec = self._stream.cctx
        codec.width, codec.height = self._width + self._width % 2, self._height + self._height % 2
        codec.pix_fmt, codec.sample_aspect_ratio = self._pixel_format, self._pixel_aspect_ratio
        codec.time_base = self._encoder.time_base
        codec.max_b_frames = 0  # MP4 cannot store the duration of a last frame that is out of order.
        for tag, value in self._color_tags.items():
            setattr(codec, tag, value)
        origin = self._reader.timeline.origin or 0.0
        for stream in self._reader.audio_streams:
            self._audio_tracks[stream] = add_audio_track(self._container, stream, origin, self._reader.errors)
        self._container.start_encoding()

    def _copy_pixels(self, frame: DecodedFrame, output_frame: Any) -> list[Plane]:
        """Center `frame` upright in `output_frame`, and return the views that hold it."""
        width, height = self._fit_size(frame)
        stored_size = (height, width) if _swaps_axes(frame) else (width, height)
        source_arrays = _view_planes(self._convert_frame(frame.av_frame, *stored_size))
        # Even offsets keep the chroma planes aligned with the luma plane.
        left, top = (self._width - width) // 4 * 2, (self._height - height) // 4 * 2
        planes = []
        for index, output_array in enumerate(_view_planes(output_frame)):
            if (width, height) != (self._width, self._height):
                output_array.fill(self._black_yuv[index])
            upright = apply_exif_orientation(source_arrays[index], frame.orientation)
            subsampling = 2 if index else 1
            region = output_array[top // subsampling :, left // subsampling :][: upright.shape[0], : upright.shape[1]]
            region[:] = upright
            planes.append(Plane(region[..., None], self._green_yuv[index], self._black_yuv[index]))
        return planes

    def _fit_size(self, frame: DecodedFrame) -> tuple[int, int]:
        """Return the largest width and height, in output pixels, that preserve the frame's displayed aspect ratio."""
        width, height, pixel_aspect_ratio = _get_upright_geometry(frame)
        output_width = width * pixel_aspect_ratio / self._pixel_aspect_ratio
        scale = min(self._width / output_width, Fraction(self._height, height))
        return max(round(output_width * scale), 1), max(round(height * scale), 1)

    def _pad_to_even_size(self, output_frame: Any) -> None:
        """Repeat the last row and column of an odd-sized frame, because 4:2:0 video has an even size."""
        luma = _view_planes(output_frame)[0]
        luma[self._height :] = luma[self._height - 1]
        luma[:, self._width :] = luma[:, self._width - 1 : self._width]

    def _convert_frame(self, av_frame: Any, width: int, height: int) -> Any:
        return av_frame.reformat(
            width,
            height,
            self._pixel_format,
            dst_colorspace=COLOR_MATRICES.get(self._color_tags["colorspace"]),
            dst_color_range=self._color_tags["color_range"],
        )

    def _convert_color(self, rgb: tuple[int, int, int]) -> list[int]:
        """Return the Y, U and V values of an RGB color in the output's format."""
        swatch = av.VideoFrame.from_ndarray(np.full((2, 2, 3), rgb, np.uint8))
        return [int(plane[0, 0]) for plane in _view_planes(self._convert_frame(swatch, 2, 2))]

    def _to_ticks(self, seconds: float) -> int:
        return round(seconds / self._encoder.time_base)

    def _encode_frame(self, output_frame: Any) -> None:
        """Encode and mux a frame. None flushes the encoder."""
        for packet in self._stream.encode(output_frame):
            packet.duration = self._durations.pop(packet.pts)
            self._container.mux(packet)

    def _write_audio(self, packets: list[Any], end_time: float) -> None:
        for packet in packets:
            self._audio_tracks[packet.stream].add_packet(packet)
        for track in self._audio_tracks.values():
            track.write_until(end_time)


def _swaps_axes(frame: DecodedFrame) -> bool:
    return frame.orientation > 4


def _get_upright_geometry(frame: DecodedFrame) -> tuple[int, int, Fraction]:
    """Return the width, height and pixel aspect ratio of the stored frame after its orientation is applied."""
    if _swaps_axes(frame):
        return frame.av_frame.height, frame.av_frame.width, 1 / frame.pixel_aspect_ratio
    return frame.av_frame.width, frame.av_frame.height, frame.pixel_aspect_ratio


def _select_color_tags(av_frame: Any) -> dict[str, int]:
    """Return the values of `COLOR_TAGS` for a YUV copy of the frame."""
    tags = {tag: getattr(av_frame, tag) for tag in COLOR_TAGS}
    if av_frame.format.is_rgb or av_frame.format.has_palette or av_frame.colorspace == RGB_COLORSPACE:
        tags |= {"colorspace": BT709_COLORSPACE, "color_range": av.video.reformatter.ColorRange.MPEG}
    elif av_frame.format.name.startswith(("yuvj", "gray")):
        tags["color_range"] = av.video.reformatter.ColorRange.JPEG
    return tags


def _view_planes(av_frame: Any) -> list[np.ndarray]:
    """Return a (height, width) view of each plane of a planar frame."""
    dtype = np.dtype("<u2" if av_frame.format.components[0].bits > 8 else "u1")
    return [
        np.ndarray((plane.height, plane.width), dtype, plane, strides=(plane.line_size, dtype.itemsize))
        for plane in av_frame.planes
    ]
