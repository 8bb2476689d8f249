"""Unique output names for live sources, whose earlier outputs cannot be produced again."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

from edgeface.pipelines.inputs import add_counter, normalize_name
from edgeface.utils.file_lock import hold_file_lock

LOCK_PREFIX = ".edgeface-live-"


@contextlib.contextmanager
def reserve_live_name(name: Path, start_time: datetime, directories: Sequence[Path]) -> Iterator[Path]:
    """Yield `name` with a timestamp after its stem, such as `stdin-20270110-083000.mp4`.

    A counter follows the timestamp if an existing output or a concurrent run has that stem.

    Args:
        name: The source's output name, without directories.
        start_time: The time at which the source is opened.
        directories: The output directories, which are created. Each holds a lock file until the block exits.
    """
    for directory in directories:
        directory.mkdir(parents=True, exist_ok=True)
        _remove_stale_locks(directory)
    stamped_name = name.with_name(f"{name.stem}-{start_time:%Y%m%d-%H%M%S}{name.suffix}")
    for counter in itertools.count(1):
        candidate = add_counter(stamped_name, counter)
        with contextlib.ExitStack() as locks:
            try:
                for directory in directories:
                    locks.enter_context(hold_file_lock(directory / f"{LOCK_PREFIX}{candidate.stem}.lock"))
            except BlockingIOError:
                continue
            if not any(_has_outputs(directory, candidate.stem) for directory in directories):
                yield candidate
                return


def _has_outputs(directory: Path, stem: str) -> bool:
    prefix = normalize_name(f"{stem}.")
    return any(normalize_name(file_name).startswith(prefix) for file_name in os.listdir(directory))


def _remove_stale_locks(directory: Path) -> None:
    for lock_path in directory.glob(f"{LOCK_PREFIX}*.lock"):
        with contextlib.suppress(OSError), hold_file_lock(lock_path):
            pass  # Releasing a lock removes its file.
