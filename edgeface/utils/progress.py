"""Progress reporting on standard error."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

LOG_SECONDS = 20
"""Minimum interval between two progress lines when standard error is redirected."""
_LOG_LINE_FORMAT = "{desc}: {n} of {total}, {elapsed} spent, {remaining} left{postfix}"


class _LineProgressBar(tqdm):
    """Prints each update on a new line, without terminal control characters."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        line = str(self) if msg is None else msg
        if line:
            print(line, file=sys.stderr, flush=True)
        return False


def create_progress_bar(
    items: Iterable[Any] | None, description: str, total: int | None = None, initial: int = 0
) -> tqdm:
    """Return a progress bar for a terminal or, if standard error is redirected, one that logs every `LOG_SECONDS`.

    Args:
        items: Iterable to wrap, or None to advance the bar with `update`.
        description: Label in front of the bar.
        total: Number of items. Defaults to `len(items)`.
        initial: Number of items that are already complete.
    """
    if sys.stderr is None or sys.stderr.isatty():
        return tqdm(items, description, total, initial=initial, disable=sys.stderr is None)
    return _LineProgressBar(
        items,
        description,
        total,
        initial=initial,
        leave=False,
        bar_format=_LOG_LINE_FORMAT,
        delay=LOG_SECONDS,
        mininterval=LOG_SECONDS,
        maxinterval=10**6,
        miniters=1,
    )
