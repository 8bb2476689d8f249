"""Parallel map on the thread pool of the C++ core, which is the only thread pool in edgeface."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from edgeface import _core

ITEMS_PER_THREAD = 8
"""Default number of items per thread in one chunk of `parallel_map`. Threads synchronize once per chunk."""
INPUT_ERRORS = (OSError, ValueError, TypeError, ImportError, MemoryError)
"""Exceptions that mark one input as failed without ending the run."""


def get_available_cpu_count() -> int:
    """Return the number of logical CPUs that this process may use."""
    return os.process_cpu_count() or 1


def parallel_map[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    thread_count: int,
    items_per_thread: int = ITEMS_PER_THREAD,
) -> Iterator[Result]:
    """Yield `function(item)` for each item in input order, like `map`.

    If `function` or the iterable raises, the results of all earlier items are yielded first.

    Args:
        function: Called concurrently on the calling thread and on pool threads.
        items: May be infinite. It is consumed in chunks of `thread_count * items_per_thread` items.
        thread_count: Maximum number of threads, including the calling thread.
        items_per_thread: Bounds the number of pending items and results.
    """
    if thread_count == 1:
        yield from map(function, items)
        return
    for chunk in _iter_chunks(items, thread_count * items_per_thread):
        yield from _map_chunk(function, chunk, thread_count)


def call_or_return_error[Item, Result](function: Callable[[Item], Result], item: Item) -> Result | Exception:
    """Return `function(item)`, or the exception if it raises one of `INPUT_ERRORS`.

    The exception is returned without its traceback and chained exceptions, which would keep decoded images alive.
    """
    try:
        return function(item)
    except INPUT_ERRORS as error:
        error.__cause__ = error.__context__ = None
        return error.with_traceback(None)


def map_in_batches(
    function: Callable[[np.ndarray], np.ndarray],
    rows: np.ndarray,
    max_batch_size: int,
    thread_count: int,
    min_rows_per_thread: int = 16,
) -> np.ndarray:
    """Compute `function(rows)` in parallel batches of nearly equal size.

    Args:
        function: Maps a (B, ...) array to a (B, ...) array, treating each row independently.
        rows: (N, ...) input array.
        max_batch_size: Maximum B.
        thread_count: Maximum number of threads.
        min_rows_per_thread: Number of rows whose processing time justifies waking a thread.

    Returns:
        The (N, ...) concatenation of the results.
    """
    row_count = len(rows)
    thread_count = max(min(thread_count, row_count // min_rows_per_thread), 1)
    if thread_count == 1 and row_count <= max_batch_size:
        return function(rows)
    batches_per_thread = math.ceil(row_count / (max_batch_size * thread_count))
    batch_size = math.ceil(row_count / (batches_per_thread * thread_count))
    batches = [rows[start : start + batch_size] for start in range(0, row_count, batch_size)]
    return np.concatenate(list(parallel_map(function, batches, thread_count)))


def _iter_chunks[Item](items: Iterable[Item], chunk_size: int) -> Iterator[list[Item]]:
    """Like `itertools.batched`, but yield the incomplete chunk before propagating an exception of the iterable."""
    iterator = iter(items)
    while True:
        chunk: list[Item] = []
        try:
            for item in itertools.islice(iterator, chunk_size):
                chunk.append(item)
        except Exception:
            if chunk:
                yield chunk
            raise
        if not chunk:
            return
        yield chunk


def _map_chunk[Item, Result](
    function: Callable[[Item], Result], chunk: list[Item], thread_count: int
) -> Iterator[Result]:
    results: dict[int, Result] = {}

    def store_result(index: int) -> None:
        results[index] = function(chunk[index])

    try:
        _core.run_in_parallel(len(chunk), thread_count, store_result)
    except BaseException:
        completed_indices = itertools.takewhile(results.__contains__, itertools.count())
        yield from map(results.pop, completed_indices)
        raise
    yield from map(results.pop, range(len(chunk)))
