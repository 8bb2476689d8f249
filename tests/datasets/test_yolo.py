"""The YOLO reader and its configuration files."""

import numpy as np
import pytest
from label_files import BOX, IMAGE, YOLO_BOX, write_files
from PIL import Image

from edgeface.datasets.label_discovery import read_labels

IMAGE_SIZE = np.array([200, 100])
LANDMARKS = np.array([[30, 30], [50, 30], [40, 40], [32, 55], [48, 55]])
OTHER_BOX = "1 0.7 0.5 0.1 0.2\n"


def format_values(values):
    return " ".join(f"{value:.6f}" for value in np.ravel(values))


def build_pose(keypoints, value_count):
    rows = np.column_stack([keypoints / IMAGE_SIZE, np.full(len(keypoints), 2)])
    return f"{YOLO_BOX.strip()} {format_values(rows[:, :value_count])}\n"


def build_polygon(vertex_count, center):
    """Return a label line for a regular polygon, and the polygon's bounding box in pixels."""
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    vertices = center + 0.05 * np.column_stack([np.cos(angles), np.sin(angles)])
    return f"0 {format_values(vertices)}\n", [*vertices.min(axis=0) * IMAGE_SIZE, *vertices.max(axis=0) * IMAGE_SIZE]


def read_image(root, label_text, yaml_text=None):
    files = {"images/a.jpg": IMAGE, "labels/a.txt": label_text} | ({"faces.yml": yaml_text} if yaml_text else {})
    (image,) = read_labels(write_files(root, files))
    return image


@pytest.mark.parametrize("vertex_count", [3, 4, 7, 8, 11, 70, 104])
@pytest.mark.parametrize("center", [(0.5, 0.5), (0.1, 0.8), (0.8, 0.1)])
def test_polygon_gives_its_bounding_box(tmp_path, vertex_count, center):
    line, expected = build_polygon(vertex_count, center)
    image = read_image(tmp_path, line, "names: [face]")
    np.testing.assert_allclose(image.boxes, [expected], atol=1e-3)
    assert np.isnan(image.landmarks).all()


def test_polygons_of_different_lengths_need_no_yaml(tmp_path):
    lines, expected = zip(build_polygon(7, (0.5, 0.5)), build_polygon(9, (0.5, 0.5)))
    np.testing.assert_allclose(read_image(tmp_path, "".join(lines)).boxes, expected, atol=1e-3)


def test_line_that_could_be_a_polygon_or_a_pose_is_rejected_without_yaml(tmp_path):
    with pytest.raises(ValueError, match=r"a\.txt, line 1 is ambiguous.*kpt_shape: \[5, 2\]"):
        read_image(tmp_path, build_polygon(7, (0.5, 0.5))[0])


def test_kpt_shape_decides_an_ambiguous_line(tmp_path):
    image = read_image(tmp_path, build_polygon(7, (0.5, 0.5))[0], "nc: 1\nkpt_shape: [5, 2]")
    assert np.isfinite(image.landmarks).all()


@pytest.mark.parametrize("value_count", [2, 3])
@pytest.mark.parametrize("yaml_text", ["nc: 1\nkpt_shape: [{}, {}]", "nc: 1", None])
@pytest.mark.parametrize("keypoint_count", [5, 6, 68])
def test_pose_gives_its_box_and_known_landmarks(tmp_path, keypoint_count, yaml_text, value_count):
    keypoints = np.resize(LANDMARKS, (keypoint_count, 2)).astype(float)
    if keypoint_count == 68:
        keypoints[36:42] = LANDMARKS[0] + np.linspace(-3, 3, 6)[:, None]
        keypoints[42:48] = LANDMARKS[1] + np.linspace(-3, 3, 6)[:, None]
        keypoints[[30, 48, 54]] = LANDMARKS[2:]
    yaml_text = yaml_text and yaml_text.format(keypoint_count, value_count)
    image = read_image(tmp_path, build_pose(keypoints, value_count), yaml_text)
    np.testing.assert_allclose(image.boxes, [BOX], atol=1e-3)
    np.testing.assert_allclose(image.landmarks[0], np.nan if keypoint_count == 6 else LANDMARKS, atol=1e-3)


def test_yolov5_face_marker_gives_unlabeled_landmarks(tmp_path):
    image = read_image(tmp_path, YOLO_BOX.strip() + " -1" * 10, "nc: 1")
    np.testing.assert_allclose(image.boxes, [BOX], atol=1e-3)
    assert np.isnan(image.landmarks).all()


def test_kpt_names_and_flip_idx_identify_the_keypoints(tmp_path):
    line = build_pose(LANDMARKS[[2, 1, 0, 4, 3]], 3)
    yaml_text = "nc: 1\nkpt_shape: [5, 3]\nflip_idx: [0, 2, 1, 4, 3]\n"
    assert np.isnan(read_image(tmp_path, line, yaml_text).landmarks).all()
    yaml_text += "kpt_names: {0: [nose, left_eye, right_eye, mouth_left, mouth_right]}"
    np.testing.assert_allclose(read_image(tmp_path, line, yaml_text).landmarks[0], LANDMARKS, atol=1e-3)


