"""Recursive directory traversal."""

from __future__ import annotations

import logging
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from edgeface.io.media_types import detect_media_type
from edgeface.io.unsupported_formats import describe_unsupported_format

VIDEO_SIDECAR_SUFFIXES = (".thm", ".lrv", ".lrf")
"""Thumbnails and low-resolution proxies that cameras store next to a video."""
LABEL_SUFFIXES = (".json", ".txt", ".xml")


class FileId(NamedTuple):
    """Identifies a file or directory regardless of the path or link that leads to it."""

    device: int
    inode: int


def get_file_id(path: Path) -> FileId:
    """Return the ID of the file or directory at `path`, following symbolic links."""
    status = path.stat()
    return FileId(status.st_dev, status.st_ino)


def walk_directory(
    directory: Path, visited: set[FileId], excluded: Collection[FileId] = ()
) -> Iterator[Path | OSError]:
    """Yield the regular files at any depth in name order, and an `OSError` for each unreadable directory or link.

    Symbolic links are followed. Hidden entries and video sidecar files are skipped.

    Args:
        directory: Root of the traversal.
        visited: Subdirectories to skip. Every directory that is encountered is added, excluded ones too.
        excluded: Further subdirectories to skip.
    """
    try:
        visited.add(get_file_id(directory))
        with os.scandir(directory) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        yield error
        return
    for entry in entries:
        if entry.name.startswith("."):
            continue
        path = directory / entry.name
        try:
            file_id = get_file_id(path)
        except OSError as error:
            yield error
            continue
        if entry.is_dir() and file_id in excluded:
            visited.add(file_id)
        elif entry.is_dir() and file_id not in visited:
            yield from walk_directory(path, visited, excluded)
        elif entry.is_file() and path.suffix.lower() not in VIDEO_SIDECAR_SUFFIXES:
            yield path


def iter_files(directory: Path) -> Iterator[Path]:
    """Yield the files of `walk_directory`, and raise its first error."""
    if not directory.is_dir():
        raise NotADirectoryError(f"{directory} is not a directory")
    for path_or_error in walk_directory(directory, set()):
        if isinstance(path_or_error, OSError):
            raise path_or_error
        yield path_or_error


def find_image_files(directory: Path) -> list[Path]:
    """Return the image files of a dataset directory, at any depth. Unsupported formats are logged and skipped."""
    image_paths = []
    for path in iter_files(directory):
        if path.suffix.lower() in LABEL_SUFFIXES or detect_media_type(path) in (None, "video"):
            continue
        with path.open("rb") as file:
            reason = describe_unsupported_format(file)
        if reason is None:
            image_paths.append(path)
        else:
            logging.getLogger("edgeface").warning("edgeface: skipped %s: %s", path, reason)
    return image_paths
