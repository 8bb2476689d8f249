"""Standard input, named pipes and other files that can be read only once."""

from __future__ import annotations

import io
import os
import re
import select
from collections.abc import Generator
from pathlib import Path
from typing import Any

from edgeface.io.frame_source import FrameSource
from edgeface.io.frames import load_pixels
from edgeface.io.images import ImageFile
from edgeface.io.pyav import av

SEEKING_IMAGE_SIGNATURE = re.compile(
    rb"II[*+]\0|MM\0[*+]|\0\0\x01\0[^\0]\0|....ftyp(?:avi[fs]|hei[cx]|mif1)", re.DOTALL
)
"""The first bytes of TIFF, ICO, AVIF and HEIF, the image formats that cannot be decoded without seeking."""
SIGNATURE_LENGTH = 12
MAX_IMAGE_BYTES = 256 * 2**20
RGBA_CHANNELS = {1: [0, 0, 0], 2: [0, 0, 0, 1], 3: [0, 1, 2], 4: [0, 1, 2, 3]}
"""The channel indices that turn an image with the given channel count into RGB or RGBA."""


def open_pipe(path: Path | None) -> io.FileIO:
    """Open `path`, or standard input if it is None, without waiting for a writer."""
    if path is None or path == Path("/dev/stdin"):
        return io.FileIO(0, closefd=False)
    return io.FileIO(path, opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NONBLOCK", 0)))


class PipeReader:
    """A file object whose reads raise `TimeoutError` after `timeout` seconds without data, except on Windows."""

    def __init__(self, file: io.FileIO, timeout: float) -> None:
        self._file, self._timeout = file, timeout
        self._buffer = b""

    def peek(self, size: int) -> bytes:
        """Return the next `size` bytes, or all that remain, without consuming them."""
        while len(self._buffer) < size and (data := self._read_file(size - len(self._buffer))):
            self._buffer += data
        return self._buffer[:size]

    def read(self, size: int) -> bytes:
        """Return between 1 and `size` bytes, or none at the end of the stream."""
        data, self._buffer = self._buffer[:size], self._buffer[size:]
        return data or self._read_file(size)

    def _read_file(self, size: int) -> bytes:
        if os.name != "nt" and not select.select([self._file], [], [], self._timeout)[0]:
            raise TimeoutError
        return self._file.read(size)


def holds_seeking_image(pipe: PipeReader) -> bool:
    """Return whether the pipe starts with an image that FFmpeg cannot read sequentially."""
    return SEEKING_IMAGE_SIGNATURE.match(pipe.peek(SIGNATURE_LENGTH)) is not None


class PipedImage(FrameSource):
    """The pages of an image file that is read from a pipe into memory, up to `MAX_IMAGE_BYTES`."""

    def __init__(self, pipe: PipeReader) -> None:
        super().__init__()
        self._data = bytearray()
        while chunk := pipe.read(2**20):
            self._data += chunk
            if len(self._data) > MAX_IMAGE_BYTES:
                raise ValueError(f"the piped image exceeds {MAX_IMAGE_BYTES // 2**20} MiB: pass it as a file")

    def read_frames(self) -> Generator[Any]:
        with ImageFile(self._data) as image_file:
            for page in image_file:
                pixels = load_pixels(page.pixels)
                pixels = pixels.take(RGBA_CHANNELS[pixels.shape[2]], axis=2)
                yield av.VideoFrame.from_ndarray(pixels, "rgba" if pixels.shape[2] == 4 else "rgb24")
