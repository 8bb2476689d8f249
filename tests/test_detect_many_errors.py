"""A failing input must not affect the results of other inputs, or retain memory."""

import gc
import io
import weakref

import numpy as np
import pytest
from conftest import assert_faces_equal
from PIL import Image

from edgeface.utils.system import SAMPLE_IMAGE_PATH


@pytest.mark.parametrize("jobs", [1, 2, 3])
@pytest.mark.parametrize("frame_count", [0, 1, 5, 13])
def test_pending_results_precede_an_error_of_the_iterable(detector, sample_image, frame_count, jobs):
    def generate_frames():
        yield from [sample_image[:200, 150:300]] * frame_count
        raise ConnectionError("source failed")

    results = detector.detect_many(generate_frames(), jobs=jobs)
    assert [len(next(results)) for _ in range(frame_count)] == [1] * frame_count
    with pytest.raises(ConnectionError, match="source failed"):
        next(results)


def open_png_with_corrupt_chunk(pixels):
    """Pillow raises `SyntaxError` when it reaches the second data chunk."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    head, first_chunk, tail = file.getvalue().split(b"IDAT", 2)
    return Image.open(io.BytesIO(head + b"IDAT" + first_chunk + bytes(4) + tail))


def open_and_close_image(_):
    with Image.open(SAMPLE_IMAGE_PATH) as image:
        return image


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize("open_image", [open_png_with_corrupt_chunk, open_and_close_image])
def test_undecodable_lazy_pil_image_gives_an_error_result(detector, sample_image, faces, open_image, container, jobs):
    before, error, after = detector.detect_many(
        container([sample_image, open_image(sample_image), sample_image]), jobs=jobs
    )
    assert isinstance(error, ValueError)
    assert "cannot decode" in str(error)
    assert_faces_equal(before, faces)
    assert_faces_equal(after, faces)


@pytest.mark.parametrize("jobs", [1, 2])
def test_returned_errors_do_not_keep_images_alive(detector, sample_image, jobs):
    truncated_jpeg = SAMPLE_IMAGE_PATH.read_bytes()[:9000]
    frames = [open_png_with_corrupt_chunk(sample_image), np.zeros((50, 50), np.float32), io.BytesIO(truncated_jpeg)]
    references = [weakref.ref(frame) for frame in frames]

    errors = list(detector.detect_many(frames, jobs=jobs))
    del frames
    gc.collect()

    assert [type(error) for error in errors] == [ValueError, TypeError, ValueError]
    assert [reference() is None for reference in references] == [True] * 3
