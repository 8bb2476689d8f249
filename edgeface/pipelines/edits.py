"""A user's corrections to the masks of an anonymization, and the JSON file that stores them."""

from __future__ import annotations

import json
import math
import numbers
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from edgeface.faces import parse_box
from edgeface.pipelines.frame_positions import FrameInfo
from edgeface.utils.validation import check_choice, check_number

EDIT_ACTIONS = ("mask", "exempt")
TIME_TOLERANCE = 0.0006
"""In seconds. Records and the review page round times to milliseconds."""


@dataclass(frozen=True)
class Edit:
    """One correction. Invalid values raise `ValueError` or `TypeError`.

    Args:
        action: "mask" adds a mask over `xyxy`. "exempt" leaves `xyxy` and the faces centered in it untouched, or the
            face with `track_id`.
        xyxy: Left, top, right and bottom, in pixels of the upright frame.
        track_id: A track of the saved detections.
        start: The time in seconds from which the edit applies, or None for the beginning.
        end: The time in seconds until which it applies, inclusive, or None for the end.
        frame: The index of the only frame or page to which it applies, or None for all.
        source: The path of the file to which it applies. None matches any input.
    """

    action: str
    xyxy: Sequence[float] | None = None
    track_id: int | None = None
    start: float | None = None
    end: float | None = None
    frame: int | None = None
    source: str | None = None

    def __post_init__(self) -> None:
        check_choice("action", self.action, EDIT_ACTIONS)
        if self.action == "mask" and (self.xyxy is None or self.track_id is not None):
            raise ValueError('the action "mask" takes xyxy, and no track_id')
        if (self.xyxy is None) == (self.track_id is None):
            raise ValueError('the action "exempt" takes either xyxy or track_id')
        if self.xyxy is not None:
            object.__setattr__(self, "xyxy", parse_box(self.xyxy))
        for name, value in {"track_id": self.track_id, "frame": self.frame}.items():
            if value is not None:
                check_number(name, value, 0, math.inf, numbers.Integral)
        if self.start is not None:
            check_number("start", self.start, 0, math.inf)
        if self.end is not None:
            check_number("end", self.end, self.start or 0, math.inf)
        if self.source is not None and not isinstance(self.source, str | os.PathLike):
            raise TypeError(f"source must be a path, got {self.source!r}")

    def __str__(self) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return json.dumps({name: value for name, value in values.items() if value is not None}, default=str)

    def applies_to(self, frame: FrameInfo) -> bool:
        """Return whether the frame is shown during the edit's time range, and intersects its rectangle."""
        last_shown_time = max(frame.time + frame.duration - TIME_TOLERANCE, frame.time + TIME_TOLERANCE)
        has_started = self.start is None or self.start < last_shown_time
        has_ended = self.end is not None and self.end < frame.time - TIME_TOLERANCE
        left, top, right, bottom = self.xyxy or (0, 0, frame.width, frame.height)
        is_inside = left < frame.width and top < frame.height and right > 0 and bottom > 0
        return has_started and not has_ended and is_inside and self.frame in (None, frame.frame_index)


def load_edits(path: Path) -> list[Edit]:
    """Read an edits file: a JSON list of objects with the attributes of `Edit`, each with a "source".

    Raises:
        ValueError: If the file is invalid. The message names the edit and the value.
    """
    try:
        entries = json.loads(path.read_bytes(), object_pairs_hook=reject_duplicate_keys)
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(entries, list):
        raise ValueError(f"{path} must hold a list of edits, in square brackets")
    edits = []
    for number, entry in enumerate(entries, 1):
        try:
            edits.append(_parse_edit(entry))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path}, edit {number}: {error}") from error
    return edits


def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` that raises `ValueError` where `json` would keep only a key's last value."""
    result = dict(pairs)
    if len(result) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"an object has the key {max(keys, key=keys.count)!r} twice")
    return result


def check_edits_apply(edits: Iterable[Edit], frames: Iterable[FrameInfo]) -> None:
    """Raise `ValueError` unless each edit applies to one of `frames`, which are consumed only as far as necessary."""
    unmatched_edits, frame = list(edits), None
    if not unmatched_edits:
        return
    for frame in frames:
        unmatched_edits = [edit for edit in unmatched_edits if not edit.applies_to(frame)]
        if not unmatched_edits:
            return
    extent = "the input has no frames"
    if frame:
        extent = f"the last is frame {frame.frame_index} at {frame.time:g} s, of {frame.width}x{frame.height} pixels"
    raise ValueError(f"the edit {unmatched_edits[0]} applies to no frame: {extent}")


def _parse_edit(entry: object) -> Edit:
    if not isinstance(entry, dict):
        raise ValueError(f"expected an object, got {entry!r}")
    for key in entry:
        check_choice("key", key, [field.name for field in fields(Edit)])
    for key in ("source", "action"):
        if not entry.get(key):
            raise ValueError(f'"{key}" is missing')
    return Edit(**entry)
