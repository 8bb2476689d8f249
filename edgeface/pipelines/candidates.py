"""The detections of one frame that anonymization works with, and their JSON record."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from edgeface.faces import NO_TRACK_ID, Faces

type Record = dict[str, Any]
"""The JSON object of one image or frame, without its "source"."""


class Candidates(NamedTuple):
    """The detections of one frame, and an (N,) boolean array of those that reach their threshold."""

    faces: Faces
    is_selected: np.ndarray

    @classmethod
    def from_faces(cls, faces: Faces) -> Candidates:
        """Return `faces` with every one selected."""
        return cls(faces, np.ones(len(faces), bool))

    @property
    def selected_faces(self) -> Faces:
        return self.faces[self.is_selected]

    def select_rows(self, index: np.ndarray) -> Candidates:
        """Return the candidates at a boolean mask or an array of indices."""
        return Candidates(self.faces[index], self.is_selected[index])

    def sort_by_confidence(self) -> Candidates:
        """Return the candidates in order of decreasing confidence."""
        return self.select_rows(np.argsort(-self.faces.confidence, kind="stable"))

    def to_record(self) -> Record:
        """Return the frame's size, its selected "faces", and any unselected "weak_faces" that continue a track."""
        width, height = self.faces.frame_size
        record = {"width": width, "height": height, "faces": self.selected_faces.to_list()}
        if self.faces.track_id is not None:
            weak_faces = self.faces[~self.is_selected & (self.faces.track_id != NO_TRACK_ID)]
            if weak_faces:
                record["weak_faces"] = replace(weak_faces, landmarks=None, parts=None).to_list()
        return record


def concatenate_faces(passes: Sequence[Faces]) -> Faces:
    """Return the faces of all passes, which have the same columns, as faces of the first pass's frame."""
    columns: dict[str, Any] = {
        field_name: np.concatenate([getattr(faces, field_name) for faces in passes])
        for field_name in ("xyxy", "confidence", "landmarks", "track_id", "parts")
        if getattr(passes[0], field_name) is not None
    }
    return replace(passes[0], **columns)


def concatenate_candidates(passes: Sequence[Candidates]) -> Candidates:
    """Return the candidates of all passes, as for `concatenate_faces`."""
    faces = concatenate_faces([candidates.faces for candidates in passes])
    return Candidates(faces, np.concatenate([candidates.is_selected for candidates in passes]))
