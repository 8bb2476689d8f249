"""Opening and inspecting PIL images, and converting them to arrays. Pillow is imported on first use."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import threading
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from edgeface.io.image_limits import MAX_PIXELS, check_image_size

if TYPE_CHECKING:
    from PIL import Image

ORIENTATION_TAG = 0x0112
SUBFILE_TYPE_TAG = 0x00FE
SINGLE_PAGE_FORMATS = ("MPO", "PSD")
"""Formats whose additional frames are previews, depth maps or layers of the first frame."""
STRIP_PIXELS = 1 << 20
"""Larger images are copied out of Pillow in strips, because `np.asarray` holds three copies at its peak."""

_warning_filter_lock = threading.Lock()


def open_pil_image(file: BinaryIO) -> Image.Image:
    """Parse the header of an open file and return the lazily decoded image. The caller closes `file`."""
    from PIL import Image

    register_heif_plugin()
    with _suppress_size_warning():
        return Image.open(file)


@functools.cache
def register_heif_plugin() -> bool:
    """Register the optional HEIC decoder with Pillow, and return whether it is installed."""
    if importlib.util.find_spec("pillow_heif") is None:
        return False
    importlib.import_module("pillow_heif").register_heif_opener()
    return True


def load_pil_image(image: Image.Image) -> None:
    """Check the size of a lazily decoded image, and decode it."""
    from PIL import Image

    check_image_size(*image.size)
    exceeds_pillow_limit = image.width * image.height > (Image.MAX_IMAGE_PIXELS or MAX_PIXELS)
    # The suppression holds a lock, so using it for every image would serialize decoding.
    with _suppress_size_warning() if exceeds_pillow_limit else contextlib.nullcontext():
        image.load()


def is_raw_thumbnail(image: Image.Image) -> bool:
    """Return whether `image` is the thumbnail of a TIFF-based camera raw file, which is all that Pillow decodes."""
    return image.format == "TIFF" and bool(image.getexif().get(SUBFILE_TYPE_TAG, 0) & 1)


def get_page_count(image: Image.Image) -> int:
    """Return the number of animation frames or pages."""
    return 1 if image.format in SINGLE_PAGE_FORMATS else getattr(image, "n_frames", 1)


def get_exif_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, 1 to 8. A missing or invalid tag counts as 1."""
    orientation = image.getexif().get(ORIENTATION_TAG, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def convert_pil_to_array(image: Image.Image) -> np.ndarray:
    """Return (H, W) gray, (H, W, 3) RGB or (H, W, 4) RGBA pixels. Gray images keep their bit depth."""
    if image.mode in ("L", "F") or image.mode.startswith("I;16"):
        return np.asarray(image)
    if image.mode == "I":  # Pillow widens some 16-bit files to 32 bits.
        pixels = np.asarray(image)
        fits_uint16 = pixels.size and pixels.min() >= 0 and pixels.max() < 1 << 16
        return pixels.astype(np.uint16) if fits_uint16 else pixels
    if image.mode != "RGB":
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return _copy_in_strips(image)


def _copy_in_strips(image: Image.Image) -> np.ndarray:
    width, height = image.size
    strip_height = max(STRIP_PIXELS // max(width, 1), 1)
    if height <= strip_height:
        return np.asarray(image)
    pixels = np.empty((height, width, len(image.getbands())), np.uint8)
    for top in range(0, height, strip_height):
        bottom = min(top + strip_height, height)
        pixels[top:bottom] = np.asarray(image.crop((0, top, width, bottom)))
    return pixels


@contextlib.contextmanager
def _suppress_size_warning() -> Iterator[None]:
    """Silence Pillow's warning above 89 megapixels, which phone cameras exceed. `MAX_PIXELS` applies instead."""
    from PIL import Image

    with _warning_filter_lock, warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        yield
