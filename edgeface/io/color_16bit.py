"""Decoding of 16-bit color PNG, TIFF and PPM files at full precision.

Pillow has no 16-bit color mode and keeps only the high byte of each sample, in which 10- or 12-bit sensor data is
almost black. These functions locate the pixel data themselves and leave the decompression to Pillow.
"""

from __future__ import annotations

import io
import itertools
import re
import struct
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from edgeface.io.image_containers import iter_png_chunks
from edgeface.io.pil_images import open_pil_image

if TYPE_CHECKING:
    from PIL import Image

_PNG_HEADER = struct.Struct(">16xIIBBxxB")
"""Width, height, bit depth, color type and interlace method."""
_PNG_MODES = {2: "RGB", 6: "RGBA"}
"""Pillow mode of each PNG color type that has three color channels."""
_PPM_HEADER_PATTERN = re.compile(rb"P6(?:(?:\s|#[^\r\n]*+)++\d++){2}(?:\s|#[^\r\n]*+)++65535\s")
_MAX_PPM_HEADER_BYTES = 4096
_TIFF_PLANAR = 2
_TIFF_HORIZONTAL_PREDICTOR = 2
_TIFF_UNCOMPRESSED = 1
_TIFF_BLACK_IS_ZERO = 1


def read_16bit_ppm(file: BinaryIO, width: int, height: int) -> np.ndarray | None:
    """Return the (H, W, 3) uint16 pixels of a binary PPM file, or None if its maximum value is not 65535."""
    file.seek(0)
    header = _PPM_HEADER_PATTERN.match(file.read(_MAX_PPM_HEADER_BYTES))
    if header is None:
        return None
    file.seek(header.end())
    byte_count = height * width * 3 * 2
    data = file.read(byte_count)
    if len(data) < byte_count:
        raise ValueError("image file is truncated")
    return np.frombuffer(data, ">u2").reshape(height, width, 3).astype(np.uint16)


def is_16bit_color(image: Any, file: BinaryIO) -> bool:
    """Return whether `image`, opened from `file`, is a still PNG image or a TIFF page with 16-bit RGB samples."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        from PIL.TiffImagePlugin import BITSPERSAMPLE

        return image.tag_v2[BITSPERSAMPLE][0] == 16
    if image.format != "PNG" or image.is_animated:
        return False
    file.seek(0)
    _, _, bit_depth, color_type, _ = _PNG_HEADER.unpack(file.read(_PNG_HEADER.size))
    return bit_depth == 16 and color_type in _PNG_MODES


def read_16bit_color(image: Image.Image, file: BinaryIO) -> np.ndarray:
    """Return the (H, W, 3 or 4) uint16 pixels, in stored orientation, of an image that satisfies `is_16bit_color`."""
    if image.format == "PNG":
        return _read_png(file)
    return _read_tiff_page(image, file)[..., : len(image.getbands())]


def _read_png(file: BinaryIO) -> np.ndarray:
    from PIL import Image

    file.seek(0)
    width, height, _, color_type, interlace = _PNG_HEADER.unpack(file.read(_PNG_HEADER.size))
    mode = _PNG_MODES[color_type]
    compressed = b"".join(file.read(length) for chunk_type, length in iter_png_chunks(file) if chunk_type == b"IDAT")
    # PNG is big-endian, so the little-endian raw mode selects the low byte.
    high_bytes, low_bytes = (
        np.asarray(Image.frombytes(mode, (width, height), compressed, "zip", raw_mode, interlace))
        for raw_mode in (f"{mode};16B", f"{mode};16L")
    )
    return high_bytes.astype(np.uint16) << 8 | low_bytes


def _read_tiff_page(image: Any, file: BinaryIO) -> np.ndarray:
    from PIL import TiffImagePlugin as tiff

    tags = image.tag_v2
    width, height = tags[tiff.IMAGEWIDTH], tags[tiff.IMAGELENGTH]
    channel_count = tags[tiff.SAMPLESPERPIXEL]
    is_tiled = tiff.TILEOFFSETS in tags
    # A segment is a strip or a tile.
    segment_width = tags[tiff.TILEWIDTH] if is_tiled else width
    segment_height = tags[tiff.TILELENGTH] if is_tiled else tags.get(tiff.ROWSPERSTRIP, height)
    segment_channels = 1 if tags.get(tiff.PLANAR_CONFIGURATION) == _TIFF_PLANAR else channel_count
    offsets = tags[tiff.TILEOFFSETS if is_tiled else tiff.STRIPOFFSETS]
    byte_counts = tags[tiff.TILEBYTECOUNTS if is_tiled else tiff.STRIPBYTECOUNTS]
    compression = tags.get(tiff.COMPRESSION, _TIFF_UNCOMPRESSED)
    has_predictor = compression != _TIFF_UNCOMPRESSED and tags.get(tiff.PREDICTOR) == _TIFF_HORIZONTAL_PREDICTOR

    pixels = np.zeros((height, width, channel_count), np.uint16)
    origins = itertools.product(
        range(0, channel_count, segment_channels), range(0, height, segment_height), range(0, width, segment_width)
    )
    for (channel, top, left), offset, byte_count in zip(origins, offsets, byte_counts):
        target = pixels[top : top + segment_height, left : left + segment_width, channel : channel + segment_channels]
        file.seek(offset)
        samples = _decompress_tiff_segment(
            file.read(byte_count), tags.prefix, compression, segment_width * segment_channels, len(target)
        )
        segment = samples.reshape(len(target), segment_width, segment_channels)[:, : target.shape[1]]
        target[:] = segment.cumsum(axis=1, dtype=np.uint16) if has_predictor else segment
    return pixels


def _decompress_tiff_segment(
    data: bytes, byte_order: bytes, compression: int, samples_per_row: int, row_count: int
) -> np.ndarray:
    """Decode a segment as a 16-bit gray TIFF file, which Pillow reads at full precision."""
    from PIL import TiffImagePlugin as tiff

    tags = tiff.ImageFileDirectory_v2(prefix=byte_order)
    tags[tiff.IMAGEWIDTH] = samples_per_row
    tags[tiff.IMAGELENGTH] = tags[tiff.ROWSPERSTRIP] = row_count
    tags[tiff.BITSPERSAMPLE] = 16
    tags[tiff.COMPRESSION] = compression
    tags[tiff.PHOTOMETRIC_INTERPRETATION] = _TIFF_BLACK_IS_ZERO
    tags[tiff.STRIPOFFSETS] = 0  # Relative to the end of the directory.
    tags[tiff.STRIPBYTECOUNTS] = len(data)
    gray_file = io.BytesIO()
    tags.save(gray_file)
    gray_file.write(data)
    return np.asarray(open_pil_image(gray_file))
