"""Reader of YOLO text labels.

A line is a class index followed by normalized coordinates, in one of three layouts:

- a box: center x, center y, width and height, optionally followed by a confidence;
- a pose: a box followed by keypoints, as `kpt_shape` declares;
- a polygon: the x and y of at least three vertices. Its bounding box is used.
"""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgeface.datasets.annotations import LANDMARK_COUNT, AnnotatedImage, Annotation
from edgeface.datasets.keypoints import extract_landmarks
from edgeface.datasets.per_image_labels import ImageLabels, build_annotated_images, wrap_label_errors
from edgeface.datasets.text_files import read_unicode_text
from edgeface.datasets.validation import MAX_NORMALIZED_COORDINATE
from edgeface.datasets.yolo_config import KeypointShape, YoloConfig
from edgeface.io.images import ImageFile
from edgeface.ops.boxes import build_boxes_from_centers

BOX_LENGTHS = (4, 5)
"""The number of values after the class index in a box, without and with a confidence."""
LABEL_LINE_PATTERN = re.compile(r"^\s*\d+(\.0*)?([ \t]+[-+.\deE]+){4,}\s*(#.*)?$", re.MULTILINE)
LANDMARK_FLIP_INDICES = ((1, 0, 2, 4, 3), (0, 1, 2, 3, 4))
"""The values of `flip_idx` that are compatible with the five landmarks. The second declares no symmetry."""
KEYPOINT_BOX_SCALE = 1.2
"""The keypoints of a pose are expected inside its box enlarged by this factor."""

logger = logging.getLogger(__name__)


class _LabelLine(NamedTuple):
    image_path: Path
    image_size: np.ndarray
    """(2,) width and height."""
    location: str
    """The file and line number, for messages."""
    class_index: int
    values: np.ndarray
    """The numbers after the class index."""


def is_yolo_file(path: Path) -> bool:
    """Return whether a text file has a label line, unlike a README or a list of images."""
    return bool(LABEL_LINE_PATTERN.search(read_unicode_text(path)))


def read_yolo(
    directory: Path,
    label_paths: Mapping[Path, Path | None],
    configs: Mapping[Path, YoloConfig],
    classes: Sequence[str] = (),
) -> list[AnnotatedImage]:
    """Read one text file per image.

    Args:
        directory: The dataset's directory, for messages.
        label_paths: The label file of each image path. By YOLO's convention, an image without one has no objects.
        configs: The configuration of each image path that has a label file.
        classes: See `select_face_categories`.
    """
    lines_by_config: dict[YoloConfig, list[_LabelLine]] = defaultdict(list)
    for image_path, label_path in label_paths.items():
        if label_path:
            lines_by_config[configs[image_path]] += _read_lines(image_path, label_path)
    labels = {image_path: ImageLabels(image_path, []) for image_path in label_paths}
    for config, lines in lines_by_config.items():
        for line, annotation in zip(lines, _parse_lines(lines, config)):
            labels[line.image_path].annotations.append(annotation)
    declared_categories = [name for config in lines_by_config for name in config.categories.values()]
    return build_annotated_images(directory, list(labels.values()), classes, declared_categories)


def _read_lines(image_path: Path, label_path: Path) -> list[_LabelLine]:
    with ImageFile(image_path) as file:
        image_size = np.array(file.get_upright_size())
    lines = []
    for line_number, text in enumerate(read_unicode_text(label_path).splitlines(), 1):
        tokens = text.partition("#")[0].split()
        if not tokens:
            continue
        location = f"{label_path}, line {line_number}"
        with wrap_label_errors(location):
            numbers = np.array([float(token) for token in tokens])
            if len(numbers) < 1 + min(BOX_LENGTHS):
                raise ValueError(f"a line must be a class index and at least 4 coordinates, got {text.strip()!r}")
            if not np.isfinite(numbers[:5]).all():
                raise ValueError(f"a value is not finite in {text.strip()!r}")
            if not numbers[0].is_integer():
                raise ValueError(f"the class index must be an integer, got {tokens[0]}")
        lines.append(_LabelLine(image_path, image_size, location, int(numbers[0]), numbers[1:]))
    return lines


def _parse_lines(lines: list[_LabelLine], config: YoloConfig) -> list[Annotation]:
    """Convert all lines that share `config` to annotations in pixels."""
    keypoint_shape = config.keypoint_shape or _infer_keypoint_shape(lines, config)
    annotations = []
    keypoints_by_class: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
    for index, line in enumerate(lines):
        with wrap_label_errors(line.location):
            if config.categories and line.class_index not in config.categories:
                raise ValueError(f"class {line.class_index} is not among the {len(config.categories)} declared classes")
            box, keypoints = _parse_geometry(line, keypoint_shape)
        annotations.append(Annotation(config.categories.get(line.class_index, str(line.class_index)), box))
        if keypoints is not None:
            keypoints_by_class[line.class_index][index] = keypoints
    for class_index, keypoints_by_line in keypoints_by_class.items():
        landmarks = _extract_class_landmarks(np.stack(list(keypoints_by_line.values())), class_index, config)
        for index, face_landmarks in zip(keypoints_by_line, landmarks):
            annotations[index] = annotations[index]._replace(landmarks=face_landmarks)
    return annotations


