"""Limits on the memory that one input image may use."""

from __future__ import annotations

import contextlib
import io
from typing import BinaryIO

MAX_PIXELS = 150_000_000
MAX_STREAM_BYTES = 512 << 20
"""Limit for an image from a pipe or a file object, which is buffered in memory before it is decoded."""
_READ_CHUNK_BYTES = 1 << 20


def check_image_size(width: int, height: int) -> None:
    """Raise `ValueError` if an image has more than `MAX_PIXELS` pixels."""
    if width * height > MAX_PIXELS:
        raise ValueError(
            f"the image is {width}x{height}, over the limit of {MAX_PIXELS // 10**6} megapixels: downscale or tile it"
        )


def read_encoded_bytes(source: bytes | bytearray | memoryview | BinaryIO) -> bytes:
    """Return the content of a buffer or a binary file object.

    A seekable file object is read from its start, as in Pillow, so the same object can be passed again.

    Raises:
        ValueError: If a file object has more than `MAX_STREAM_BYTES` bytes.
    """
    if isinstance(source, (bytes, bytearray, memoryview)):
        return bytes(source)
    if isinstance(source, io.TextIOBase):
        raise TypeError("the file was opened in text mode: open it with mode 'rb'")
    with contextlib.suppress(AttributeError, OSError):
        source.seek(0)
    content = io.BytesIO()
    while chunk := source.read(_READ_CHUNK_BYTES):
        content.write(chunk)
        if content.tell() > MAX_STREAM_BYTES:
            raise ValueError(
                f"the stream exceeds {MAX_STREAM_BYTES >> 20} MiB, the limit for an image from a pipe or file object: "
                "pass the path of a regular file or, for a video, a pipe without an image suffix"
            )
    return content.getvalue()