def test_coordinates_refer_to_the_upright_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (100, 200)).save(tmp_path / "a.jpg", exif=exif)
    (image,) = read_labels(write_files(tmp_path, {"a.txt": YOLO_BOX.strip() + " .2 .3 2" * 4 + " 0 0 0"}))
    np.testing.assert_allclose(image.landmarks[0], [[40, 30]] * 4 + [[np.nan] * 2])


@pytest.mark.parametrize(
    ("argument", "files"),
    [
        (".", {"my faces.yaml": "names: [face, cat]", "yolov8n.yaml": "nc: 80\nbackbone: []", "ci.yml": "a: ["}),
        ("images/train", {"custom.yml": "train: images/train\nnames: [face, cat]"}),
        ("custom.yaml", {"custom.yaml": "names: [face, cat]", "old.yaml": "names: [cat, face]"}),
        (".", {"custom.yaml": "nc: 2", "labels/classes.txt": "face\ncat"}),
        (".", {"data.yaml": "train: images\rnames: [face, cat]\r"}),
        (".", {"cfg/obj.names": "face\ncat"}),
    ],
)
def test_class_names_are_found(tmp_path, argument, files):
    write_files(tmp_path, {"images/train/a.jpg": IMAGE, "labels/train/a.txt": YOLO_BOX + OTHER_BOX, **files})
    np.testing.assert_allclose(read_labels(tmp_path / argument)[0].boxes, [BOX], atol=1e-3)


def test_yaml_of_another_dataset_is_not_applied(tmp_path):
    other_yaml = "path: pets\ntrain: images/train\nnames: [cat, dog]"
    write_files(tmp_path, {"faces/a.jpg": IMAGE, "faces/a.txt": YOLO_BOX, "pets.yaml": other_yaml})
    np.testing.assert_allclose(read_labels(tmp_path / "faces")[0].boxes, [BOX], atol=1e-3)


def test_yaml_with_only_nc_names_classes_by_index(tmp_path):
    write_files(tmp_path, {"a.jpg": IMAGE, "a.txt": YOLO_BOX + OTHER_BOX, "data.yaml": "nc: 2"})
    with pytest.raises(ValueError, match=r"\(0, 1\).*--classes"):
        read_labels(tmp_path)
    np.testing.assert_allclose(read_labels(tmp_path, classes=["0"])[0].boxes, [BOX], atol=1e-3)


@pytest.fixture
def two_directories(tmp_path):
    for name in ("first", "second"):
        write_files(tmp_path / name, {"a.jpg": IMAGE, "a.txt": YOLO_BOX + OTHER_BOX})
    return write_files(tmp_path, {"first/classes.txt": "face\ncat"})


@pytest.mark.parametrize("name", ["second/classes.txt", "classes.txt"])
def test_each_directory_uses_its_nearest_class_list(two_directories, name):
    images = read_labels(write_files(two_directories, {name: "cat\nface"}))
    np.testing.assert_allclose([image.boxes for image in images], [[BOX], [[130, 40, 150, 60]]], atol=1e-3)


def test_class_list_of_a_sibling_directory_is_not_applied(two_directories):
    with pytest.raises(ValueError, match="second have no class names"):
        read_labels(two_directories)


def test_single_class_list_applies_to_sibling_directories(tmp_path):
    for name in ("train", "val"):
        write_files(tmp_path / name, {"a.jpg": IMAGE, "a.txt": YOLO_BOX})
    images = read_labels(write_files(tmp_path, {"train/classes.txt": "face"}))
    assert [len(image.boxes) for image in images] == [1, 1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "0 40 40 40 60"}, "not pixels"),
        ({"a.txt": "\n0 0,2 0,4 0,2 0,6"}, r"a\.txt, line 2.*0,2"),
        ({"a.txt": "0 0.2 0.4"}, "a line must be"),
        ({"a.txt": "0 nan .2 .2 .2"}, "not finite"),
        ({"a.txt": "0 .1 .1 .2 .2 .3 nan"}, "not finite"),
        ({"a.txt": "0.5 .2 .2 .2 .2"}, "must be an integer"),
        ({"a.txt": "0" + " .2" * 7}, "declare kpt_shape"),
        ({"a.txt": OTHER_BOX, "classes.txt": "face"}, "class 1"),
        ({"a.txt": OTHER_BOX, "data.yaml": "nc: 1"}, "class 1"),
        ({"a.txt": build_pose(LANDMARKS, 2), "data.yaml": "kpt_shape: [5, 3]"}, "requires 19 values.*got 14"),
        ({"data.yaml": "nc: [1"}, r"data\.yaml is not valid YAML"),
        ({"data.yaml": "nc: 1\nkpt_shape: 5"}, "kpt_shape must be"),
        ({"data.yaml": "names: [face]", "old.yaml": "names: [cat, face]"}, r"data\.yaml and .*old\.yaml disagree"),
    ],
)
def test_invalid_labels_error_names_the_cause(tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        read_labels(write_files(tmp_path, {"a.jpg": IMAGE, "a.txt": YOLO_BOX, **files}))