def _parse_geometry(line: _LabelLine, keypoint_shape: KeypointShape | None) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a line's (4,) xyxy box and, for a pose, its (K, 2) keypoints with NaN for unlabeled ones."""
    values, image_size = line.values, line.image_size
    is_box = len(values) in BOX_LENGTHS
    if not is_box and keypoint_shape is None:
        if len(values) % 2:
            raise ValueError(
                f"{len(values)} values are neither a box nor the x and y of polygon vertices: "
                "if they include keypoints, declare kpt_shape in the dataset's YAML file"
            )
        vertices = _convert_to_pixels(values.reshape(-1, 2), image_size)
        if not np.isfinite(vertices).all():
            raise ValueError("a polygon vertex is not finite")
        return np.concatenate([vertices.min(axis=0), vertices.max(axis=0)]), None
    box = build_boxes_from_centers(*_convert_to_pixels(values[:4].reshape(2, 2), image_size))
    if is_box or keypoint_shape is None:
        return box, None
    expected_length = 4 + keypoint_shape.keypoint_count * keypoint_shape.value_count
    if len(values) != expected_length:
        raise ValueError(
            f"kpt_shape {list(keypoint_shape)} requires {expected_length} values after the class, got {len(values)}"
        )
    keypoints = values[4:].reshape(keypoint_shape)
    is_labeled = (keypoints > 0).all(axis=1, keepdims=True)
    return box, _convert_to_pixels(np.where(is_labeled, keypoints[:, :2], np.nan), image_size)


def _convert_to_pixels(points: np.ndarray, image_size: np.ndarray) -> np.ndarray:
    if (abs(points) > MAX_NORMALIZED_COORDINATE).any():
        raise ValueError(
            f"coordinates must be fractions of the image size, not pixels, but one is {np.nanmax(abs(points)):g}"
        )
    return points * image_size


def _extract_class_landmarks(keypoints: np.ndarray, class_index: int, config: YoloConfig) -> np.ndarray:
    """Convert the (N, K, 2) keypoints of one class to (N, 5, 2) landmarks."""
    keypoint_count = keypoints.shape[1]
    names = dict(config.keypoint_names or ()).get(class_index, ())
    if names and len(names) != keypoint_count:
        raise ValueError(
            f"kpt_names has {len(names)} names for class {class_index}, but kpt_shape has {keypoint_count}"
        )
    if not names and keypoint_count == LANDMARK_COUNT and config.flip_indices not in (None, *LANDMARK_FLIP_INDICES):
        logger.warning(
            f"flip_idx is {config.flip_indices}, so the keypoints are not in the order eyes, nose, mouth corners "
            "and are treated as unlabeled: add kpt_names to identify them"
        )
        return np.full_like(keypoints, np.nan)
    return extract_landmarks(keypoints, names)


def _infer_keypoint_shape(lines: list[_LabelLine], config: YoloConfig) -> KeypointShape | None:
    """Recognize poses in a dataset without `kpt_shape`, such as one for YOLOv5-Face. None means polygons.

    Raises:
        ValueError: If the lines are plausible as both poses and polygons, and there is no YAML file to decide.
    """
    long_lines = [line for line in lines if len(line.values) not in BOX_LENGTHS]
    if len({len(line.values) for line in long_lines}) != 1:
        return None
    rows = np.stack([line.values for line in long_lines])
    keypoint_value_count = rows.shape[1] - 4
    if keypoint_value_count % 3 == 0 and keypoint_value_count >= 3 * LANDMARK_COUNT:
        has_visibility_flags = np.isin(rows[:, 6::3], (-1, 0, 1, 2)).all()
        if has_visibility_flags or keypoint_value_count % 2:
            return KeypointShape(keypoint_value_count // 3, 3)
    if keypoint_value_count % 2 or keypoint_value_count < 2 * LANDMARK_COUNT:
        return None
    shape = KeypointShape(keypoint_value_count // 2, 2)
    points = rows.reshape(len(rows), -1, 2)
    if (points[:, 2:] == -1).any():  # YOLOv5-Face's marker of an unlabeled keypoint.
        return shape
    if _is_plausible_pose(points).mean() <= 0.5:
        return None
    if _is_plausible_polygon(points).mean() <= 0.5:
        return shape
    if config.has_yaml:
        return None
    raise ValueError(
        f"{long_lines[0].location} is ambiguous: its {rows.shape[1]} values could be a polygon, or a box with "
        f"{shape.keypoint_count} keypoints. Add a data.yaml with `nc` or `names` and, for keypoints, "
        f"`kpt_shape: {list(shape)}`"
    )


def _is_plausible_pose(points: np.ndarray) -> np.ndarray:
    """For (N, P, 2) points, return whether the box that the first two define contains the others."""
    centers, sizes, keypoints = points[:, :1], points[:, 1:2], points[:, 2:]
    is_inside = abs(keypoints - centers) <= KEYPOINT_BOX_SCALE * sizes / 2
    return (is_inside | (keypoints == 0)).all(axis=(1, 2))


def _is_plausible_polygon(points: np.ndarray) -> np.ndarray:
    """For (N, P, 2) points, return whether the first two lie on the outline that the others form.

    In a pose, the first is the box center, which the keypoints surround, and the second is a size, not a position.
    """
    offsets = points[:, 2:] - points[:, :1]
    angles = np.sort(np.arctan2(offsets[..., 1], offsets[..., 0]), axis=1)
    angular_gaps = np.diff(angles, axis=1, append=angles[:, :1] + 2 * np.pi)
    is_first_surrounded = angular_gaps.max(axis=1) < np.pi

    other_points = np.delete(points, 1, axis=1)
    minima, maxima = other_points.min(axis=1), other_points.max(axis=1)
    second_distances = np.maximum(minima - points[:, 1], points[:, 1] - maxima).max(axis=1)
    is_second_nearby = second_distances <= (maxima - minima).max(axis=1) / 2
    return is_second_nearby & ~is_first_surrounded
