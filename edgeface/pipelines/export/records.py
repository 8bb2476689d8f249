"""Reading the JSON lines that `edgeface detect` prints or appends to a resume log."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from edgeface.pipelines.json_values import TruncatedJsonError, iter_json_values
from edgeface.pipelines.resume_log import RECORD_PREFIX


@dataclass(frozen=True, slots=True, kw_only=True)
class DetectionRecord:
    """The N faces of one image or frame. Coordinates are float64 pixels of the upright image."""

    source: str
    path: Path
    """The absolute path of `source`. For a live source, it only serves to derive names."""
    frame: int | None
    time: float | None
    width: int
    height: int
    xyxy: np.ndarray
    """(N, 4) left, top, right and bottom."""
    confidence: np.ndarray
    """(N,)"""
    landmarks: np.ndarray | None
    """(N, 5, 2)"""
    track_ids: list[int | None]

    @property
    def image_path(self) -> Path:
        """`path` for a still image. For a frame, the path that the frame should have when it is extracted."""
        return self.path if self.frame is None else Path(f"{self.path}.frame-{self.frame:06d}.jpg")


@dataclass
class SavedDetections:
    """The content of a results file."""

    records: list[DetectionRecord] = field(default_factory=list)
    """In the file's order, without exact duplicates."""
    errors: dict[str, str] = field(default_factory=dict)
    """By source, the cause for which its records are missing or incomplete."""


def read_detections(file: BinaryIO, name: str, base_directory: str) -> SavedDetections:
    """Read all records of a results file in UTF-8, or in UTF-16 with a byte order mark as PowerShell writes it.

    Args:
        file: The open file or pipe.
        name: The file's name in error messages.
        base_directory: The absolute path to which relative sources refer.

    Raises:
        ValueError: If a line is not a record. A truncated last line is listed in the result's `errors` instead.
    """
    detections, record_digests = SavedDetections(), set()
    line_number = 0
    try:
        for line_number, values in iter_json_values(file.read()):  # noqa: B007
            if "error" in values:
                detections.errors[values["source"]] = f"detection failed: {values['error']}"
                continue
            record = _parse_record(values, base_directory)
            detections.errors.pop(record.source, None)
            if (digest := hashlib.sha256(json.dumps(values).encode()).digest()) not in record_digests:
                record_digests.add(digest)
                detections.records.append(record)
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        if isinstance(error, TruncatedJsonError) and RECORD_PREFIX.startswith(error.text[: len(RECORD_PREFIX)]):
            detections.errors[name] = str(error)
            return detections
        if isinstance(error, UnicodeDecodeError):
            raise ValueError(f"{name} is not text in UTF-8 or UTF-16") from error
        if isinstance(error, TruncatedJsonError):
            line_number = error.line_number
        elif isinstance(error, json.JSONDecodeError):
            line_number = error.lineno
        raise ValueError(f"line {line_number} of {name} is not a record of `edgeface detect`") from error
    return detections


def _parse_record(values: dict[str, Any], base_directory: str) -> DetectionRecord:
    faces, width, height = values["faces"], int(values["width"]), int(values["height"])
    if min(width, height) < 1 or not isinstance(faces, list):
        raise ValueError("width and height must be positive, and faces must be a list")
    xyxy = _stack_values((face["xyxy"] for face in faces), len(faces), 4)
    has_landmarks = all(face.get("landmarks") is not None for face in faces)
    return DetectionRecord(
        source=values["source"],
        path=Path(os.path.normpath(os.path.join(base_directory, values["source"]))),
        frame=int(values["frame"]) if "frame" in values else None,
        time=float(values["time"]) if "time" in values else None,
        width=width,
        height=height,
        xyxy=xyxy,
        confidence=_stack_values((face["confidence"] for face in faces), len(faces)),
        landmarks=_stack_values((face["landmarks"] for face in faces), len(faces), 5, 2) if has_landmarks else None,
        track_ids=[None if face.get("track_id") is None else int(face["track_id"]) for face in faces],
    )


def _stack_values(values: Iterable[Any], *shape: int) -> np.ndarray:
    array = np.array(list(values), np.float64).reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError("coordinates and confidences must be finite")
    return array
