"""Conversion of YUV camera buffers to RGB frames."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edgeface import _core
from edgeface.io.image_limits import check_image_size
from edgeface.utils.validation import check_choice


class LumaCoefficients(NamedTuple):
    """Weights of red and blue in luma (Kr and Kb)."""

    red: float
    blue: float


COLOR_MATRICES = {"bt601": LumaCoefficients(0.299, 0.114), "bt709": LumaCoefficients(0.2126, 0.0722)}
PACKED_ORDERS = ("YUYV", "YVYU", "UYVY", "VYUY")
_SIZE_HINT = "pass the size that the stream was configured with"


def from_yuv420(
    array: np.ndarray, width: int, height: int, *, full_range: bool = False, matrix: str = "bt601"
) -> np.ndarray:
    """Convert a planar YUV 4:2:0 (I420) buffer, such as picamera2's "YUV420", to RGB.

    Args:
        array: (height * 3 / 2, stride) uint8 buffer of the Y, U and V planes. Columns beyond `width` are padding.
        width: Frame width in pixels. Must be even.
        height: Frame height in pixels. Must be even.
        full_range: Whether luma spans 0 to 255 instead of 16 to 235.
        matrix: Color matrix, "bt601" or "bt709".

    Returns:
        (height, width, 3) uint8 RGB frame.
    """
    _check_420_buffer("YUV420", array, width, height)
    u_plane, v_plane = array[height:].reshape(2, height // 2, -1)
    return _convert_planes_to_rgb(array[:height, :width], u_plane, v_plane, full_range, matrix)


def from_nv12(
    array: np.ndarray, width: int, height: int, *, full_range: bool = False, matrix: str = "bt601"
) -> np.ndarray:
    """Convert a semi-planar YUV 4:2:0 (NV12) buffer to RGB.

    Args:
        array: (height * 3 / 2, stride) uint8 buffer: the Y plane, then rows of interleaved U and V samples.
        width: Frame width in pixels. Must be even.
        height: Frame height in pixels. Must be even.
        full_range: Whether luma spans 0 to 255 instead of 16 to 235.
        matrix: Color matrix, "bt601" or "bt709".

    Returns:
        (height, width, 3) uint8 RGB frame.
    """
    _check_420_buffer("NV12", array, width, height)
    chroma = array[height:]
    return _convert_planes_to_rgb(array[:height, :width], chroma[:, ::2], chroma[:, 1::2], full_range, matrix)


def from_yuv422(
    array: np.ndarray, width: int, height: int, order: str, *, full_range: bool = False, matrix: str = "bt601"
) -> np.ndarray:
    """Convert a packed YUV 4:2:2 buffer to RGB.

    Args:
        array: (height, stride / 2, 2) or (height, stride) uint8 buffer, with the stride in bytes.
        width: Frame width in pixels. Must be even.
        height: Frame height in pixels.
        order: Byte order of each pair of pixels: "YUYV", "YVYU", "UYVY" or "VYUY".
        full_range: Whether luma spans 0 to 255 instead of 16 to 235.
        matrix: Color matrix, "bt601" or "bt709".

    Returns:
        (height, width, 3) uint8 RGB frame.
    """
    check_choice("order", order, PACKED_ORDERS)
    _check_dtype_and_size(array, width, height)
    if width % 2:
        raise ValueError(f"{order} requires an even width, got {width}")
    has_packed_layout = array.ndim >= 2 and array.shape[2:] in ((), (2,))
    if not has_packed_layout or len(array) != height or array[0].size < 2 * width:
        raise ValueError(
            f"a {width}x{height} {order} buffer must have shape ({height}, at least {width}, 2), "
            f"got {array.shape}: {_SIZE_HINT}"
        )
    rows = array.reshape(height, -1)[:, : 2 * width]
    y_offset, u_offset, v_offset = map(order.index, "YUV")
    return _convert_planes_to_rgb(rows[:, y_offset::2], rows[:, u_offset::4], rows[:, v_offset::4], full_range, matrix)


def _check_dtype_and_size(array: np.ndarray, width: int, height: int) -> None:
    if not isinstance(array, np.ndarray) or array.dtype != np.uint8:
        raise TypeError(f"expected a uint8 NumPy array, got {getattr(array, 'dtype', type(array).__name__)}")
    if min(width, height) < 1:
        raise ValueError(f"width and height must be positive, got {width}x{height}")
    check_image_size(width, height)


def _check_420_buffer(format_name: str, array: np.ndarray, width: int, height: int) -> None:
    _check_dtype_and_size(array, width, height)
    if width % 2 or height % 2:
        raise ValueError(f"{format_name} requires an even width and height, got {width}x{height}")
    row_count = height * 3 // 2
    if array.ndim != 2 or array.shape[0] != row_count or array.shape[1] < width or array.shape[1] % 2:
        raise ValueError(
            f"a {width}x{height} {format_name} buffer must have shape ({row_count}, an even stride of at least "
            f"{width}), got {array.shape}: {_SIZE_HINT}"
        )


def _convert_planes_to_rgb(
    y_plane: np.ndarray, u_plane: np.ndarray, v_plane: np.ndarray, full_range: bool, matrix: str
) -> np.ndarray:
    check_choice("matrix", matrix, COLOR_MATRICES)
    coefficients = COLOR_MATRICES[matrix]
    return _core.convert_yuv_to_rgb(y_plane, u_plane, v_plane, coefficients.red, coefficients.blue, full_range)
