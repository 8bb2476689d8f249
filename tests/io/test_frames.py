import tracemalloc

import numpy as np
import pytest
from conftest import assert_faces_equal
from hypothesis import given
from hypothesis import strategies as st
from image_assertions import assert_boxes_close
from PIL import Image, ImageOps

from edgeface import _core
from edgeface.io.frames import load_pixels
from edgeface.ops.orientation import apply_exif_orientation


def add_row_padding(pixels):
    buffer = np.zeros((len(pixels), pixels.shape[1] + 37, 3), np.uint8)
    buffer[:, 5:-32] = pixels
    return buffer[:, 5:-32]


def add_random_alpha(pixels):
    return np.dstack([pixels, np.random.default_rng(0).integers(0, 256, pixels.shape[:2], np.uint8)])


MEMORY_LAYOUTS = {
    "bgr": lambda rgb: rgb[..., ::-1].copy(),
    "reversed channels": lambda rgb: rgb[..., ::-1],
    "four channels": add_random_alpha,
    "three of four channels": lambda rgb: add_random_alpha(rgb)[..., 2::-1],
    "padded rows": add_row_padding,
    "fortran": np.asfortranarray,
    "planar": lambda rgb: rgb.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    "negative strides": lambda rgb: rgb[::-1, ::-1].copy()[::-1, ::-1],
    "every other pixel": lambda rgb: rgb.repeat(2, axis=1)[:, ::2],
    "read-only buffer": lambda rgb: np.frombuffer(rgb.tobytes(), np.uint8).reshape(rgb.shape),
}


@pytest.mark.parametrize("layout", MEMORY_LAYOUTS)
def test_memory_layouts_give_identical_faces_without_a_copy(detector, sample_image, faces, layout):
    frame = MEMORY_LAYOUTS[layout](sample_image)
    tracemalloc.start()
    detections = detector.detect(frame)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_faces_equal(detections, faces)
    assert peak_bytes < sample_image.nbytes / 2


@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from(list(MEMORY_LAYOUTS)), st.integers(0, 1))
def test_memory_layouts_give_identical_crops(width, height, layout, first_octave):
    pixels = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    boxes = np.array([[0, 0, width, height], [-9, -9, 20, 20], [width - 5, height - 5, width + 90, height + 90]])
    expected_crops, actual_crops = (
        _core.Pyramid(frame, first_octave).extract_network_crops(boxes, _core.CropSpec(20, 16, 16, 0.8))
        for frame in (pixels, MEMORY_LAYOUTS[layout](pixels))
    )
    np.testing.assert_array_equal(actual_crops, expected_crops)


def test_pil_images_and_paths_give_identical_faces(detector, sample_image, faces, tmp_path):
    path = tmp_path / "ünï 顔.PNG"
    Image.fromarray(sample_image).save(path)
    for frame in (Image.fromarray(sample_image), Image.fromarray(add_random_alpha(sample_image)), path, str(path)):
        assert_faces_equal(detector.detect(frame), faces)


def test_gray_representations_give_identical_faces(detector, sample_image, faces):
    gray = np.array(Image.fromarray(sample_image).convert("L"))
    gray_faces = detector.detect(gray)
    assert_boxes_close(gray_faces, faces)
    gray_16bit, gray_12bit = gray.astype(np.uint16) * 257, gray.astype(np.uint16) << 4
    for frame in (gray[..., None], add_random_alpha(gray), np.dstack([gray] * 3), gray_16bit, gray_12bit):
        assert_faces_equal(detector.detect(frame), gray_faces)


def test_dark_16bit_array_is_not_brightened(sample_image):
    np.testing.assert_array_equal(load_pixels((sample_image // 4).astype(np.uint16) * 257), sample_image // 4)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_apply_exif_orientation_matches_pillow(sample_image, orientation):
    image = Image.fromarray(sample_image[:9, :5])
    image.getexif()[0x0112] = orientation
    np.testing.assert_array_equal(
        apply_exif_orientation(sample_image[:9, :5], orientation), ImageOps.exif_transpose(image)
    )


@pytest.mark.parametrize(
    ("frame", "error_type", "message"),
    [
        (None, TypeError, "imread"),
        (np.zeros((50, 50, 3), np.float32), TypeError, "float32.*0..255"),
        (np.zeros((3, 50, 50), np.uint8), ValueError, "transpose"),
        (np.zeros((2, 50, 50, 3), np.uint8), ValueError, "one decoded image"),
        (b"bytes", ValueError, "cannot decode the given bytes"),
        ([[0]], TypeError, "got list"),
        (np.broadcast_to(np.uint8(0), (20000, 20000)), ValueError, "150 megapixels"),
        ("no such file.jpg", FileNotFoundError, "no such file"),
    ],
)
def test_invalid_frames_are_rejected(detector, frame, error_type, message):
    with pytest.raises(error_type, match=message):
        detector.detect(frame)


@pytest.mark.parametrize("shape", [(0, 0, 3), (1, 1, 3), (7, 900), (900, 9, 4), (20, 20, 3)])
def test_tiny_frames_have_no_faces(detector, shape):
    faces = detector.detect(np.zeros(shape, np.uint8))
    assert (faces.xyxy.shape, faces.confidence.shape, faces.landmarks.shape) == ((0, 4), (0,), (0, 5, 2))
    assert faces.to_list() == []
