"""Mutual exclusion between processes through a lock file."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def hold_file_lock(path: Path) -> Iterator[None]:
    """Create and lock the file `path`, and remove it on exit. The file of a killed process does not block.

    Raises:
        BlockingIOError: If another holder has the lock.
    """
    with path.open("ab") as file:
        _lock_file(file)
        # The previous holder may have removed the file after it was opened here, and a third may have recreated it.
        if not path.exists() or not os.path.samestat(path.stat(), os.fstat(file.fileno())):
            raise BlockingIOError(f"{path} is in use")
        try:
            yield
        finally:
            if sys.platform == "win32":  # Windows cannot remove an open file.
                file.close()
            with contextlib.suppress(OSError):
                path.unlink()


def _lock_file(file: BinaryIO) -> None:
    if sys.platform == "win32":
        import msvcrt

        try:
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        except PermissionError as error:
            raise BlockingIOError(f"{file.name} is in use") from error
    else:
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            pass  # Some network file systems have no locks. A single run must still work there.
