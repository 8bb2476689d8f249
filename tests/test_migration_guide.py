"""The API that docs/moving-over.md recommends to users of other detectors."""

import io
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import ROOT, assert_faces_equal, resize_image
from PIL import Image
from videos import write_video

import edgeface
from edgeface.utils.system import SAMPLE_IMAGE_PATH

SNIPPETS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/moving-over.md").read_text(), re.DOTALL)
SNIPPET_COUNT = 7


class UnseekableFile(io.BytesIO):
    def seek(self, *_):
        raise io.UnsupportedOperation


@pytest.mark.parametrize("snippet_index", range(SNIPPET_COUNT))
def test_guide_snippets_detect_the_face(snippet_index, tmp_path, monkeypatch, faces):
    assert len(SNIPPETS) == SNIPPET_COUNT
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLE_IMAGE_PATH, "photo.jpg")
    namespace = {}
    exec(SNIPPETS[snippet_index], namespace)
    if "row" in namespace:
        np.testing.assert_allclose(namespace["box"], faces[0].xywh, atol=2)
        np.testing.assert_allclose(namespace["landmarks"], faces[0].landmarks, atol=2)
    elif "xmin" in namespace:
        box = [namespace[name] for name in ("xmin", "ymin", "width", "height")]
        np.testing.assert_allclose(box * np.tile(faces.frame_size, 2), faces[0].xywh, atol=2)
    else:
        assert namespace["face"].xywh == faces[0].xywh


def test_face_detector_yn_array_matches_opencv(shared, sample_image, faces):
    opencv_detector = cv2.FaceDetectorYN.create(str(shared / "check/yunet_n.onnx"), "", faces.frame_size, 0.8)
    _, expected_rows = opencv_detector.detect(cv2.cvtColor(sample_image, cv2.COLOR_RGB2BGR))
    rows = edgeface.to_face_detector_yn(faces)
    assert (rows.shape, rows.dtype, rows[0, 14]) == (expected_rows.shape, expected_rows.dtype, faces.confidence[0])
    np.testing.assert_allclose(rows, expected_rows, atol=12)


def test_conversions_handle_wide_frames_and_missing_values(detector, sample_image):
    faces = detector.detect(sample_image[:256])
    left, top, right, bottom = faces.xyxy[0] / (512, 256, 512, 256)
    assert edgeface.to_normalized_boxes(faces, "xyxy")[0] == pytest.approx([left, top, right, bottom])
    expected_box = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
    assert edgeface.to_normalized_boxes(faces, "cxcywh")[0] == pytest.approx(expected_box)
    no_faces = detector.detect(np.zeros_like(sample_image))
    assert edgeface.to_face_detector_yn(no_faces).shape == (0, 15)
    assert edgeface.to_normalized_boxes(no_faces).shape == (0, 4)
    with pytest.raises(ValueError, match="landmarks"):
        edgeface.to_face_detector_yn(edgeface.Faces(faces.xyxy, faces.confidence))
    with pytest.raises(ValueError, match="box_format"):
        edgeface.to_normalized_boxes(faces, "yxyx")


def test_bytes_and_file_objects_are_decoded_like_paths(detector, sample_image):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(sample_image)).save(file, "PNG", exif=exif)
    content, expected = file.getvalue(), detector.detect(sample_image)
    for source in (content, bytearray(content), memoryview(content), file, file, UnseekableFile(content)):
        assert_faces_equal(detector.detect(source), expected)
    np.testing.assert_array_equal(expected[0].crop(file), expected[0].crop(sample_image))


def test_raw_pixel_bytes_and_text_files_are_rejected(detector, sample_image):
    with pytest.raises(ValueError, match="cannot decode the given bytes"):
        detector.detect(sample_image.tobytes())
    with open(SAMPLE_IMAGE_PATH) as text_file, pytest.raises(TypeError, match="'rb'"):
        detector.detect(text_file)


def test_threshold_argument_applies_to_one_call(detector, sample_image, faces):
    assert not detector.detect(sample_image, threshold=1)
    assert not next(detector.detect_many([sample_image], threshold=1))
    assert_faces_equal(detector.detect(sample_image), faces)
    with pytest.raises(ValueError, match="threshold"):
        detector.detect(sample_image, threshold=7)


def test_face_methods_match_faces_methods(faces, sample_image):
    face = faces[0]
    x, y, width, height = face.xywh
    assert {type(value) for value in face.xywh} == {int}
    assert faces.xywh.tolist() == [[x, y, width, height]]
    assert faces[:0].xywh.shape == (0, 4)
    np.testing.assert_array_equal(face.crop(sample_image), sample_image[y : y + height, x : x + width])
    upscaled = resize_image(sample_image, 2)
    np.testing.assert_array_equal(face.crop(upscaled, 0.2), faces.crops(upscaled, 0.2)[0])
    np.testing.assert_array_equal(face.aligned(sample_image, 64, "dlib"), faces.aligned(sample_image, 64, "dlib")[0])


def test_align_option_writes_one_crop_per_face_or_track(detect, sample_image, faces):
    Image.fromarray(sample_image).save("a.png")
    write_video(Path("b.mp4"), [sample_image] * 4)
    status, _, _ = detect("a.png", "b.mp4", "--track", "--align", "output", "--template", "dlib")
    assert status == 0
    assert sorted(path.name for path in Path("output").iterdir()) == ["a.face-0.png", "b.mp4.id-1.jpg"]
    with Image.open("output/a.face-0.png") as crop:
        np.testing.assert_array_equal(crop, faces[0].aligned(sample_image, template="dlib"))


def test_align_option_requires_landmarks(detect):
    status, _, stderr = detect(SAMPLE_IMAGE_PATH, "--align", "output", "--detector", "npd")
    assert status == 2
    assert "landmarks" in stderr
