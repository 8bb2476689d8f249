"""Conversion of every accepted frame type to the uint8 array that the C++ core reads."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any, NamedTuple, TypeIs

import numpy as np

from edgeface.io.image_limits import check_image_size, read_encoded_bytes
from edgeface.io.images import EncodedImage, ImageFile, wrap_decoding_errors
from edgeface.io.pil_images import convert_pil_to_array, get_exif_orientation, load_pil_image
from edgeface.ops.orientation import INVERSE_ORIENTATION
from edgeface.ops.pixel_formats import convert_uint16_to_uint8, select_three_channels

if TYPE_CHECKING:
    from PIL.Image import Image

type Frame = np.ndarray | Image | EncodedImage


class LoadedFrame(NamedTuple):
    pixels: np.ndarray
    """(H, W, 1 to 4) uint8 array. A file is read upright, and a PIL image in its stored orientation."""
    alternate_orientation: int
    """The EXIF orientation that maps `pixels` from upright to stored, or from stored to upright. 1 for an array."""


def load_frame(frame: Frame) -> LoadedFrame:
    """Validate and decode an array, a PIL image or an image file. A uint8 array is not copied.

    Raises:
        TypeError: If `frame` or its dtype is not supported.
        ValueError: If it has an invalid shape, is too large or cannot be decoded.
    """
    if isinstance(frame, np.ndarray):
        return LoadedFrame(_convert_array(frame), 1)
    if is_encoded_image(frame):
        with ImageFile(frame) as image_file:
            return decode_first_frame(image_file)
    if _is_pil_image(frame):
        with wrap_decoding_errors(_describe_pil_image(frame)):
            load_pil_image(frame)
            pixels, orientation = convert_pil_to_array(frame), get_exif_orientation(frame)
        return LoadedFrame(_convert_array(pixels), orientation)
    if frame is None:
        raise TypeError("the frame is None, which cv2.imread and cameras return on failure: check the path or device")
    raise TypeError(f"expected a NumPy array, a PIL image or a file, got {type(frame).__name__}: try numpy.asarray")


def load_pixels(frame: Frame) -> np.ndarray:
    """Return the (H, W, 1 to 4) uint8 pixels of `load_frame(frame)`."""
    return _convert_array(frame) if isinstance(frame, np.ndarray) else load_frame(frame).pixels


def load_rgb(frame: Frame) -> np.ndarray:
    """Return a frame as (H, W, 3) uint8 pixels. An array keeps its channel order, which may be BGR."""
    return select_three_channels(load_pixels(frame))


def decode_first_frame(image_file: ImageFile, downscale_factor: int = 1) -> LoadedFrame:
    """Decode the first page of an open file, reduced by one of its `downscale_factors`."""
    page = image_file.read_first_page(downscale_factor)
    return LoadedFrame(_convert_array(page.pixels), INVERSE_ORIENTATION[page.orientation])


def copy_frame(frame: Any) -> Any:
    """Return a frame that stays valid if the caller reuses the buffer, seeks the PIL image or closes the file.

    Paths and unsupported objects are returned unchanged.
    """
    if isinstance(frame, np.ndarray):
        return frame.copy()
    if _is_pil_image(frame):
        with wrap_decoding_errors(_describe_pil_image(frame)):
            load_pil_image(frame)
            return frame.copy()
    if is_encoded_image(frame) and not isinstance(frame, (str, os.PathLike)):
        return read_encoded_bytes(frame)
    return frame


def is_encoded_image(frame: object) -> TypeIs[EncodedImage]:
    """Return whether `frame` is a path, a bytes-like object or a file object."""
    return isinstance(frame, (str, os.PathLike, bytes, bytearray, memoryview)) or hasattr(frame, "read")


def _is_pil_image(frame: object) -> TypeIs[Image]:
    return "PIL.Image" in sys.modules and isinstance(frame, sys.modules["PIL.Image"].Image)


def _describe_pil_image(image: Image) -> str:
    return str(getattr(image, "filename", None) or "the PIL image")


def _convert_array(pixels: np.ndarray) -> np.ndarray:
    """Validate the shape and dtype of an array, and return it as (H, W, 1 to 4) uint8."""
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4:
        hint = "pass one decoded image at a time"
        if pixels.ndim == 3 and pixels.shape[0] <= 4:
            hint = "move the channels last with frame.transpose(1, 2, 0)"
        raise ValueError(f"expected (height, width) or (height, width, 1 to 4 channels), got {pixels.shape}: {hint}")
    check_image_size(pixels.shape[1], pixels.shape[0])
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2:
        return convert_uint16_to_uint8(pixels)
    raise TypeError(
        f"expected uint8 or uint16 pixels, got {pixels.dtype}, whose range is unknown: "
        "scale them to 0..255 and use astype(numpy.uint8)"
    )
