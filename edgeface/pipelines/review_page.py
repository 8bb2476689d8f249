"""The self-contained HTML page on which a user reviews an anonymization and saves edits."""

from __future__ import annotations

import heapq
import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from edgeface.io.directories import get_file_id
from edgeface.pipelines.corrections import Corrections
from edgeface.pipelines.file_review import FileReview
from edgeface.pipelines.inputs import Input, InputCollection, is_live_source, normalize_name
from edgeface.utils.atomic_write import check_overwrite_allowed, write_atomically

TEMPLATE_PATH = Path(__file__).with_suffix(".html")
DATA_PLACEHOLDER = "REVIEW_DATA_JSON"
MAX_PREVIEW_FILE_COUNT = 300
"""Only this many of the riskiest files have previews, which limits the size of the page."""


def check_review_path(path: Path, output_directories: Iterable[Path], inputs: InputCollection, overwrite: bool) -> None:
    """Raise `ValueError` or `FileExistsError` unless the review page may be written to `path`."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise ValueError(f"--review must name a file that ends in .html, got {path}")
    resolved_path = Path(normalize_name(path.parent.resolve() / path.name))
    for directory in output_directories:
        if resolved_path.is_relative_to(normalize_name(directory.resolve())):
            raise ValueError(f"--review must be outside the output directory {directory}: the page has unblurred faces")
    if path.exists() and get_file_id(path) in inputs.file_ids and not _is_review_page(path):
        raise FileExistsError(f"{path} is an input, and is never overwritten: choose another path for --review")
    check_overwrite_allowed(path, overwrite)


class ReviewPage:
    """Collects the review data of a run's files. The page starts with the edits of `corrections`."""

    def __init__(self, corrections: Corrections) -> None:
        self._corrections = corrections
        self._files: list[tuple[FileReview, dict[str, Any]]] = []
        self._failures: list[str] = []
        self._previewed_files: list[tuple[float, int]] = []
        """A min-heap of the risk and index of each file that still has its previews."""

    def add_file(self, media: Input, review: FileReview, warnings: list[str]) -> None:
        """Add a file that has been processed."""
        edits = [
            {key: value for key, value in asdict(edit).items() if value is not None and key != "source"}
            for edit in self._corrections.get_file_corrections(media).edits
        ]
        details = {"source": str(media.source), "is_editable": not is_live_source(media.source)}
        heapq.heappush(self._previewed_files, (review.risk, len(self._files)))
        self._files.append((review, details | {"warnings": warnings, "edits": edits}))
        if len(self._previewed_files) > MAX_PREVIEW_FILE_COUNT:
            _, index = heapq.heappop(self._previewed_files)
            self._files[index][0].discard_previews()

    def add_failure(self, source: str, cause: str) -> None:
        """Add an input that could not be processed completely."""
        self._failures.append(f"{source}: {cause}")

    def save(self, path: Path) -> None:
        """Write the page, with the files in order of decreasing risk. Only its owner can read it."""
        files = sorted((review.to_dict() | details for review, details in self._files), key=lambda file: -file["risk"])
        # Without "<", no file name can end the script element that holds the data.
        data = json.dumps({"files": files, "failures": self._failures}).replace("<", "\\u003c")
        with write_atomically(path) as temporary_path:
            temporary_path.touch(0o600)
            temporary_path.write_text(TEMPLATE_PATH.read_text("utf-8").replace(DATA_PLACEHOLDER, data), "utf-8")


def _is_review_page(path: Path) -> bool:
    """Return whether `path` starts like the template. An input directory may hold the page of an earlier run."""
    with path.open("rb") as file:
        return b'<meta name="generator" content="edgeface">' in file.read(512)
