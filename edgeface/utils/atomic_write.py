"""Atomic file writes: the destination holds either its previous content or the complete new content.

Data goes to a hidden temporary file, `.edgeface-tmp-<token>.data<suffix>`. While that file exists, its process holds a
lock on `.edgeface-tmp-<token>.lock`. The operating system releases the lock when the process dies, so a stale file is
recognized even after a reboot or from another container, where a process ID would be meaningless.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

TEMPORARY_PREFIX = ".edgeface-tmp-"
_TOKEN_BYTES = 8
_LOCK_NAME_PATTERN = re.compile(rf"{re.escape(TEMPORARY_PREFIX)}[0-9a-f]{{{2 * _TOKEN_BYTES}}}\.lock")


@contextlib.contextmanager
def reserve_temporary_path(path: Path) -> Iterator[Path]:
    """Yield an unused hidden path with the directory and suffix of `path`, and remove its file on exit.

    Missing parent directories are created. The temporary file itself is not.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with _hold_new_lock(path.parent) as lock_path:
        temporary_path = lock_path.with_name(f"{lock_path.stem}.data{path.suffix}")
        try:
            yield temporary_path
        finally:
            temporary_path.unlink(missing_ok=True)


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write and close. It replaces `path` if the block raises no exception.

    Raises:
        OSError: If the file could not be written completely. `path` is then unchanged.
    """
    with reserve_temporary_path(path) as temporary_path:
        try:
            yield temporary_path
            _check_file_can_grow(temporary_path)
        except OSError as error:
            if type(error) is OSError and error.errno and error.filename in (None, os.fspath(temporary_path)):
                error.filename = os.fspath(path)
            raise
        temporary_path.replace(path)


def check_overwrite_allowed(path: Path, overwrite: bool) -> None:
    """Raise `FileExistsError` if `path` exists, even as a broken symbolic link, and `overwrite` is false."""
    if os.path.lexists(path) and not overwrite:
        raise FileExistsError(f"{path} exists: choose another path, or pass --overwrite")


def remove_stale_temporary_files(directory: Path) -> None:
    """Remove the temporary files that dead edgeface processes left in `directory`, at any depth.

    Files of running processes, and files that cannot be removed, are skipped. Symbolic links are not followed.
    """
    for parent, _, file_names in directory.walk():
        for lock_name in filter(_LOCK_NAME_PATTERN.fullmatch, file_names):
            with contextlib.suppress(OSError):
                _remove_if_stale(parent / lock_name)


def _remove_if_stale(lock_path: Path) -> None:
    """Remove a lock file and its data file. Raises `OSError` if a running process holds the lock."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":  # Windows refuses to remove an open file, which serves as the lock there.
            _acquire_lock(stack.enter_context(lock_path.open("r+b")))
        lock_path.unlink()
    for data_path in lock_path.parent.glob(f"{lock_path.stem}.data*"):
        data_path.unlink()


@contextlib.contextmanager
def _hold_new_lock(directory: Path) -> Iterator[Path]:
    """Create and lock a uniquely named lock file in `directory`, yield its path, and remove it on exit."""
    while True:
        lock_path = directory / f"{TEMPORARY_PREFIX}{os.urandom(_TOKEN_BYTES).hex()}.lock"
        try:
            with lock_path.open("xb") as lock_file:
                try:
                    _acquire_lock(lock_file)
                except BlockingIOError:
                    continue  # A concurrent cleanup found the file before it was locked.
                except OSError:
                    pass  # The file system has no locks, so a cleanup cannot acquire this one either.
                if lock_path.exists():
                    yield lock_path
                    return
        finally:
            with contextlib.suppress(OSError):
                lock_path.unlink()


def _acquire_lock(file: BinaryIO) -> None:
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _check_file_can_grow(path: Path) -> None:
    """Raise `OSError` if the file ends at a full disk, a quota or a file size limit.

    Some libraries, Pillow and NumPy among them, do not report a short final write. Appending one byte reveals it.
    """
    with path.open("ab", buffering=0) as file:
        size = file.tell()
        file.write(b"\0")
        file.truncate(size)
