"""The training images, grouped by the type of their labels."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from edgeface.datasets.annotations import AnnotatedImage
from edgeface.datasets.label_discovery import read_labels
from edgeface.io.directories import find_image_files
from edgeface.ops.boxes import compute_box_areas, compute_box_iou, compute_intersection_areas

SourceType = Literal["labels", "landmarks", "unlabeled", "portraits", "negatives"]
"""The field of `DataSources` that an image came from."""
PSEUDO_LABELED_SOURCES: tuple[SourceType, ...] = ("unlabeled", "portraits")

type ImagesBySource = dict[SourceType, list[AnnotatedImage]]

MAX_BACKGROUND_IOU = 0.25
MAX_IGNORED_AREA_FRACTION = 0.6


@dataclass(frozen=True, kw_only=True)
class DataSources:
    """The paths of the training data."""

    data_directory: Path
    """File names in the label files are relative to it."""
    labels: list[Path]
    """Label files or directories in which every face has a box."""
    negatives: list[Path]
    """Directories of images without faces."""
    landmarks: list[Path] = field(default_factory=list)
    """Label files with exact landmarks for one face of each image. Their boxes follow another convention."""
    unlabeled: list[Path] = field(default_factory=list)
    """Directories of images for the teacher to label."""
    portraits: list[Path] = field(default_factory=list)
    """Directories of images that each show a face. The teacher labels them, and no negatives are mined in them."""
    teacher: Path | None = None
    """A YuNet ONNX model."""
    classes: list[str] = field(default_factory=list)
    """The categories of `labels` that are faces. By default they are recognized by name."""


def load_sources(sources: DataSources) -> ImagesBySource:
    """Read the label files and list the image directories. No image is decoded.

    Raises:
        FileNotFoundError: A labeled image does not exist.
        ValueError: Positive or negative images are missing, or a source needs a teacher and there is none.
    """

    def read_label_files(paths: list[Path], classes: list[str]) -> list[AnnotatedImage]:
        return [image for path in paths for image in read_labels(path, sources.data_directory, classes)]

    def list_images(directories: list[Path]) -> list[AnnotatedImage]:
        return [AnnotatedImage(path) for directory in directories for path in find_image_files(directory)]

    images: ImagesBySource = {
        "labels": read_label_files(sources.labels, sources.classes),
        "landmarks": read_label_files(sources.landmarks, []),
        "unlabeled": list_images(sources.unlabeled),
        "portraits": list_images(sources.portraits),
        "negatives": list_images(sources.negatives),
    }
    missing_paths = [image.path for group in images.values() for image in group if not image.path.is_file()]
    if missing_paths:
        raise FileNotFoundError(
            f"{len(missing_paths)} labeled images are missing, of which the first is {missing_paths[0]}: check --data"
        )
    if not images["negatives"] or not (images["labels"] or images["unlabeled"]):
        raise ValueError("training needs images with faces (--labels or --unlabelled) and without (--negatives)")
    if sources.teacher is None and (images["landmarks"] or images["unlabeled"] or images["portraits"]):
        raise ValueError("--unlabelled, --portraits and --landmarks need a --teacher to generate their boxes")
    return images


def is_background(boxes: np.ndarray, image: AnnotatedImage) -> np.ndarray:
    """Return an (N,) mask of the (N, 4) xyxy boxes that match no face of `image` and lie in no ignored region."""
    ignored_areas = compute_intersection_areas(boxes, image.boxes[image.ignored]).max(1, initial=0)
    is_in_ignored_region = ignored_areas > MAX_IGNORED_AREA_FRACTION * compute_box_areas(boxes)
    max_ious = compute_box_iou(boxes, image.boxes).max(1, initial=0)
    return (max_ious < MAX_BACKGROUND_IOU) & ~is_in_ignored_region
