"""The COCO reader."""

import numpy as np
import pytest
from label_files import IMAGE, build_coco, write_files

from edgeface.datasets.label_discovery import read_labels

LANDMARKS = np.array([[30, 30], [50, 30], [40, 40], [32, 55], [48, 55]], float)
POINTS = np.vstack([LANDMARKS, [[21, 35], [59, 35]]])
"""The five landmarks, then the ears on the image's left and right."""


def read_image(root, annotations, classes=(), file_name="a.jpg", **top_level):
    write_files(root, {"a.json": build_coco(file_name, annotations, **top_level)})
    (image,) = read_labels(root / "a.json", classes=classes)
    return image


@pytest.mark.parametrize(
    ("names", "point_indices", "labeled_count"),
    [
        ("", [0, 1, 2, 3, 4], 5),
        ("1 2 3 4 5", [0, 1, 2, 3, 4], 5),
        ("eye_image_left eye_image_right nose mouth_image_left mouth_image_right", [0, 1, 2, 3, 4], 5),
        ("le re nose lm rm", [0, 1, 2, 3, 4], 5),
        ("eye1 eye2 nose mouth1 mouth2", [0, 1, 2, 3, 4], 5),
        ("right_eye left_eye nose_tip right_mouth_corner left_mouth_corner", [0, 1, 2, 3, 4], 5),
        ("Nose leftMouth rightMouth leftEye rightEye leftEyebrow", [2, 3, 4, 0, 1, 5], 5),
        ("nose left_eye right_eye left_ear right_ear", [2, 1, 0, 6, 5], 3),
        ("rightEye leftEye noseTip mouthCenter rightEarTragion leftEarTragion", [0, 1, 2, 3, 5, 6], 3),
        ("", [0, 1, 2, 3, 5, 6], 0),
    ],
)
def test_keypoint_names_select_the_landmarks(tmp_path, caplog, names, point_indices, labeled_count):
    keypoints = np.column_stack([POINTS[point_indices], np.full(len(point_indices), 2)]).ravel().tolist()
    categories = [{"id": 1, "name": "face", "keypoints": names.split()}]
    image = read_image(tmp_path, [{"bbox": [20, 10, 40, 60], "keypoints": keypoints}], categories=categories)
    expected = LANDMARKS.copy()
    expected[labeled_count:] = np.nan
    np.testing.assert_array_equal(image.landmarks[0], expected)
    assert (f"only {labeled_count} of the 5 landmarks" in caplog.text) == (labeled_count < 5)


def test_invisible_and_missing_keypoints_are_unlabeled(tmp_path):
    keypoints = [30, 30, 2, 50, 30, 1, 40, 40, 0, 32, 55, 2, 48, 55, 2]
    image = read_image(tmp_path, [{"bbox": [20, 10, 40, 60]}, {"bbox": [20, 10, 40, 60], "keypoints": keypoints}])
    assert np.isfinite(image.landmarks).all(axis=2).tolist() == [[False] * 5, [True, True, False, True, True]]


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ({}, "'bbox' is missing"),
        ({"bbox": [1, 2]}, "width, height"),
        ({"bbox": [1, 2, 3, 4], "image_id": 9}, "not listed"),
        ({"bbox": [0.1, 0.2, 0.3, 0.4]}, "must be in pixels"),
        ({"bbox": [1, 2, 3, 4], "ignore": 1}, "contain no faces"),
        ({"bbox": [1, 2, 3, 4], "iscrowd": "maybe"}, "iscrowd must be 0 or 1"),
        ({"bbox": [1, 2, 3, 4], "category_id": "non-face"}, "--classes"),
        ({"bbox": [1, 2, 3, 4], "keypoints": [1] * 10}, "10 values"),
    ],
)
def test_invalid_annotation_error_names_the_cause(tmp_path, annotation, message):
    with pytest.raises(ValueError, match=message):
        read_image(tmp_path, [annotation])


def read_selected_positions(root, names, category_ids, classes):
    """Return the 1-based positions in `category_ids` of the annotations that are read as faces."""
    categories = [{"id": index, "name": name} for index, name in enumerate(names, 1)]
    annotations = [{"bbox": [index, 0, 9, 9], "category_id": value} for index, value in enumerate(category_ids, 1)]
    return read_image(root, annotations, classes, categories=categories).boxes[:, 0].tolist()


@pytest.mark.parametrize(
    ("names", "category_ids", "classes", "expected"),
    [
        (["face", "non-face", "NotAFace", "no face", "surface"], [1, 2, 3, 4, 5], [], [1]),
        (["Faces", "dog", "face_with_mask"], ["1", "2", 3.0], [], [1, 3]),
        (["dog", "Human Face"], [1, 2], [], [2]),
        (["face", "dog"], ["dog", "face"], [], [2]),
        (["person"], [1, "1", None], [], [1, 2, 3]),
        (["with_mask", "without_mask", "hat"], [1, 2, 3], ["with_mask", "without_mask"], [1, 2]),
        (["with_mask", "without_mask"], [1, 2], ["all"], [1, 2]),
    ],
)
def test_face_categories_are_selected(tmp_path, names, category_ids, classes, expected):
    assert read_selected_positions(tmp_path, names, category_ids, classes) == expected


@pytest.mark.parametrize(
    ("names", "category_ids", "classes", "message"),
    [
        (["with_mask", "without_mask"], [1, 2], [], "with_mask, without_mask.*--classes"),
        (["face", "dog"], [1], ["cat"], "no category 'cat'"),
        (["face", "dog"], [2], [], "contain no faces"),
        (["face", "dog"], [1, 7], [], "category_id 7"),
        (["face"], [], [], "contain no faces"),
    ],
)
def test_unusable_categories_are_rejected(tmp_path, names, category_ids, classes, message):
    with pytest.raises(ValueError, match=message):
        read_selected_positions(tmp_path, names, category_ids, classes)


def test_roboflow_export_from_windows_is_read(tmp_path):
    categories = [{"id": 0, "name": "face-mask"}, {"id": 1, "name": "without_mask", "supercategory": "face-mask"}]
    variants = [{"iscrowd": "0"}, {"iscrowd": "1"}, {"ignore": True}, {"ignore": "false", "image_id": "1"}]
    annotations = [{"bbox": [1, 2, 3, 4], "category_id": 1, **variant} for variant in variants]
    image = read_image(tmp_path, annotations, file_name="train\\a.jpg", categories=categories)
    assert image.path == tmp_path / "train/a.jpg"
    assert image.ignored.tolist() == [False, True, True, False]


@pytest.mark.parametrize(
    ("size", "left", "message"),
    [
        ({"width": 640, "height": 640}, 9, "640x640.*200x100.*resized copy"),
        ({"width": 100, "height": 200}, 9, "before EXIF orientation"),
        ({}, 900, "outside their images"),
    ],
)
def test_labels_for_another_image_size_are_rejected(tmp_path, size, left, message):
    write_files(tmp_path, {"a.jpg": IMAGE})
    with pytest.raises(ValueError, match=message):
        read_image(tmp_path, [{"bbox": [left, 9, 50, 50]}], images=[{"id": 1, "file_name": "a.jpg", **size}])
