"""Appending lines to a regular file without leaving a partial line when the disk is full."""

from __future__ import annotations

import os
from pathlib import Path

from edgeface.utils.signals import defer_signals


def write_or_roll_back(descriptor: int, data: bytes) -> None:
    """Write all of `data` to the end of the regular file `descriptor`, or none of it.

    Raises:
        OSError: If the write failed. The bytes that were written are removed, unless other data follows them.
    """
    written_count = 0
    with defer_signals():
        try:
            while written_count < len(data):
                written_count += os.write(descriptor, data[written_count:])
        except OSError:
            if written_count and os.lseek(descriptor, 0, os.SEEK_CUR) == os.fstat(descriptor).st_size:
                os.ftruncate(descriptor, os.lseek(descriptor, -written_count, os.SEEK_CUR))
            raise


def append_line(path: Path, line: str) -> None:
    """Append `line` and a newline to `path`, which is created if it is missing. On `OSError`, nothing is appended."""
    with path.open("ab", buffering=0) as file:
        write_or_roll_back(file.fileno(), f"{line}\n".encode())
