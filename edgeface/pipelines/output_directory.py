"""The output directories of `edgeface detect`, which reject any write that could destroy an original."""

from __future__ import annotations

import contextlib
import filecmp
import hashlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from edgeface.io.directories import get_file_id
from edgeface.pipelines.inputs import InputCollection
from edgeface.utils.atomic_append import append_line
from edgeface.utils.atomic_write import check_overwrite_allowed, reserve_temporary_path

OUTPUT_MANIFEST_NAME = ".edgeface-outputs"
"""The manifest of an output directory inside an input directory, where any unlisted file may be an original."""


class OutputManifest:
    """A file with the SHA-256 digest of each output that edgeface wrote, one per line. It is thread-safe."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._digests = set(path.read_text("ascii", "replace").split()) if path.is_file() else set()

    def lists_file(self, path: Path) -> bool:
        """Return whether an earlier run wrote the current content of `path`."""
        return compute_digest(path) in self._digests

    def add_file(self, path: Path) -> None:
        """Record the current content of `path` for later runs."""
        digest = compute_digest(path)
        with self._lock:
            append_line(self._path, digest)


class ResumedOutputs(NamedTuple):
    """The outputs of the runs that share one resume log. They may be replaced without `--overwrite`.

    Attributes:
        manifest: Lists those outputs.
        is_legacy_output: Called with an existing file and its replacement. Returns whether a version that kept no
            manifest wrote the former.
    """

    manifest: OutputManifest
    is_legacy_output: Callable[[Path, Path], bool]


class OutputDirectory:
    """The directory of one output type.

    Args:
        path: The directory. The first write creates it.
        inputs: Never overwritten.
        overwrite: Whether other existing files may be replaced.
    """

    def __init__(self, path: Path, inputs: InputCollection, overwrite: bool) -> None:
        self.path = path
        self.resumed_outputs: ResumedOutputs | None = None
        """Set for a run that has a resume log."""
        self._inputs, self._overwrite = inputs, overwrite
        self._manifest = OutputManifest(path / OUTPUT_MANIFEST_NAME)

    @contextlib.contextmanager
    def reserve_path(self, name: Path) -> Iterator[Path]:
        """Yield the path at which to write the output `name`, which is relative to this directory.

        Raises:
            FileExistsError: If `name` exists and must not be replaced.
        """
        path, resumed = self.path / name, self.resumed_outputs
        if path.exists() and get_file_id(path) in self._inputs.file_ids:
            raise FileExistsError(f"{path} is an input, and is never overwritten: choose another output directory")
        is_in_input_directory = self._is_in_input_directory(path)
        if resumed and path.is_file():
            # A killed run may have written this file without recording it. The new output is then identical.
            with reserve_temporary_path(path) as new_path:
                yield new_path
                if not filecmp.cmp(new_path, path, shallow=False):
                    is_own = resumed.manifest.lists_file(path) or resumed.is_legacy_output(path, new_path)
                    self._check_replaceable(path, is_in_input_directory, self._overwrite or is_own)
                    new_path.replace(path)
        else:
            self._check_replaceable(path, is_in_input_directory, self._overwrite)
            yield path
        if is_in_input_directory and path.is_file():
            self._manifest.add_file(path)
        if resumed and path.is_file():
            resumed.manifest.add_file(path)

    def _is_in_input_directory(self, path: Path) -> bool:
        ancestors = (path.parent.resolve() / path.name).parents
        return any(ancestor.is_dir() and get_file_id(ancestor) in self._inputs.directory_ids for ancestor in ancestors)

    def _check_replaceable(self, path: Path, is_in_input_directory: bool, overwrite: bool) -> None:
        if is_in_input_directory and path.exists() and not self._manifest.lists_file(path):
            raise FileExistsError(
                f"{path} is in an input directory and may be an original, so it is never overwritten: "
                "choose another output directory, or delete the file"
            )
        check_overwrite_allowed(path, overwrite)


def compute_digest(path: Path) -> str:
    """Return the SHA-256 digest of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
