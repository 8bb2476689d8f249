"""The saved detections and the edits from which files are anonymized without a second detection."""

from __future__ import annotations

import math
import numbers
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeface.faces import Faces
from edgeface.io.images import ImageFile
from edgeface.pipelines.candidates import Candidates
from edgeface.pipelines.edits import Edit, check_edits_apply
from edgeface.pipelines.frame_positions import FrameInfo, get_frame_info, iter_pages
from edgeface.pipelines.inputs import Input, is_live_source
from edgeface.pipelines.json_values import iter_json_values
from edgeface.utils.validation import check_number

type SavedFrames = dict[int, Candidates]
"""The saved detections of one file, by frame index."""


@dataclass(frozen=True)
class FileCorrections:
    """The edits of one file, and its saved detections or None if its faces are to be detected."""

    edits: Sequence[Edit] = ()
    saved_frames: SavedFrames | None = None

    def get_candidates(self, frame: FrameInfo) -> Candidates | None:
        """Return the saved detections of a frame. Raises `ValueError` if they are missing or of another size."""
        if self.saved_frames is None:
            return None
        if (candidates := self.saved_frames.get(frame.frame_index)) is None:
            missing = f"frame {frame.frame_index}" if self.saved_frames else "this file, relative to this directory"
            raise ValueError(f"the saved detections have no record of {missing}")
        width, height = candidates.faces.frame_size
        if (width, height) != (frame.width, frame.height):
            raise ValueError(
                f"the saved detections are of a {width}x{height} frame, but this one is {frame.width}x{frame.height}"
            )
        return candidates

    def collect_track_ids(self) -> set[int]:
        """Return the track IDs in the saved detections."""
        columns = (candidates.faces.track_id for candidates in (self.saved_frames or {}).values())
        return {track_id for column in columns if column is not None for track_id in column.tolist()}

    def check_edits(self, frames: Iterable[FrameInfo]) -> None:
        """Raise `ValueError` unless each edit applies to one of `frames`, and names only a saved track."""
        track_ids = self.collect_track_ids() | {None}
        for edit in self.edits:
            if edit.track_id not in track_ids:
                if self.saved_frames is None:
                    raise ValueError(f"the edit {edit} needs the saved detections that define its track_id")
                raise ValueError(f"the edit {edit} names a track_id that is not in the saved detections of its source")
        check_edits_apply(self.edits, frames)


class Corrections:
    """The corrections of all files.

    Args:
        edits: Each has a `source`.
        saved_detections: From `load_detections`, or None if faces are to be detected.
    """

    def __init__(self, edits: Iterable[Edit] = (), saved_detections: Mapping[str, SavedFrames] | None = None) -> None:
        self._saved_detections = saved_detections
        self._edits_by_source: dict[str, list[Edit]] = defaultdict(list)
        for edit in edits:
            self._edits_by_source[normalize_source(str(edit.source))].append(edit)

    def get_file_corrections(self, media: Input) -> FileCorrections:
        """Return the corrections of one input."""
        if self._saved_detections is None and not self._edits_by_source:
            return FileCorrections()
        source = normalize_source(media.source.text)
        saved_frames = None if self._saved_detections is None else self._saved_detections.get(source, {})
        return FileCorrections(self._edits_by_source.get(source, ()), saved_frames)

    def check_edits(self, inputs: Iterable[Input | None]) -> None:
        """Raise `ValueError` unless each edit applies to a frame of a file among `inputs`."""
        if not self._edits_by_source:
            return
        files = {
            normalize_source(media.source.text): media for media in inputs if media and not is_live_source(media.source)
        }
        for source, edits in self._edits_by_source.items():
            if source not in files:
                raise ValueError(
                    f"the source of the edit {edits[0]} is not among the input files: "
                    "a relative source refers to the working directory"
                )
        for source in self._edits_by_source:
            self.get_file_corrections(files[source]).check_edits(_iter_frame_info(files[source]))


def normalize_source(path: str) -> str:
    """Return a key that is equal for all spellings of one file's path."""
    return unicodedata.normalize("NFC", os.path.normcase(os.path.realpath(path)))


def load_detections(path: Path) -> dict[str, SavedFrames]:
    """Read the JSON lines of `edgeface detect`, and return them by `normalize_source`. Error records are skipped.

    Raises:
        ValueError: If the file is invalid or has no records. The message names the line and the value.
    """
    frames_by_source: dict[str, SavedFrames] = defaultdict(dict)
    try:
        for line_number, record in iter_json_values(path.read_bytes()):
            try:
                _add_record(frames_by_source, record)
            except (TypeError, ValueError) as error:
                raise ValueError(f"line {line_number}: {error}") from error
    except ValueError as error:
        raise ValueError(f"{path} is not a valid file of saved detections: {error}") from error
    if not frames_by_source:
        raise ValueError(f"{path} has no saved detections: expected the JSON lines that `edgeface detect` prints")
    return frames_by_source


def _add_record(frames_by_source: dict[str, SavedFrames], record: object) -> None:
    if not isinstance(record, dict) or not isinstance(record.get("source"), str):
        raise ValueError('expected an object with a "source"')
    if "error" in record:
        return
    for key in ("width", "height", "faces"):
        if record.get(key) is None:
            raise ValueError(f'"{key}" is missing')
    frame_index = record.get("frame", 0)
    check_number("frame", frame_index, 0, math.inf, numbers.Integral)
    selected, weak = record["faces"], record.get("weak_faces", [])
    if not isinstance(selected, list) or not isinstance(weak, list):
        raise ValueError('"faces" and "weak_faces" must be lists')
    faces = Faces.from_list(selected + weak, (record["width"], record["height"]))
    frames = frames_by_source[normalize_source(record["source"])]
    if frame_index in frames:
        raise ValueError(f"frame {frame_index} of {record['source']} is listed twice")
    frames[frame_index] = Candidates(faces, np.arange(len(faces)) < len(selected))


def _iter_frame_info(media: Input) -> Iterator[FrameInfo]:
    if media.media_type == "video":
        from edgeface.io.video_reader import VideoReader

        with VideoReader(media.source) as reader:
            yield from map(get_frame_info, reader)
    else:
        with ImageFile(media.source.text) as file:
            yield from (info for _, info in iter_pages(file))
