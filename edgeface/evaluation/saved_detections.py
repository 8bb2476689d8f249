"""Reader of the JSON Lines output of `edgeface detect`."""

from __future__ import annotations

import itertools
import json
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from edgeface.datasets.annotations import AnnotatedImage
from edgeface.evaluation.benchmark import Predictions
from edgeface.faces import Faces

type PathParts = tuple[str, ...]


def read_saved_detections(path: Path, images: list[AnnotatedImage], threshold: float) -> Predictions:
    """Read the detections of `images` whose confidence is at least `threshold`.

    A line is matched to an image by the fewest trailing path components that distinguish all `images`, so the dataset
    may have moved since the file was written. Lines for other images are skipped.

    Raises:
        ValueError: If a line is invalid, or an image has no line or several.
    """
    depth = _find_distinguishing_depth({image.path.parts for image in images})
    keys = [image.path.parts[-depth:] for image in images]
    expected_keys = set(keys)
    faces_by_key: dict[PathParts, Faces] = {}
    shapes_by_key: dict[PathParts, tuple[int, int]] = {}
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for line_number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
                key = PurePosixPath(record["source"].replace("\\", "/")).parts[-depth:]
                if key in faces_by_key:
                    raise ValueError(f"{'/'.join(key)} appears twice")
                if key in expected_keys:
                    faces_by_key[key] = _parse_faces(record["faces"], threshold)
                    shapes_by_key[key] = int(record["height"]), int(record["width"])
            except (ValueError, TypeError, KeyError, AttributeError) as error:
                message = f"{path}, line {line_number}, is not UTF-8 output of `edgeface detect`: {error!r}"
                raise ValueError(message) from error
    if missing_keys := sorted(expected_keys - faces_by_key.keys()):
        example = "/".join(missing_keys[0])
        raise ValueError(f"{path} has no line for {len(missing_keys)} of the dataset's images, such as {example}")
    return Predictions([faces_by_key[key] for key in keys], [shapes_by_key[key] for key in keys], None)


def _find_distinguishing_depth(paths: set[PathParts]) -> int:
    return next(depth for depth in itertools.count(1) if len({parts[-depth:] for parts in paths}) == len(paths))


def _parse_faces(records: list[dict[str, Any]], threshold: float) -> Faces:
    rows = np.array([[*record["xyxy"], record["confidence"]] for record in records], float).reshape(len(records), 5)
    if not np.isfinite(rows).all():
        raise ValueError("xyxy and confidence must be finite")
    rows = rows[np.argsort(-rows[:, 4], kind="stable")]
    boxes, confidences = rows[:, :4], rows[:, 4]
    return Faces(boxes, confidences)[confidences >= threshold]
