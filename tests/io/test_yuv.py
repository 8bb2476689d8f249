import numpy as np
import pytest
from image_assertions import assert_boxes_close
from PIL import Image

import edgeface

LUMA_WEIGHTS = {"bt601": (0.299, 0.587, 0.114), "bt709": (0.2126, 0.7152, 0.0722)}
CHROMA_DIVISORS = {"bt601": (1.772, 1.402), "bt709": (1.8556, 1.5748)}


def convert_to_limited_range(y, u, v):
    return 16 + y * 219 / 255, 128 + (u - 128) * 224 / 255, 128 + (v - 128) * 224 / 255


def round_to_uint8(values):
    return values.round().clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("full_range", [False, True])
def test_yuv420_ignores_row_padding(detector, sample_image, faces, full_range):
    width, height, stride = 448, 510, 640
    planes = np.array(Image.fromarray(sample_image).convert("YCbCr"), float)[:height].transpose(2, 0, 1)
    if not full_range:
        planes = np.stack(convert_to_limited_range(*planes))
    padding_with_face = planes[..., 130 : 130 + stride - width]
    planes = np.concatenate([planes[..., :width], padding_with_face], axis=2)
    chroma = planes[1:].reshape(2, height // 2, 2, stride // 2, 2).mean(axis=(2, 4))
    buffer = round_to_uint8(np.concatenate([planes[0], chroma.reshape(-1, stride)]))
    frame = edgeface.from_yuv420(buffer, width, height, full_range=full_range)
    assert abs(frame.astype(int) - sample_image[:height, :width]).mean() < 2
    assert_boxes_close(detector.detect(frame), faces)


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", ["bt601", "bt709"])
@pytest.mark.parametrize("layout", ["YUV420", "NV12", "YUYV", "YVYU", "UYVY", "VYUY"])
def test_yuv_layouts_and_matrices_round_trip(layout, matrix, full_range):
    """Each random color fills a 2x2 block, so chroma subsampling loses nothing."""
    width, height, stride = 70, 12, 80
    rgb = np.random.default_rng(0).integers(0, 256, (height // 2, stride // 2, 3))
    blue_divisor, red_divisor = CHROMA_DIVISORS[matrix]
    y = rgb @ LUMA_WEIGHTS[matrix]
    u = 128 + (rgb[..., 2] - y) / blue_divisor
    v = 128 + (rgb[..., 0] - y) / red_divisor
    if not full_range:
        y, u, v = convert_to_limited_range(y, u, v)
    options = {"matrix": matrix, "full_range": full_range}
    if layout in ("YUV420", "NV12"):
        chroma = np.stack([u, v], axis=2 if layout == "NV12" else 0).reshape(height // 2, stride)
        buffer = round_to_uint8(np.vstack([y.repeat(2, axis=0).repeat(2, axis=1), chroma]))
        convert = edgeface.from_nv12 if layout == "NV12" else edgeface.from_yuv420
        frame = convert(buffer, width, height, **options)
    else:
        planes = {"Y": y, "U": u, "V": v}
        pixel_pairs = round_to_uint8(np.stack([planes[letter] for letter in layout], axis=2))
        buffer = pixel_pairs.repeat(2, axis=0).reshape(height, stride, 2)
        frame = edgeface.from_yuv422(buffer, width, height, layout, **options)
    np.testing.assert_allclose(frame, rgb.repeat(2, axis=0).repeat(2, axis=1)[:, :width], atol=3)


@pytest.mark.parametrize(("shape", "size"), [((480, 640), (640, 480)), ((720, 600), (640, 480)), ((9, 7), (7, 6))])
def test_yuv420_rejects_mismatched_size(shape, size):
    with pytest.raises(ValueError, match="YUV420"):
        edgeface.from_yuv420(np.zeros(shape, np.uint8), *size)
