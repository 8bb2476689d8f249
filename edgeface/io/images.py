"""Reading image files."""

from __future__ import annotations

import contextlib
import io
import os
import stat
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np

from edgeface.io.color_16bit import is_16bit_color, read_16bit_color, read_16bit_ppm
from edgeface.io.image_containers import read_color_tags
from edgeface.io.image_limits import check_image_size, read_encoded_bytes
from edgeface.io.panorama import parse_panorama
from edgeface.io.pil_images import (
    ORIENTATION_TAG,
    convert_pil_to_array,
    get_exif_orientation,
    get_page_count,
    is_raw_thumbnail,
    load_pil_image,
    open_pil_image,
)
from edgeface.io.unsupported_formats import describe_unsupported_format
from edgeface.ops.orientation import TRANSPOSING_ORIENTATIONS, apply_exif_orientation
from edgeface.ops.tone_mapping import tone_map_to_srgb

if TYPE_CHECKING:
    from PIL import Image

type EncodedImage = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO
"""An image file, given as a path, its content or a binary file object."""

JPEG_DOWNSCALE_FACTORS = (1, 2, 4, 8)
_SENSOR_HIGH_BYTE_LIMIT = 16
"""The high byte of a sample with at most 12 significant bits is less than this."""


class ImagePage(NamedTuple):
    """A still image, one frame of an animation or one page of a TIFF file."""

    pixels: np.ndarray
    """Upright (H, W), (H, W, 3) or (H, W, 4) array: uint8, or uint16 for 16-bit gray and 10- or 12-bit sensor data."""
    orientation: int = 1
    """The EXIF orientation that was applied."""
    icc_profile: bytes | None = None
    duration_ms: float = 0


