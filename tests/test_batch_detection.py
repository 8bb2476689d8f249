"""Detection in many large images: downscaled JPEG decoding and `Detector.detect_many`."""

import io
import math
from pathlib import Path

import numpy as np
import pytest
from conftest import FACE, assert_faces_equal, resize_image
from PIL import Image, ImageOps, ImageSequence

from edgeface import Detector, Tracker
from edgeface.io.images import ImageFile
from edgeface.ops.boxes import compute_box_iou

EXIF_ORIENTATION_TAG = 0x0112
LARGE_WIDTH, LARGE_HEIGHT = 1901, 2043
"""Neither is a multiple of 8, so a downscaled size is rounded."""
LARGE_SCALE = 4
REGIONS_AROUND_FACE = [(700, 250, 1100, 750)]


@pytest.fixture(scope="module")
def large_image(sample_image):
    return resize_image(sample_image, LARGE_SCALE)[:LARGE_HEIGHT, :LARGE_WIDTH]


@pytest.fixture(scope="module")
def large_jpeg_path(tmp_path_factory, large_image):
    path = tmp_path_factory.mktemp("large") / "a.jpg"
    Image.fromarray(large_image).save(path)
    return path


@pytest.fixture
def decoded_shapes(monkeypatch):
    """The (height, width) of each image that is decoded during the test."""
    shapes, read_first_page = [], ImageFile.read_first_page

    def read_and_record_shape(self, downscale_factor=1):
        page = read_first_page(self, downscale_factor)
        shapes.append(page.pixels.shape[:2])
        return page

    monkeypatch.setattr(ImageFile, "read_first_page", read_and_record_shape)
    return shapes


def save_with_orientation(path, upright_pixels, orientation):
    """Save a JPEG that has the EXIF `orientation` and is displayed as `upright_pixels`."""
    image, exif = Image.fromarray(upright_pixels), Image.Exif()
    inverse_orientation = {6: 8, 8: 6}.get(orientation, orientation)
    image.getexif()[EXIF_ORIENTATION_TAG] = inverse_orientation
    exif[EXIF_ORIENTATION_TAG] = orientation
    ImageOps.exif_transpose(image).save(path, exif=exif, quality=95)


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
@pytest.mark.parametrize(("min_face", "downscale_factor"), [(None, 1), (60, 2), (160, 4), (0.15, 8)])
def test_jpeg_is_decoded_at_the_smallest_sufficient_size(
    tmp_path, large_image, decoded_shapes, orientation, min_face, downscale_factor
):
    save_with_orientation(path := tmp_path / "a.jpg", large_image, orientation)
    faces = Detector(min_face=min_face).detect(path)
    assert decoded_shapes == [(math.ceil(LARGE_HEIGHT / downscale_factor), math.ceil(LARGE_WIDTH / downscale_factor))]
    assert faces.frame_size == (LARGE_WIDTH, LARGE_HEIGHT)
    assert compute_box_iou(faces.xyxy, LARGE_SCALE * FACE).item() > 0.8
    np.testing.assert_allclose(faces.landmarks, Detector().detect(large_image).landmarks, atol=16)
    left, top, width, height = faces[0].xywh
    expected_crop = large_image[top : top + height, left : left + width]
    assert abs(faces[0].crop(path).astype(int) - expected_crop).mean() < 1.5


@pytest.mark.parametrize(
    ("options", "expected_count"),
    [
        ({"zones": REGIONS_AROUND_FACE}, 1),
        ({"ignore": REGIONS_AROUND_FACE}, 0),
        ({"max_face": 300}, 0),
        ({"max_face": 500}, 1),
        ({"min_face": 600}, 0),
    ],
)
def test_zones_and_face_sizes_refer_to_the_full_resolution(large_jpeg_path, options, expected_count):
    assert len(Detector(**{"min_face": 160} | options).detect(large_jpeg_path)) == expected_count


def test_callable_stage_receives_the_full_resolution(large_jpeg_path):
    assert len(Detector([lambda _: (LARGE_SCALE * FACE, [0.9]), "mtcnn"], min_face=160).detect(large_jpeg_path)) == 1


@pytest.mark.parametrize("scale", [0.5, 1, 3])
def test_fractional_min_face_is_relative_to_each_frame(sample_image, scale):
    frame = resize_image(sample_image, scale)
    assert_faces_equal(Detector(min_face=0.125).detect(frame), Detector(min_face=64 * scale).detect(frame))
    assert len(Tracker(Detector(min_face=0.125)).update(frame)) == 1
    assert not Detector(min_face=0.3).detect(frame) and not Tracker(Detector(min_face=0.3)).update(frame)


@pytest.mark.parametrize("job_count", [1, 3])
def test_detect_many_preserves_order_and_returns_errors(detector, sample_image, tmp_path, job_count):
    frames = [np.roll(sample_image, 7 * index, 1) for index in range(20)]
    Image.fromarray(frames[5]).save(tmp_path / "a.png")
    inputs = [*frames[:5], tmp_path / "a.png", *frames[6:], tmp_path / "missing.jpg", b"junk", None, sample_image]
    results = list(detector.detect_many(iter(inputs), jobs=job_count))
    assert [type(result) for result in results[20:23]] == [FileNotFoundError, ValueError, TypeError]
    for faces, frame in zip([*results[:20], results[23]], [*frames, sample_image], strict=True):
        assert_faces_equal(faces, detector.detect(frame))


def test_detect_many_copies_frames_from_reused_buffers(detector, sample_image, tmp_path):
    frames = [np.roll(sample_image, 30 * index, 1) for index in range(4)]
    first_page, *other_pages = map(Image.fromarray, frames)
    first_page.save(tmp_path / "a.tif", save_all=True, append_images=other_pages)

    def iter_reused_buffers():
        buffer = sample_image.copy()
        for frame in frames:
            buffer[:] = frame
            yield buffer
        with Image.open(tmp_path / "a.tif") as image:
            yield from ImageSequence.Iterator(image)
        with open(tmp_path / "a.tif", "rb") as file:
            yield file

    results = detector.detect_many(iter_reused_buffers(), jobs=2)
    for faces, frame in zip(results, [*frames, *frames, sample_image], strict=True):
        assert_faces_equal(faces, detector.detect(frame))


def test_detect_many_accepts_an_infinite_iterable(detector):
    blank_images = iter(lambda: io.BytesIO(b"P5 9 9 255 " + bytes(81)), None)
    assert len(next(detector.detect_many(blank_images))) == 0


def test_detect_many_rejects_a_single_frame(detector, sample_image):
    for frame in (sample_image, "a.jpg", Path("a.jpg"), b"\xff\xd8"):
        with pytest.raises(TypeError, match="got one"):
            detector.detect_many(frame)
