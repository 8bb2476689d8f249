"""Every named detector, alone and in pairs."""

import pickle

import numpy as np
import pytest
from conftest import FACE, assert_faces_equal, run_python
from face_assertions import assert_faces_match

from edgeface import Detector, Tracker, _core
from edgeface.detectors import REGISTRY
from edgeface.utils.system import SAMPLE_IMAGE_PATH

SPECS = [*REGISTRY, "npd+mtcnn"]


@pytest.mark.parametrize("second_name", [None, *REGISTRY])
@pytest.mark.parametrize("first_name", REGISTRY)
def test_every_detector_and_pair_detects_the_face(sample_image, first_name, second_name):
    detector = Detector(f"{first_name}+{second_name}" if second_name else first_name, min_face=40)
    assert_faces_match(detector.detect(sample_image[:300, 100:400]), FACE - (100, 0, 100, 0))
    assert len(detector.detect(np.full((120, 160, 3), 90, np.uint8))) == 0


@pytest.mark.parametrize("nms", ["greedy", "intuitive"])
@pytest.mark.parametrize("spec", SPECS)
def test_every_detector_supports_both_nms_methods_pickling_and_tracking(sample_image, spec, nms):
    detector, frame = pickle.loads(pickle.dumps(Detector(spec, nms=nms, min_face=60))), sample_image[:260, :330]
    assert_faces_match(detector.detect(frame), FACE)
    tracker = Tracker(detector)
    assert [tracker.update(frame).track_id.tolist() for _ in range(4)] == [[1]] * 4


@pytest.mark.parametrize("spec", REGISTRY)
def test_thread_count_does_not_change_the_result(sample_image, spec):
    frame = np.tile(sample_image[:260, 100:360], (1, 3, 1))
    expected = Detector(spec, min_face=60, threshold=0.01).detect(frame)
    assert len(expected) >= 3
    assert_faces_equal(Detector(spec, min_face=60, threshold=0.01, threads=3).detect(frame), expected)


def test_dpm_returns_parts_instead_of_landmarks(sample_image):
    faces = Detector("npd+dpm").detect(sample_image)
    assert faces.landmarks is None
    assert faces.to_list()[0]["parts"] == faces[0].parts.astype(float).round(2).tolist()
    np.testing.assert_allclose(faces.parts[0], [[227, 80], [204, 101], [247, 104], [224, 127], [223, 142]], atol=16)


def test_fcn_score_map_peaks_on_the_face(sample_image):
    score_map = Detector("fcn").score_map(sample_image)
    assert score_map.shape == sample_image.shape[:2]
    y, x = np.unravel_index(score_map.argmax(), score_map.shape)
    left, top, right, bottom = FACE[0]
    assert left < x < right
    assert top < y < bottom
    assert not Detector("fcn").score_map(np.zeros((3, 5), np.uint8)).any()


def test_draw_darkens_pixels_with_a_low_score(sample_image, faces):
    score_map = Detector("fcn").score_map(sample_image)
    annotated = faces.draw(sample_image, score_map)
    face_pixels, background_pixels = np.s_[120, 210:240], np.s_[400:]
    assert annotated[face_pixels].mean() > 0.9 * sample_image[face_pixels].mean()
    assert annotated[background_pixels].mean() < 0.4 * sample_image[background_pixels].mean()
    with pytest.raises(ValueError, match=r"score map has shape \(511, 512\)"):
        faces.draw(sample_image, score_map[1:])


def test_score_map_requires_fcn(detector, sample_image):
    with pytest.raises(ValueError, match="'fcn'"):
        detector.score_map(sample_image)


def test_every_simd_path_gives_identical_faces():
    script = f"""
import edgeface
for spec in {SPECS}:
    faces = edgeface.Detector(spec, threshold=0.001, min_face=40).detect({str(SAMPLE_IMAGE_PATH)!r})
    print(len(faces) > 0, faces.xyxy.tobytes(), faces.confidence.tobytes())
print(edgeface._core.get_simd_path())
"""
    distinct_results = set()
    for requested_path in _core.get_simd_paths():
        *result_lines, used_path = run_python("-c", script, env={"EDGEFACE_SIMD": requested_path}).stdout.splitlines()
        assert used_path == requested_path
        assert all(line.startswith("True") for line in result_lines)
        distinct_results.add(tuple(result_lines))
    assert len(distinct_results) == 1
    assert "this CPU supports only" in run_python("-c", script, env={"EDGEFACE_SIMD": "mmx"}).stderr
