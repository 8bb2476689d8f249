"""The hidden `.NAME.state` file of a resume log, which holds what the public JSON records do not.

Its first line is a header. Each later line describes one processed file, and supersedes earlier lines with that source.
"""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from edgeface.io.media_types import MediaType

FINGERPRINT_BYTES = 65536
"""The length of the checksummed prefix. It covers the EXIF data, which some tools edit while preserving the mtime."""


def compute_fingerprint(path: str) -> str | None:
    """Return a string that changes when the file at `path` is replaced, or None if the file cannot be read."""
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            return f"{status.st_size}:{status.st_mtime_ns}:{zlib.crc32(file.read(FINGERPRINT_BYTES)):08x}"
    except OSError:
        return None


@dataclass(kw_only=True)
class FileState:
    """One processed file. The field names are the stored keys.

    Attributes:
        source: As in its records.
        fingerprint: From `compute_fingerprint` before it was read, or None if it must be processed again.
        record_count: Number of its lines in the results file.
        warnings: Its anonymization warnings.
        output_name: Its `Input.output_name`, or None if that was not recorded.
        media_type: Its `Input.media_type`, if `output_name` is set.
    """

    source: str
    fingerprint: str | None
    record_count: int
    warnings: list[str] = field(default_factory=list)
    output_name: str | None = None
    media_type: MediaType = "image"

    def to_json(self) -> str:
        """Return the line of the state file, without a newline."""
        return json.dumps(asdict(self))


@dataclass
class ResumeState:
    """The content of a state file.

    Attributes:
        base_directory: The working directory to which relative sources refer.
        legacy_run_times: The start and end, in seconds since the epoch, of a run that kept no state file.
        files: By absolute path.
    """

    base_directory: str
    legacy_run_times: list[float] | None = None
    files: dict[str, FileState] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> ResumeState:
        """Read a state file. If its files have moved to the working directory, that becomes `base_directory`."""
        *lines, _truncated_line = path.read_bytes().split(b"\n")
        try:
            state = cls(**json.loads(lines[0]))
            files = [FileState(**json.loads(line)) for line in lines[1:]]
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is corrupt: delete it to resume from the results alone") from error
        if state._has_moved(files):
            state.base_directory = os.getcwd()
        state.files = {state.resolve_source(file.source): file for file in files}
        return state

    def resolve_source(self, source: str) -> str:
        """Return the absolute path of a record's `source`."""
        return os.path.normpath(os.path.join(self.base_directory, source))

    def iter_lines(self) -> Iterator[str]:
        """Yield the lines of the state file, without newlines."""
        yield json.dumps({"base_directory": self.base_directory, "legacy_run_times": self.legacy_run_times})
        yield from (file.to_json() for file in self.files.values())

    def _has_moved(self, files: list[FileState]) -> bool:
        """Return whether the files have all left `base_directory`, and some are in the working directory."""
        relative_files = [file for file in files if file.fingerprint and not os.path.isabs(file.source)]
        if any(os.path.exists(self.resolve_source(file.source)) for file in relative_files):
            return False
        return any(compute_fingerprint(file.source) == file.fingerprint for file in relative_files)
