"""Matching of label files to images in the directory layouts that labeling tools export."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from edgeface.datasets.text_files import read_unicode_text

IMAGE_DIRECTORY_NAMES = {"images", "image", "img", "imgs", "jpegimages", "photos"}
LABEL_DIRECTORY_NAMES = {"annotations", "annotation", "ann", "labels", "label", "xml", "xmls", "txt"}
LAYOUT_DIRECTORY_NAMES = IMAGE_DIRECTORY_NAMES | LABEL_DIRECTORY_NAMES


def find_label_directories(directory: Path) -> list[Path]:
    """Return the label directories next to `directory` or, for a path such as images/train, next to its parent."""
    level_count = 2 if directory.parent.name.lower() in IMAGE_DIRECTORY_NAMES else 1
    parents = [parent for parent in directory.parents[:level_count] if os.access(parent, os.R_OK)]
    siblings = [path for parent in parents for path in sorted(parent.iterdir()) if path != directory]
    return [path for path in siblings if path.name.lower() in LABEL_DIRECTORY_NAMES and path.is_dir()]


def strip_layout_directories(directory: Path) -> Path:
    """Remove image and label directories from a path, so that images/train and labels/train become equal."""
    return Path(*(part for part in directory.parts if part.lower() not in LAYOUT_DIRECTORY_NAMES))


def match_label_files(image_paths: Iterable[Path], label_paths: Iterable[Path]) -> dict[Path, list[Path]]:
    """Return the label files of each image that has any. Several files for one image have the same content.

    A label file for a.jpg is named like a.txt or a.jpg.txt. A name in another letter case matches if no exact one does.

    Raises:
        ValueError: If an image has two label files with different content.
    """
    labels_by_key = defaultdict(list)
    for path in label_paths:
        labels_by_key[strip_layout_directories(path.parent), path.stem.casefold()].append(path)
    image_paths = list(image_paths)
    image_stems = {(strip_layout_directories(path.parent), path.stem) for path in image_paths}
    matches = {}
    for image_path in image_paths:
        directory, stems = strip_layout_directories(image_path.parent), (image_path.stem, image_path.name)
        candidates = [path for stem in stems for path in labels_by_key.get((directory, stem.casefold()), [])]
        exact = [path for path in candidates if path.stem in stems]
        paths = exact or [path for path in candidates if (directory, path.stem) not in image_stems]
        for path in paths[1:]:
            if read_unicode_text(path).split() != read_unicode_text(paths[0]).split():
                raise ValueError(f"{paths[0]} and {path} have different labels for {image_path}: remove one of them")
        if paths:
            matches[image_path] = paths
    return matches


class CocoImageResolver:
    """Maps the `file_name` values of a COCO file to images. Exporters write them relative to arbitrary directories.

    Args:
        label_path: The COCO file.
        image_paths: The images of the dataset.
    """

    def __init__(self, label_path: Path, image_paths: Iterable[Path]) -> None:
        self._label_directory = label_path.parent
        self._label_words = {*label_path.parts, *label_path.stem.split("_")}
        self._images_by_name = defaultdict(list)
        for path in image_paths:
            self._images_by_name[path.name].append(path)

    def resolve(self, file_name: str) -> Path:
        """Return the path relative to the COCO file if it exists, or else the best image with the same base name.

        The best image shares the most path components with `file_name` and with the path of the COCO file.
        """
        declared_path, literal_path = PurePosixPath(file_name), self._label_directory / file_name
        candidates = self._images_by_name.get(declared_path.name)
        if literal_path.is_file() or not candidates:
            return Path(os.path.abspath(literal_path))
        words = self._label_words.union(declared_path.parts)
        scores = {path: len(words.intersection(path.parts)) for path in candidates}
        best_score = max(scores.values())
        best, *tied = (path for path in candidates if scores[path] == best_score)
        if tied:
            raise ValueError(f"{file_name} could be {best} or {tied[0]}: pass the directory of one of them")
        return best
