"""The inputs of `edgeface detect`, and the names of their outputs."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from edgeface.io.directories import FileId, get_file_id, walk_directory
from edgeface.io.media_types import MediaType, detect_media_type
from edgeface.io.sources import Source

COPY_SUFFIXES: dict[MediaType, tuple[str, ...]] = {
    "image": (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff"),
    "animation": (".png", ".webp"),
    "pages": (".tif", ".tiff"),
    "video": (".mp4",),
}
"""The suffixes that a copy can have. The first is appended to a name that has none of them."""


@dataclass(frozen=True)
class Input:
    """One image, video, stream or camera.

    Attributes:
        source: Where it is read from.
        output_name: Path relative to an output directory, from which the names of its outputs are derived. No two
            inputs have the same `output_name` or `copy_name`.
        media_type: Determines how it is read.
    """

    source: Source
    output_name: Path
    media_type: MediaType

    @property
    def copy_name(self) -> Path:
        """`output_name` with a suffix in which a copy can be written."""
        suffixes = COPY_SUFFIXES[self.media_type]
        has_suffix = self.output_name.suffix.lower() in suffixes
        return self.output_name if has_suffix else Path(f"{self.output_name}{suffixes[0]}")


def is_live_source(source: Source) -> bool:
    """Return whether `source` can be read only once: a camera, a URL, standard input, a pipe or a device."""
    path = source.path
    return path is None or (os.path.exists(path) and not path.is_file() and not path.is_dir())


class _ListedSource(NamedTuple):
    source: Source
    root_directory: Path | None
    """The directory argument under which `source` was found, or None if `source` is itself an argument."""


class InputCollection:
    """The sources that a list of arguments expands to.

    Args:
        arguments: Files, directories, cameras, URLs or "-". Directories are traversed recursively.
        output_directories: Excluded from the traversal.

    Attributes:
        file_ids: Of the input files.
        directory_ids: Of all directories that the traversal encountered, including excluded ones.
        errors: One for each directory or link that could not be read.
    """

    def __init__(self, arguments: Sequence[str], output_directories: Sequence[Path]) -> None:
        self.directory_ids: set[FileId] = set()
        self.errors: list[OSError] = []
        self._listed_sources: list[_ListedSource] = []
        excluded_ids = {get_file_id(directory) for directory in output_directories if directory.is_dir()}
        for source in map(Source, arguments):
            if source.path and source.path.is_dir():
                self._add_directory(source.path, excluded_ids)
            else:
                self._listed_sources.append(_ListedSource(source, None))
        self.file_ids = {get_file_id(path) for source in self.sources if (path := source.path) and path.exists()}
        if "-" in arguments:  # Standard input may be redirected from a file.
            stdin_status = os.fstat(0)
            self.file_ids.add(FileId(stdin_status.st_dev, stdin_status.st_ino))

    @property
    def sources(self) -> list[Source]:
        """All sources in processing order, including files that are neither images nor videos."""
        return [listed.source for listed in self._listed_sources]

    def __len__(self) -> int:
        return len(self._listed_sources)

    def __iter__(self) -> Iterator[Input | None]:
        return self.iter_inputs({})

    def iter_inputs(self, previous_inputs: Mapping[str, Input]) -> Iterator[Input | None]:
        """Yield an input for each source, or None for a file in a directory that is neither an image nor a video.

        Args:
            previous_inputs: The inputs of earlier runs by absolute path. They keep their output names, and no other
                input receives one of those.
        """
        allocator = _NameAllocator()
        for previous_input in previous_inputs.values():
            allocator.reserve_names(previous_input)
        for source, root_directory in self._listed_sources:
            if (path := source.path) is None:
                yield allocator.create_input(source, source.output_name, "video")
                continue
            # An explicit argument of unknown type is read as an image, so that it is reported as an error.
            media_type = detect_media_type(path) or (None if root_directory else "image")
            previous = previous_inputs.get(os.path.abspath(path))
            if media_type is None:
                yield None
            elif previous and previous.media_type == media_type:
                yield Input(source, previous.output_name, media_type)
            else:
                yield allocator.create_input(source, path.relative_to(root_directory or path.parent), media_type)

    def _add_directory(self, directory: Path, excluded_ids: set[FileId]) -> None:
        visited_ids: set[FileId] = set()
        for path_or_error in walk_directory(directory, visited_ids, excluded_ids):
            if isinstance(path_or_error, OSError):
                self.errors.append(path_or_error)
            else:
                self._listed_sources.append(_ListedSource(Source.from_path(path_or_error), directory))
        self.directory_ids |= visited_ids


class _NameAllocator:
    """Assigns output names that are distinct even on file systems that ignore case and Unicode normalization."""

    def __init__(self) -> None:
        self._reserved_names: set[str] = set()
        self._last_counters: dict[str, int] = {}

    def reserve_names(self, media: Input) -> bool:
        """Reserve the output name and the copy name of `media`, and return whether both were free."""
        names = {normalize_name(media.output_name), normalize_name(media.copy_name)}
        are_free = self._reserved_names.isdisjoint(names)
        if are_free:
            self._reserved_names |= names
        return are_free

    def create_input(self, source: Source, preferred_name: Path, media_type: MediaType) -> Input:
        """Return an input with `preferred_name`, or with the first free name among `stem-2`, `stem-3` and so on."""
        key = normalize_name(preferred_name)
        while True:
            counter = self._last_counters[key] = self._last_counters.get(key, 0) + 1
            media = Input(source, add_counter(preferred_name, counter), media_type)
            if self.reserve_names(media):
                return media


def add_counter(name: Path, counter: int) -> Path:
    """Return `name` with "-`counter`" after its stem, or unchanged if `counter` is 1."""
    return name if counter == 1 else name.with_name(f"{name.stem}-{counter}{name.suffix}")


def normalize_name(name: Path | str) -> str:
    """Return a key that is equal for names that some file system treats as the same."""
    return unicodedata.normalize("NFC", str(name).casefold())