class ImageFile(contextlib.AbstractContextManager["ImageFile"]):
    """An open image file whose pages are decoded on demand. HDR pages are tone-mapped to sRGB.

    Attributes:
        page_count: Number of animation frames or pages.
        loop_count: Number of times that an animation plays, or 0 for no limit.
        downscale_factors: Values that `read_first_page` accepts. A larger factor decodes faster.
        panorama: The projection of an equirectangular panorama, or None for any other image.

    Raises:
        OSError: If the file cannot be opened.
        ValueError: If it is corrupt, too large or in an unsupported format. Decoding a page can raise this too.
    """

    def __init__(self, source: EncodedImage) -> None:
        self._name = os.fspath(source) if isinstance(source, (str, os.PathLike)) else "the given bytes"
        with contextlib.ExitStack() as stack:
            self._file = stack.enter_context(_open_seekable(source))
            with wrap_decoding_errors(self._name, self._file):
                self._image = open_pil_image(self._file)
                if is_raw_thumbnail(self._image):
                    raise ValueError("only the thumbnail of a raw file can be read")
                check_image_size(*self._image.size)
                self.page_count = get_page_count(self._image)
            stack.pop_all()
        self.loop_count: int = self._image.info.get("loop", 0)
        self.panorama = parse_panorama(self._image.info.get("xmp"))
        self.downscale_factors = JPEG_DOWNSCALE_FACTORS if self._image.format in ("JPEG", "MPO") else (1,)

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[ImagePage]:
        if self.page_count == 1:
            yield self.read_first_page()
            return
        for page_index in range(self.page_count):
            with wrap_decoding_errors(self._name, self._file):
                self._image.seek(page_index)
                page = self._decode_page(self._image)
            yield page

    @property
    def wraps_around(self) -> bool:
        """Whether the image is a still 360-degree panorama, whose right edge continues at its left edge."""
        return self.panorama is not None and self.panorama.wraps_around and self.page_count == 1

    def get_upright_size(self) -> tuple[int, int]:
        """Return the width and height after the EXIF orientation is applied."""
        width, height = self._image.size
        if self._image.format == "TIFF":  # Pillow reports the upright size for this format.
            return width, height
        with wrap_decoding_errors(self._name, self._file):
            is_transposed = get_exif_orientation(self._image) in TRANSPOSING_ORIENTATIONS
        return (height, width) if is_transposed else (width, height)

    def read_first_page(self, downscale_factor: int = 1) -> ImagePage:
        """Decode the page that a viewer shows first. No other method can be called afterwards."""
        image = self._image
        del self._image  # Frees Pillow's copy of the pixels on return.
        with wrap_decoding_errors(self._name, self._file):
            if downscale_factor > 1:
                image.draft(None, (image.width // downscale_factor, image.height // downscale_factor))
            return self._decode_page(image)

    def _decode_page(self, image: Image.Image) -> ImagePage:
        # Pillow's own decoder for 16-bit color PPM is written in Python, and is slow.
        if image.format == "PPM" and (samples := read_16bit_ppm(self._file, *image.size)) is not None:
            high_bytes = (samples >> 8).astype(np.uint8)
            return ImagePage(samples if _is_sensor_data(high_bytes) else high_bytes)

        color_tags = read_color_tags(image, self._file)
        has_low_bytes = is_16bit_color(image, self._file)
        pixels, orientation = self._decode_upright(image)
        icc_profile = image.info.get("icc_profile") if image.mode in ("RGB", "RGBA", "P") else None
        if color_tags is not None and color_tags.is_hdr:
            pixels, icc_profile = tone_map_to_srgb(pixels, color_tags), None
        elif has_low_bytes and _is_sensor_data(pixels):
            pixels = apply_exif_orientation(read_16bit_color(image, self._file), orientation)
        return ImagePage(pixels, orientation, icc_profile, image.info.get("duration", 0))

    def _decode_upright(self, image: Image.Image) -> tuple[np.ndarray, int]:
        """Return the upright pixels and the EXIF orientation that was applied."""
        from PIL import ImageOps

        # Loading a TIFF page applies its orientation and removes the tag.
        tiff_orientation = get_exif_orientation(image) if image.format == "TIFF" else None
        load_pil_image(image)
        if self.page_count > 1:
            image = image.copy()
        orientation = tiff_orientation or get_exif_orientation(image)
        # `exif_transpose` serializes the remaining tags, and fails on any tag of an unexpected type.
        exif = image.getexif()
        for tag in set(exif) - {ORIENTATION_TAG}:
            del exif[tag]
        ImageOps.exif_transpose(image, in_place=True)
        return convert_pil_to_array(image), orientation


@contextlib.contextmanager
def wrap_decoding_errors(name: str, file: BinaryIO | None = None) -> Iterator[None]:
    """Convert any decoder exception except `MemoryError` to a `ValueError` that names the image.

    Args:
        name: Path or description of the image.
        file: The open image file, if available, which is examined to tell an unsupported format from corruption.
    """
    from PIL import UnidentifiedImageError

    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Pillow's plugins raise many exception types.
        reason = None if file is None or file.closed else describe_unsupported_format(file)
        if reason is None and isinstance(error, UnidentifiedImageError):
            reason = "the file is empty, corrupt or not in a supported image format"
        raise ValueError(f"cannot decode {name}: {reason or str(error) or type(error).__name__}") from error


def _open_seekable(source: EncodedImage) -> BinaryIO:
    """Open a regular file in place. Buffer any other source, because Pillow would read a pipe without a limit."""
    if not isinstance(source, (str, os.PathLike)):
        return io.BytesIO(read_encoded_bytes(source))
    if stat.S_ISREG(os.stat(source).st_mode):
        return open(source, "rb")
    with open(source, "rb") as stream:
        return io.BytesIO(read_encoded_bytes(stream))


def _is_sensor_data(high_bytes: np.ndarray) -> bool:
    """Return whether the (H, W, 3 or 4) high bytes of a 16-bit image indicate at most 12 bits, hot pixels aside."""
    return bool(np.quantile(high_bytes[::8, ::8, :3], 0.99) < _SENSOR_HIGH_BYTE_LIMIT)
