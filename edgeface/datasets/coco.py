"""Reader of COCO JSON labels."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgeface.datasets.annotations import AnnotatedImage, Annotation
from edgeface.datasets.categories import select_face_categories
from edgeface.datasets.keypoints import extract_landmarks
from edgeface.datasets.text_files import read_unicode_text
from edgeface.datasets.validation import log_label_summary, parse_declared_size, validate_labels

FLAG_VALUES = dict.fromkeys(("0", "false", "no", "", "none"), False) | dict.fromkeys(("1", "true", "yes"), True)
UNNAMED_CATEGORY = "unnamed"

type Record = dict[str, Any]
"""A JSON object."""


def is_coco_file(path: Path) -> bool:
    """Return whether a JSON file has COCO's top-level keys. It need not be valid JSON."""
    text = read_unicode_text(path)
    return '"images"' in text and '"annotations"' in text


def read_coco(path: Path, resolve_image: Callable[[str], Path], classes: Sequence[str] = ()) -> list[AnnotatedImage]:
    """Read every image that a COCO file lists.

    Args:
        path: The JSON file.
        resolve_image: Maps a `file_name`, with forward slashes, to the path of the image.
        classes: See `select_face_categories`.

    Raises:
        ValueError: If the file is invalid or inconsistent with the images.
    """
    try:
        document = json.loads(path.read_bytes())
        category_names, record_categories = _read_categories(document)
        face_categories = select_face_categories(category_names, classes)
        annotations_by_image = _read_faces(document, record_categories, face_categories)
        images = [
            AnnotatedImage.from_annotations(resolve_image(record["file_name"].replace("\\", "/")), annotations)
            for record, annotations in zip(document["images"], annotations_by_image)
        ]
        sizes = [parse_declared_size(record.get("width"), record.get("height")) for record in document["images"]]
        validate_labels(images, sizes)
    except KeyError as error:
        raise ValueError(f"{path} is not a COCO label file: the key {error} is missing") from error
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is not a usable COCO label file: {error}") from error
    log_label_summary(path, images, Counter(record_categories), face_categories)
    return images


def _normalize_scalar(value: Any) -> str:
    """Give 1, 1.0 and "1" the same representation. Exporters use all three."""
    return str(value).strip().removesuffix(".0")


def _read_categories(document: Record) -> tuple[list[str], list[str]]:
    """Return the selectable category names, and the category name of each annotation."""
    categories = document.get("categories") or []
    # Some exporters put the name in `category_id`.
    names_by_id = {str(category["name"]): str(category["name"]) for category in categories}
    names_by_id |= {_normalize_scalar(category["id"]): str(category["name"]) for category in categories}
    default_name = next(iter(names_by_id), UNNAMED_CATEGORY)
    record_categories = []
    for record in document["annotations"]:
        category_id = _normalize_scalar(record.get("category_id"))
        if category_id not in names_by_id and len(categories) > 1:
            raise ValueError(f"an annotation has the category_id {category_id}, which is not listed")
        record_categories.append(default_name if category_id == "None" else names_by_id.get(category_id, category_id))
    # Roboflow lists the dataset's name as a category, which is the supercategory of the real ones.
    supercategories = {
        category.get("supercategory") for category in categories if category.get("supercategory") != category["name"]
    }
    leaf_names = [name for name in names_by_id.values() if name not in supercategories]
    return list(dict.fromkeys([*record_categories, *leaf_names])), record_categories


def _read_faces(document: Record, record_categories: list[str], face_categories: set[str]) -> list[list[Annotation]]:
    """Return the faces of each image, with images and faces in the order of the file."""
    annotations_by_id: dict[str, list[Annotation]] = {
        _normalize_scalar(record["id"]): [] for record in document["images"]
    }
    if len(annotations_by_id) < len(document["images"]):
        raise ValueError("two images have the same id")
    faces = [pair for pair in zip(document["annotations"], record_categories) if pair[1] in face_categories]
    landmarks_by_index = _read_landmarks(document, faces)
    for index, (record, category) in enumerate(faces):
        image_id = _normalize_scalar(record["image_id"])
        if image_id not in annotations_by_id:
            raise ValueError(f"an annotation refers to image {image_id}, which is not listed")
        annotation = Annotation(
            category=category,
            box=_parse_box(record),
            ignored=_parse_flag(record, "iscrowd") or _parse_flag(record, "ignore"),
            landmarks=landmarks_by_index.get(index),
            attributes=record.get("attributes"),
        )
        annotations_by_id[image_id].append(annotation)
    return list(annotations_by_id.values())


def _read_landmarks(document: Record, faces: list[tuple[Record, str]]) -> dict[int, np.ndarray]:
    """Return the (5, 2) landmarks of the faces that have keypoints, by index in `faces`."""
    names_by_category = {
        str(category["name"]): [str(name) for name in category.get("keypoints") or []]
        for category in document.get("categories") or []
    }
    indices_by_layout: dict[tuple[str, int], list[int]] = defaultdict(list)
    for index, (record, category) in enumerate(faces):
        value_count, name_count = len(record.get("keypoints") or []), len(names_by_category.get(category, []))
        if not value_count:
            continue
        if value_count % 3 or (name_count and value_count != 3 * name_count):
            raise ValueError(
                f"the keypoints of an annotation of image {record['image_id']} have {value_count} values, "
                f"but must be {name_count or 'a list of'} triples of x, y and visibility"
            )
        indices_by_layout[category, value_count // 3].append(index)

    landmarks_by_index: dict[int, np.ndarray] = {}
    for (category, keypoint_count), indices in indices_by_layout.items():
        values = np.array([faces[index][0]["keypoints"] for index in indices], np.float32)
        triples = values.reshape(len(indices), keypoint_count, 3)
        keypoints = np.where(triples[..., 2:] > 0, triples[..., :2], np.nan)
        landmarks_by_index.update(zip(indices, extract_landmarks(keypoints, names_by_category.get(category, []))))
    return landmarks_by_index


def _parse_box(record: Record) -> np.ndarray:
    box = np.array(record["bbox"], np.float32)
    if box.shape != (4,) or not np.isfinite(box).all():
        raise ValueError(
            f"a bbox of image {record['image_id']} must be four finite numbers, [x, y, width, height], "
            f"got {record['bbox']}"
        )
    box[2:] += box[:2]
    return box


def _parse_flag(record: Record, key: str) -> bool:
    value = _normalize_scalar(record.get(key)).lower()
    if value not in FLAG_VALUES:
        raise ValueError(f"{key} must be 0 or 1, got {record[key]!r}")
    return FLAG_VALUES[value]
