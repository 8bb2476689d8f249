"""The `Detector` class with its default cascade."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from conftest import BACKENDS, FACE, LANDMARKS, assert_faces_equal, resize_image
from face_assertions import assert_faces_match
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgeface import Detector
from edgeface.detectors import npd
from edgeface.ops.boxes import compute_box_iou

PRESETS = ("fast", "balanced", "accurate", "thorough")
FACE_CENTER = (224, 121)


def translate_boxes(boxes, x_offset, y_offset):
    return boxes + np.array([x_offset, y_offset, x_offset, y_offset])


@pytest.fixture(scope="module")
def crowd_frame(sample_image):
    """A grid of 600 faces."""
    return np.tile(resize_image(sample_image[20:220, 145:305], 0.5), (20, 30, 1))


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_detects_the_sample_face(sample_image, preset):
    faces = Detector(preset=preset).detect(sample_image)
    assert_faces_match(faces, FACE, min_iou=0.75)
    assert faces.xyxy.dtype == faces.confidence.dtype == faces.landmarks.dtype == np.float32
    np.testing.assert_allclose(faces.landmarks, LANDMARKS, atol=5)


@given(st.integers(0, 260), st.integers(0, 170), st.integers(1, 250), st.integers(1, 250))
def test_boxes_are_inside_the_frame_and_sorted_by_confidence(sample_image, left, top, width, height):
    frame = sample_image[top : top + height, left : left + width]
    faces = Detector(threshold=0.001).detect(frame)
    assert (faces.xyxy >= 0).all()
    assert (faces.xyxy[:, 2:] <= frame.shape[1::-1]).all()
    assert (faces.xyxy[:, 2:] > faces.xyxy[:, :2]).all()
    assert (np.diff(faces.confidence) <= 0).all()
    assert ((faces.confidence >= 0.001) & (faces.confidence <= 1)).all()


def test_min_face_and_max_face_limit_the_face_height(sample_image):
    assert len(Detector(min_face=150).detect(sample_image)) == len(Detector(max_face=80).detect(sample_image)) == 0
    assert_faces_match(Detector(min_face=100, max_face=110).detect(sample_image), FACE)
    assert_faces_match(Detector(min_face=11).detect(resize_image(sample_image, 0.125)), FACE * 0.125, min_iou=0.45)


def test_very_large_face_is_detected(detector, sample_image):
    assert_faces_match(
        detector.detect(resize_image(sample_image[:260, 100:350], 14)), translate_boxes(FACE, -100, 0) * 14
    )


def test_small_face_in_a_1080p_frame_is_detected(detector, sample_image):
    frame = np.full((1080, 1920, 3), 120, np.uint8)
    frame[500:655, 900:1055] = resize_image(sample_image, 155 / 512)
    assert_faces_match(detector.detect(frame), translate_boxes(FACE * 155 / 512, 900, 500))


@pytest.mark.parametrize("angle", [-30, 30])
def test_rolled_face_is_detected(detector, sample_image, angle):
    frame = Image.fromarray(sample_image).rotate(angle, Image.Resampling.BILINEAR, center=FACE_CENTER)
    assert_faces_match(detector.detect(frame), FACE)


@pytest.mark.parametrize(
    ("left", "top", "right", "bottom"),
    [
        pytest.param(178, 66, 271, 176, id="fills the frame"),
        pytest.param(0, 0, 239, 512, id="right third truncated"),
        pytest.param(0, 0, 512, 125, id="truncated at the nose"),
        pytest.param(0, 0, 512, 114, id="truncated below the eyes"),
        pytest.param(194, 82, 255, 160, id="larger than the frame"),
    ],
)
def test_face_at_the_frame_edge_is_detected(detector, sample_image, left, top, right, bottom):
    expected_boxes = translate_boxes(FACE, -left, -top).clip(0, (right - left, bottom - top) * 2)
    assert_faces_match(detector.detect(sample_image[top:bottom, left:right]), expected_boxes)


def test_half_shadowed_face_is_detected(detector, sample_image):
    column_gains = np.where(np.arange(512) < FACE_CENTER[0], 0.25, 1)
    assert_faces_match(detector.detect((sample_image * column_gains[:, None]).astype(np.uint8)), FACE)


def test_face_in_a_dark_noisy_frame_is_detected(detector, sample_image):
    noise = np.random.default_rng(0).normal(0, 3, sample_image.shape)
    assert_faces_match(detector.detect((sample_image * 0.15 + noise).clip(0, 255).astype(np.uint8)), FACE)


@pytest.mark.parametrize(
    "distort_colors",
    [lambda rgb: 150 + rgb.mean(2) / 4, lambda rgb: rgb * (1.2, 0.25, 0.2), lambda rgb: rgb * (0.3, 0.45, 1.5)],
    ids=["low contrast", "red cast", "blue cast"],
)
def test_color_distortion_is_tolerated_in_either_channel_order(detector, sample_image, distort_colors):
    frame = distort_colors(sample_image).clip(0, 255).astype(np.uint8)
    assert_faces_match(faces := detector.detect(frame), FACE)
    if frame.ndim == 3:
        assert_faces_equal(detector.detect(frame[..., ::-1]), faces)
        assert_faces_equal(detector.detect(frame[..., ::-1].copy()), faces)


@pytest.mark.parametrize("background_value", [6, 250])
def test_contrast_stretch_does_not_clip_a_small_face(detector, sample_image, background_value):
    frame = np.random.default_rng(0).integers(background_value - 4, background_value + 5, (1080, 1920, 3), np.uint8)
    frame[500:580, 900:964] = resize_image(sample_image[20:220, 145:305], 0.4)
    assert_faces_match(detector.detect(frame), translate_boxes(translate_boxes(FACE, -145, -20) * 0.4, 900, 500))


def test_occlusion_cascade_proposes_an_occluded_face(sample_image, monkeypatch):
    left, top, right, bottom = FACE[0].astype(int)
    eye_row, frame = int(LANDMARKS[0, :2, 1].mean()), sample_image.copy()
    frame[top - 30 : eye_row - 14, left - 20 : right + 20] = 30
    frame[eye_row + 12 : bottom + 40, left - 20 : right + 20] = 30
    assert compute_box_iou(FACE, Detector().detect(frame).xyxy).max(initial=0) > 0.5
    monkeypatch.setitem(npd.PRESETS, "balanced", replace(npd.PRESETS["balanced"], finds_occluded_faces=False))
    assert not Detector().detect(frame)


def test_nms_keeps_adjacent_faces_separate(detector, sample_image):
    frame = np.hstack([sample_image[:, :258], sample_image[:, 190:]])  # The faces are 0.8 face widths apart.
    assert_faces_match(detector.detect(frame), np.vstack([FACE, translate_boxes(FACE, 68, 0)]))


def test_every_face_of_a_crowd_is_detected_with_any_thread_count(detector, crowd_frame):
    faces = detector.detect(crowd_frame)
    assert len(faces) == 600
    assert_faces_equal(Detector(threads=3).detect(crowd_frame), faces)


@pytest.mark.parametrize("preset", PRESETS)
def test_thread_count_does_not_change_the_result_of_a_preset(crowd_frame, preset):
    frame = crowd_frame[:400, :640]
    expected = Detector(preset=preset, threshold=0.01).detect(frame)
    assert len(expected) >= 32
    for thread_count in (2, 5):
        assert_faces_equal(Detector(preset=preset, threshold=0.01, threads=thread_count).detect(frame), expected)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotations_map_landmarks_back_to_the_frame(sample_image, quarter_turns):
    frame = sample_image[:400]
    landmark_labels = np.zeros(frame.shape[:2], int)
    for label, (x, y) in enumerate(Detector().detect(frame).landmarks[0].astype(int), 1):
        landmark_labels[y - 2 : y + 3, x - 2 : x + 3] = label
    (face,) = Detector(rotations=(0, 90, 180, 270)).detect(np.rot90(frame, -quarter_turns))
    rotated_labels = np.rot90(landmark_labels, -quarter_turns)
    assert [rotated_labels[y, x] for x, y in face.landmarks.astype(int)] == [1, 2, 3, 4, 5]
    assert (face.xyxy[:2] < face.landmarks).all()
    assert (face.landmarks < face.xyxy[2:]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spec": "npd+mtcn"}, "'mtcn'.*npd, mtcnn"),
        ({"spec": []}, "at least one"),
        ({"spec": 3}, "a function"),
        ({"preset": "best"}, "fast, balanced, accurate"),
        ({"backend": "cuda"}, "native, onnxruntime, openvino"),
        ({"precision": "fp16"}, "fp32"),
        ({"threshold": 50}, "threshold"),
        ({"threshold": float("nan")}, "threshold"),
        ({"min_face": 2}, "min_face"),
        ({"min_face": 90, "max_face": 50}, "max_face"),
        ({"threads": 0}, "threads"),
        ({"threads": 1.5}, "an integer"),
        ({"rotations": (45,)}, "0, 90, 180, 270"),
        ({"rotations": 90}, "tuple"),
        ({"zones": (0, 0, 90, 90)}, "a list of"),
        ({"ignore": [(10, 10, 12, 12)]}, "at least 8 pixels"),
        ({"models": "no such directory"}, "has no model"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Detector(**options)


def test_threshold_attribute_is_writable_and_validated(sample_image):
    detector = Detector()
    detector.threshold = 1
    assert len(detector.detect(sample_image)) == 0
    with pytest.raises(ValueError, match="from 0 to 1"):
        detector.threshold = 7


def test_detector_exposes_only_its_documented_members(detector):
    public_names = [name for name in dir(detector) if not name.startswith("_")]
    assert public_names == ["detect", "detect_many", "score_map", "threshold"]


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("backend", BACKENDS)
def test_detector_can_be_shared_by_threads_pickled_and_forked(sample_image, backend):
    detector = Detector(backend=backend, threshold=0.1, min_face=24, threads=2)
    frames = [np.tile(sample_image[offset : 512 - 9 * offset, offset:], (1, 2, 1)) for offset in range(24)]
    expected_results = [detector.detect(frame) for frame in frames]

    with ThreadPoolExecutor(4) as pool:
        for actual, expected in zip(pool.map(detector.detect, frames), expected_results):
            assert_faces_equal(actual, expected)

    assert_faces_equal(pickle.loads(pickle.dumps(detector)).detect(frames[3]), expected_results[3])

    context = multiprocessing.get_context("fork")
    result_queue = context.Queue()
    child = context.Process(target=lambda: result_queue.put(detector.detect(frames[5])), daemon=True)
    child.start()
    assert_faces_equal(result_queue.get(timeout=60), expected_results[5])
    child.join(60)
    assert child.exitcode == 0
