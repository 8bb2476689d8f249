"""Migration of the resume logs of edgeface 0.2.0, which consist of the records and the options but have no state."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgeface.pipelines.anonymization_report import AnonymizationReport
from edgeface.pipelines.resume_state import FileState, compute_fingerprint

LEGACY_DEFAULT_MARGIN = 0.25
LEGACY_TEMPORARY_NAME_PATTERN = re.compile(r"\.[0-9a-f]{12}\.(?:png|jpe?g|webp|tiff?|mp4)", re.IGNORECASE)
MAX_RECORD_DELAY_SECONDS = 60
"""Images are reported in chunks, so a killed run may have written outputs this long after its last record."""
SIGNATURE_BYTES = 4


class RecordSummary(NamedTuple):
    """The parts of a record from which a state is reconstructed. Whole records of a large log may not fit in memory."""

    source: str
    timestamp: float
    confidences: list[float]


def summarize_record(record: dict[str, Any]) -> RecordSummary:
    """Extract the summary of one JSON record."""
    confidences = [face["confidence"] for face in record.get("faces", [])]
    return RecordSummary(sys.intern(record["source"]), record.get("time", 0.0), confidences)


def migrate_options(stored_options: dict[str, Any], current_options: dict[str, Any]) -> dict[str, Any]:
    """Return legacy options in the current format, where an unspecified margin is None rather than 0.25."""
    if stored_options.get("margin") == LEGACY_DEFAULT_MARGIN and current_options.get("margin") is None:
        return stored_options | {"margin": None}
    return stored_options


def get_run_times(options_path: Path, results_path: Path) -> list[float]:
    """Return the start and end of the last legacy run, which wrote `options_path` when it started."""
    return [options_path.stat().st_mtime, results_path.stat().st_mtime + MAX_RECORD_DELAY_SECONDS]


def migrate_file_state(path: str, records: Sequence[RecordSummary], results_mtime: float, is_blur: bool) -> FileState:
    """Reconstruct the state of the file at `path` from its records.

    Args:
        path: The file's absolute path.
        records: Its records, in order.
        results_mtime: Of the results file. A file that was modified later must be processed again.
        is_blur: Whether to derive anonymization warnings from the confidences.
    """
    report = AnonymizationReport()
    for record in records if is_blur else []:
        report.add_frame(record.timestamp, len(record.confidences), np.array(record.confidences))
    is_unmodified = os.path.isfile(path) and os.path.getmtime(path) <= results_mtime
    return FileState(
        source=records[0].source,
        fingerprint=compute_fingerprint(path) if is_unmodified else None,
        record_count=len(records),
        warnings=report.warnings,
    )


def is_legacy_output(run_times: list[float] | None, path: Path, new_path: Path) -> bool:
    """Return whether `path` was written during the legacy run, and has the file signature of its replacement.

    The default masks differ between versions, so such an output cannot be recognized by reproducing it.
    """
    if not _was_modified_during(path, run_times):
        return False
    with path.open("rb") as file, new_path.open("rb") as new_file:
        return file.read(SIGNATURE_BYTES) == new_file.read(SIGNATURE_BYTES)


def remove_legacy_temporary_files(directory: Path, run_times: list[float]) -> None:
    """Remove the temporary files that the legacy run left under `directory` when it was killed."""
    for parent, _, file_names in directory.walk():
        for file_name in filter(LEGACY_TEMPORARY_NAME_PATTERN.fullmatch, file_names):
            if _was_modified_during(parent / file_name, run_times):
                (parent / file_name).unlink()


def _was_modified_during(path: Path, run_times: list[float] | None) -> bool:
    return run_times is not None and run_times[0] <= path.lstat().st_mtime <= run_times[1]
