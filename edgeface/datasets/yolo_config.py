"""The files that describe a YOLO dataset: Ultralytics YAML files, and class lists with one name per line."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from edgeface.datasets.text_files import read_unicode_text

CLASS_LIST_NAMES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
YAML_SUFFIXES = (".yaml", ".yml")
DATASET_KEY_PATTERN = re.compile(r"""(^|[{,])\s*["']?(names|nc|kpt_shape)["']?\s*:""", re.MULTILINE)
MODEL_KEY_PATTERN = re.compile(r"^\s*backbone\s*:", re.MULTILINE)
"""An Ultralytics model definition also has the key `nc`, but does not describe a dataset."""
SPLIT_KEYS = ("path", "train", "val", "test")
MAX_PARENT_LEVELS = 2
"""How far above the given directory a configuration may be, as data.yaml is for images/train."""
MAX_CLASS_COUNT = 100_000


class KeypointShape(NamedTuple):
    """The `kpt_shape` of Ultralytics."""

    keypoint_count: int
    value_count: int
    """2 for x and y, or 3 for x, y and visibility."""


@dataclass(frozen=True)
class YoloConfig:
    """The settings that apply to a label file. A field is None if no file defines it."""

    class_names: tuple[tuple[int, str], ...] | None = None
    """Pairs of class index and name, in index order."""
    class_count: int | None = None
    keypoint_shape: KeypointShape | None = None
    keypoint_names: tuple[tuple[int, tuple[str, ...]], ...] | None = None
    """Pairs of class index and keypoint names."""
    flip_indices: tuple[int, ...] | None = None
    """For each keypoint, the index of its counterpart in a mirrored image."""
    has_yaml: bool | None = None

    @functools.cached_property
    def categories(self) -> dict[int, str]:
        """The category name of each declared class index. A class without a name is named after its index."""
        return dict(self.class_names or ()) or {index: str(index) for index in range(self.class_count or 0)}


def has_config_name(path: Path) -> bool:
    """Return whether `path` is named like a YAML file or a class list."""
    return path.suffix.lower() in YAML_SUFFIXES or path.name.lower() in CLASS_LIST_NAMES


class YoloConfigResolver:
    """Finds the configuration of each label file of a dataset.

    Each setting comes from the nearest directory that defines it, starting at the label file and the image. Different
    subdirectories can therefore have different class lists.

    Args:
        directory: The absolute path of the directory that contains the images.
        files: The files in `directory` and in its label directories.
        explicit_path: A configuration file that takes precedence. No other YAML file is read.
    """

    def __init__(self, directory: Path, files: Iterable[Path], explicit_path: Path | None = None) -> None:
        self._directory = directory
        self._explicit = {explicit_path: _read_config(explicit_path)} if explicit_path else {}
        parents = [parent for parent in directory.parents[:MAX_PARENT_LEVELS] if os.access(parent, os.R_OK)]
        self._outermost_directory = parents[-1] if parents else directory
        parent_files = [path for parent in parents for path in sorted(parent.iterdir()) if self._may_apply(path)]
        self._configs = {path: _read_config(path) for path in (*files, *parent_files) if self._is_config(path)}

    def resolve_all(self, label_paths: Mapping[Path, Path]) -> dict[Path, YoloConfig]:
        """Return the configuration of each image in `label_paths`, which maps image paths to label files.

        Raises:
            ValueError: If it is ambiguous which class list or setting applies.
        """
        locations = {image: (label.parent, image.parent) for image, label in label_paths.items()}
        search_orders = {location: self._list_config_directories(*location) for location in locations.values()}
        searched = {directory for order in search_orders.values() for directory in order}
        # A file in a directory such as cfg/ is near no labels, so it applies to all of them.
        detached = {path: config for path, config in self._configs.items() if path.parent not in searched}
        configs = {location: self._resolve(order, detached) for location, order in search_orders.items()}

        class_lists = {config.class_names for config in configs.values()}
        for location, config in configs.items():
            if config.class_names is None and len(class_lists) > 1:
                other_lists = [names for names in class_lists if names]
                if len(other_lists) > 1 or len(other_lists[0]) > 1:
                    raise ValueError(
                        f"the labels in {location[0]} have no class names, but other directories have their own: "
                        f"add a classes.txt there, or one for all labels in {self._directory}"
                    )
                configs[location] = replace(config, class_names=other_lists[0])
        return {image: configs[location] for image, location in locations.items()}

    def _list_config_directories(self, label_directory: Path, image_directory: Path) -> list[Path]:
        """Return both directories and their ancestors, deepest first."""
        directories = dict.fromkeys(
            [label_directory, *label_directory.parents, image_directory, *image_directory.parents]
        )
        in_range = [directory for directory in directories if directory.is_relative_to(self._outermost_directory)]
        return sorted(in_range, key=lambda directory: -len(directory.parts))

    def _resolve(self, directories: list[Path], detached: dict[Path, YoloConfig]) -> YoloConfig:
        nearest_first = [
            {path: config for path, config in self._configs.items() if path.parent == directory}
            for directory in directories
        ]
        candidates = [self._explicit, *nearest_first, detached]
        return YoloConfig(**{field.name: _select_setting(field.name, candidates) for field in fields(YoloConfig)})

    def _is_config(self, path: Path) -> bool:
        if path.suffix.lower() not in YAML_SUFFIXES:
            return path.name.lower() in CLASS_LIST_NAMES
        if self._explicit:
            return False
        text = read_unicode_text(path)
        return bool(DATASET_KEY_PATTERN.search(text)) and not MODEL_KEY_PATTERN.search(text)

    def _may_apply(self, path: Path) -> bool:
        """Return whether a file above the dataset's directory could describe this dataset rather than another."""
        if not (has_config_name(path) and path.is_file() and os.access(path, os.R_OK) and self._is_config(path)):
            return False
        if path.name.lower() in CLASS_LIST_NAMES or path.stem.lower() in ("data", "dataset"):
            return True
        subdirectory_name = self._directory.relative_to(path.parent).parts[0]
        document = _load_yaml(path)
        split_paths = " ".join(str(document[key]) for key in SPLIT_KEYS if key in document)
        return not split_paths or subdirectory_name in ("images", *re.split(r"[\s/\\'\[\],]+", split_paths))


def _select_setting(name: str, candidates: Iterable[Mapping[Path, YoloConfig]]) -> Any:
    """Return the value of the field `name` from the first group of files that defines it, or None."""
    for configs in candidates:
        paths_by_value = {getattr(config, name): path for path, config in configs.items()}
        paths_by_value.pop(None, None)
        if len(paths_by_value) > 1:
            first_path, second_path, *_ = paths_by_value.values()
            raise ValueError(
                f"{first_path} and {second_path} disagree on the {name.replace('_', ' ')}: "
                "pass the correct file instead of the directory, or remove the other"
            )
        if paths_by_value:
            return next(iter(paths_by_value))
    return None


def _read_config(path: Path) -> YoloConfig:
    if path.suffix.lower() not in YAML_SUFFIXES:
        names = filter(None, map(str.strip, read_unicode_text(path).splitlines()))
        return YoloConfig(class_names=tuple(enumerate(names)) or None)
    document = _load_yaml(path)
    try:
        if not document.keys() & {"names", "nc", "kpt_shape"}:
            raise ValueError("it has none of the keys names, nc and kpt_shape")
        class_count = int(document["nc"]) if document.get("nc") else None
        if class_count is not None and not 1 <= class_count <= MAX_CLASS_COUNT:
            raise ValueError(f"nc must be from 1 to {MAX_CLASS_COUNT}, got {class_count}")
        return YoloConfig(
            class_names=tuple((index, name.strip()) for index, name in _enumerate_by_class(document.get("names")))
            or None,
            class_count=class_count,
            keypoint_shape=_parse_keypoint_shape(document["kpt_shape"]) if document.get("kpt_shape") else None,
            keypoint_names=_parse_keypoint_names(document.get("kpt_names")) or None,
            flip_indices=tuple(map(int, document.get("flip_idx") or ())) or None,
            has_yaml=True,
        )
    except (TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} is not a usable YOLO dataset file: {error}") from error


def _load_yaml(path: Path) -> dict[str, Any]:
    import yaml

    try:
        document = yaml.load(read_unicode_text(path), yaml.BaseLoader)  # Scalars stay strings, even a name like `no`.
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    return document if isinstance(document, dict) else {}


def _enumerate_by_class(value: Any) -> list[tuple[int, Any]]:
    """Convert a mapping from class indices, a list or a single string to pairs of class index and item."""
    if isinstance(value, dict):
        return sorted((int(index), item) for index, item in value.items())
    return list(enumerate([value] if isinstance(value, str) else value)) if value else []


def _parse_keypoint_shape(value: Any) -> KeypointShape:
    numbers = [int(item) for item in value] if isinstance(value, list) else []
    if len(numbers) != 2 or numbers[0] < 1 or numbers[1] not in (2, 3):
        raise ValueError(f"kpt_shape must be [keypoint count, 2 or 3], got {value}")
    return KeypointShape(*numbers)


def _parse_keypoint_names(value: Any) -> tuple[tuple[int, tuple[str, ...]], ...]:
    if isinstance(value, list) and value and isinstance(value[0], str):
        value = [value]  # A flat list names the keypoints of class 0.
    return tuple((index, tuple(map(str, names))) for index, names in _enumerate_by_class(value))
