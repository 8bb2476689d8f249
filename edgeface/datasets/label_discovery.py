"""The entry point for reading a user's labels, which detects their format and location."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgeface.datasets.annotations import AnnotatedImage
from edgeface.datasets.coco import is_coco_file, read_coco
from edgeface.datasets.layouts import (
    CocoImageResolver,
    find_label_directories,
    match_label_files,
    strip_layout_directories,
)
from edgeface.datasets.voc import is_voc_file, read_voc
from edgeface.datasets.yolo import is_yolo_file, read_yolo
from edgeface.datasets.yolo_config import YoloConfigResolver, has_config_name
from edgeface.io.directories import find_image_files, iter_files

LABEL_FORMATS = ("coco", "voc", "yolo")
"""In order of precedence, for a directory that has labels in several formats."""

logger = logging.getLogger(__name__)


class LabelsNotFoundError(ValueError):
    """A directory has images, but no labels for them."""


def read_labels(
    path: Path, image_root: Path | None = None, classes: Sequence[str] = (), formats: Sequence[str] = LABEL_FORMATS
) -> list[AnnotatedImage]:
    """Read a labeled dataset.

    Args:
        path: A directory of images, with labels inside or next to it; a COCO JSON file; or a YOLO dataset YAML file
            or class list, which stands for its directory.
        image_root: For a COCO file, the base directory of its file names. Defaults to the file's directory.
        classes: See `select_face_categories`.
        formats: The members of `LABEL_FORMATS` to look for in a directory.

    Raises:
        LabelsNotFoundError: If no label file matches an image of the directory.
        ValueError: If the labels are invalid, ambiguous or inconsistent with the images.
    """
    if path.is_dir():
        return _DatasetDirectory(path, classes).read_labels(formats)
    if has_config_name(path):
        return _DatasetDirectory(path.parent, classes, yolo_config_path=path).read_labels(["yolo"])
    return read_coco(path, (image_root or path.parent).joinpath, classes)


@dataclass
class _DatasetDirectory:
    """The images under `path`, and the files that may be their labels."""

    path: Path
    classes: Sequence[str]
    yolo_config_path: Path | None = None
    _unmatched_paths: list[Path] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self._directory = Path(os.path.abspath(self.path))
        self._image_paths = find_image_files(self._directory)
        if not self._image_paths:
            raise ValueError(f"there are no images in {self.path}")
        directories = [self._directory, *find_label_directories(self._directory)]
        self._files = [path for directory in directories for path in iter_files(directory)]

    def read_labels(self, formats: Sequence[str]) -> list[AnnotatedImage]:
        readers = {"coco": self._read_coco, "voc": self._read_voc, "yolo": self._read_yolo}
        for name in LABEL_FORMATS:
            if name in formats and (images := readers[name]()):
                if self._unmatched_paths:
                    logger.warning(self._describe_unmatched_files())
                return images
        message = f"there are no {' or '.join(name.upper() for name in formats)} labels for the images in {self.path}"
        if self._unmatched_paths:
            message += f" ({self._describe_unmatched_files()})"
        raise LabelsNotFoundError(message)

    def _read_coco(self) -> list[AnnotatedImage]:
        images: dict[Path, AnnotatedImage] = {}
        label_paths: dict[Path, Path] = {}
        for label_path in filter(is_coco_file, self._list_files(".json")):
            listed_images = read_coco(
                label_path, CocoImageResolver(label_path, self._image_paths).resolve, self.classes
            )
            # A file next to the directory may also list the images of other directories.
            local_images = [image for image in listed_images if image.path.is_relative_to(self._directory)]
            if not local_images:
                self._unmatched_paths.append(label_path)
            for image in local_images:
                if not _has_same_labels(images.setdefault(image.path, image), image):
                    raise ValueError(_describe_coco_conflict(label_paths[image.path], label_path, image.path))
                label_paths.setdefault(image.path, label_path)
        self._log_unlabeled_images(len(images), "are in no label file and are skipped")
        return list(images.values())

    def _read_voc(self) -> list[AnnotatedImage]:
        label_paths = self._match_files(".xml", is_voc_file)
        self._log_unlabeled_images(len(label_paths), "have no label file and are skipped")
        return read_voc(self.path, label_paths, self.classes) if label_paths else []

    def _read_yolo(self) -> list[AnnotatedImage]:
        label_paths = self._match_files(".txt", is_yolo_file)
        if not label_paths:
            return []
        self._log_unlabeled_images(len(label_paths), "have no label file and are treated as negative images")
        configs = YoloConfigResolver(self._directory, self._files, self.yolo_config_path).resolve_all(label_paths)
        return read_yolo(self.path, {path: label_paths.get(path) for path in self._image_paths}, configs, self.classes)

    def _list_files(self, suffix: str) -> list[Path]:
        return [path for path in self._files if path.suffix.lower() == suffix]

    def _match_files(self, suffix: str, is_label_file: Callable[[Path], bool]) -> dict[Path, Path]:
        """Return the label file of each image that has one, and record the label files that match no image."""
        candidates = self._list_files(suffix)
        matches = match_label_files(self._image_paths, candidates)
        matched_paths = {path for paths in matches.values() for path in paths}
        # For images/train, the files in labels/val belong to other images.
        scope = strip_layout_directories(self._directory)
        for path in candidates:
            is_in_scope = strip_layout_directories(path.parent).is_relative_to(scope)
            if path not in matched_paths and is_in_scope and is_label_file(path):
                self._unmatched_paths.append(path)
        return {image_path: paths[0] for image_path, paths in matches.items()}

    def _describe_unmatched_files(self) -> str:
        count, example = len(self._unmatched_paths), self._unmatched_paths[0]
        if count == 1:
            return f"the label file {example} matches no image"
        return f"{count} label files match no image, for example {example}"

    def _log_unlabeled_images(self, labeled_count: int, consequence: str) -> None:
        image_count = len(self._image_paths)
        if 0 < labeled_count < image_count:
            logger.info(f"{image_count - labeled_count} of {image_count} images {consequence}")


def _has_same_labels(first: AnnotatedImage, second: AnnotatedImage) -> bool:
    return (
        np.array_equal(first.boxes, second.boxes)
        and np.array_equal(first.ignored, second.ignored)
        and np.array_equal(first.landmarks, second.landmarks, equal_nan=True)
    )


def _describe_coco_conflict(first_path: Path, second_path: Path, image_path: Path) -> str:
    if first_path == second_path:
        return f"{first_path} lists {image_path} twice with different labels: merge the two entries"
    return (
        f"{first_path} and {second_path} have different labels for {image_path}: "
        "pass the correct file instead of the directory, or remove the other"
    )
