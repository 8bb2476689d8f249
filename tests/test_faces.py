"""The `Faces` and `Face` result classes."""

import json

import numpy as np
import pytest
from conftest import resize_image
from PIL import Image

from edgeface import Detector, Faces
from edgeface.ops.orientation import INVERSE_ORIENTATION, apply_exif_orientation

GREEN = (0, 255, 0)


@pytest.fixture
def two_faces():
    boxes = np.array([[10, 20, 30, 60], [0, 0, 8.5, 8.5]], np.float32)
    return Faces(boxes, np.array([0.9, 0.6], np.float32), np.ones((2, 5, 2), np.float32), np.array([4, 7]))


def compute_max_vertical_gradient(pixels):
    return abs(np.diff(pixels.astype(int), axis=0)).max()


def test_faces_support_integer_slice_and_mask_indexing(two_faces):
    assert [face.track_id for face in two_faces] == [4, 7]
    assert two_faces[-1].confidence == pytest.approx(0.6)
    assert two_faces[two_faces.confidence > 0.7].track_id.tolist() == two_faces[:1].track_id.tolist() == [4]
    assert not two_faces[two_faces.confidence > 1]
    assert two_faces[[]].landmarks.shape == (0, 5, 2)


def test_to_list_is_json_serializable(two_faces):
    expected = {"xyxy": [10, 20, 30, 60], "confidence": 0.9, "landmarks": [[1, 1]] * 5, "track_id": 4}
    assert json.loads(json.dumps(two_faces.to_list()))[0] == expected


def test_crops_are_copies_with_a_margin(two_faces, sample_image):
    crops = two_faces.crops(sample_image, margin=0.5)
    np.testing.assert_array_equal(crops[0], sample_image[0:80, 0:40])
    assert crops[1].shape == (13, 13, 3)
    assert not np.shares_memory(crops[1], sample_image)
    with pytest.raises(ValueError, match="outside"):
        two_faces.crops(sample_image[:5, :5])


def test_draw_outlines_the_box(faces, sample_image):
    left, top, _, bottom = faces.xyxy[0].astype(int)
    assert tuple(faces.draw(sample_image)[(top + bottom) // 2, left]) == GREEN


def test_blur_smooths_only_the_face(faces, sample_image):
    _, top, _, bottom = faces.xyxy[0].astype(int)
    blurred = faces.blur(sample_image)
    np.testing.assert_array_equal(blurred[250:], sample_image[250:])
    assert compute_max_vertical_gradient(blurred[top:bottom, 224]) <= 6


def test_to_supervision_keeps_track_ids_and_landmarks(two_faces):
    detections = two_faces.to_supervision()
    assert detections.tracker_id.tolist() == [4, 7]
    assert detections.area[0] == 800
    assert detections[detections.confidence > 0.7].data["landmarks"].shape == (1, 5, 2)
    assert len(two_faces[:0].to_supervision()) == 0


def test_faces_from_a_downscaled_frame_apply_to_the_full_frame(detector, faces, sample_image):
    downscaled_faces = detector.detect(resize_image(sample_image, 0.5)[..., 1])
    assert compute_max_vertical_gradient(downscaled_faces.blur(sample_image)[75:170, 185:265]) <= 6
    np.testing.assert_allclose(
        downscaled_faces[:1].crops(sample_image)[0].shape, faces.crops(sample_image)[0].shape, atol=8
    )
    assert abs(downscaled_faces.aligned(sample_image).astype(int) - faces.aligned(sample_image)).mean() < 15
    assert (downscaled_faces.draw(sample_image)[120, 175:190] == GREEN).all(axis=1).any()


@pytest.mark.parametrize("method_name", ["blur", "draw", "crops", "aligned"])
def test_frame_with_different_aspect_ratio_or_content_is_rejected(faces, sample_image, method_name):
    stretched = sample_image.repeat(2, axis=1)
    cropped, padded = sample_image[:300, :300], np.pad(sample_image, ((90, 0), (90, 0), (0, 0)))
    for frame in (stretched, cropped, padded):
        with pytest.raises(ValueError, match=r"512x512 frame.*faces\.scaled"):
            getattr(faces, method_name)(frame)
    stretched_faces = faces.scaled(1024, 512)
    assert len(getattr(stretched_faces, method_name)(stretched))
    np.testing.assert_array_equal(stretched_faces.xyxy, faces.xyxy * (2, 1, 2, 1))


@pytest.mark.parametrize("height", [400, 512])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_blur_accepts_upright_and_stored_orientation(detector, sample_image, tmp_path, orientation, height):
    upright = sample_image[:height]
    stored = apply_exif_orientation(upright, INVERSE_ORIENTATION[orientation])
    path, exif = tmp_path / "a.png", Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save(path, exif=exif)
    expected = detector.detect(upright).blur(upright)
    with Image.open(path) as stored_image:
        for frame in (path, stored_image, stored, upright):
            np.testing.assert_array_equal(detector.detect(path).blur(frame), expected)
        np.testing.assert_array_equal(detector.detect(upright).blur(stored_image), expected)

        stored_faces = Detector(rotations=(0, 90, 180, 270)).detect(stored_image)
        assert len(stored_faces) == 1
        for frame in (path, stored_image):
            np.testing.assert_array_equal(stored_faces.blur(frame), stored_faces.blur(stored))
