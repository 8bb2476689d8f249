"""The in-memory representation of a labeled image, which is the same for every label format."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

LANDMARK_COUNT = 5
HELD_OUT_PERIOD = 10
"""On average, one image in this many belongs to the held-out split."""


class Annotation(NamedTuple):
    """One object of a label file, before the face categories are selected."""

    category: str
    box: np.ndarray
    """(4,) xyxy box in pixels."""
    ignored: bool = False
    landmarks: np.ndarray | None = None
    """(5, 2) landmarks in pixels, or None if the object has none."""
    attributes: dict[str, Any] | None = None


@dataclass
class AnnotatedImage:
    """An image file and its N ground-truth faces, in pixels of the image after EXIF orientation."""

    path: Path
    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    """(N, 4) float32 xyxy boxes."""
    ignored: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    """(N,) bool. A detection of an ignored face is neither a true positive nor a false positive."""
    landmarks: np.ndarray = field(default_factory=lambda: np.zeros((0, LANDMARK_COUNT, 2), np.float32))
    """(N, 5, 2) float32 eyes, nose tip and mouth corners, with the image's left first. NaN where not labeled."""
    attributes: list[dict[str, Any]] = field(default_factory=list)
    """One dictionary per face, with keys such as "pose" and "occlusion", or an empty list."""
    force_training_split: bool = False
    """Whether the image belongs to the training split regardless of its file name."""

    @classmethod
    def from_boxes(cls, path: Path, boxes: np.ndarray) -> AnnotatedImage:
        """Create an image from (N, 4) xyxy `boxes`, with no ignored faces and no landmarks."""
        landmarks = np.full((len(boxes), LANDMARK_COUNT, 2), np.nan, np.float32)
        return cls(path, boxes, np.zeros(len(boxes), bool), landmarks)

    @classmethod
    def from_annotations(cls, path: Path, annotations: Sequence[Annotation]) -> AnnotatedImage:
        """Create an image with one face per annotation. A box without a positive width and height is ignored."""
        boxes = np.array([annotation.box for annotation in annotations], np.float32).reshape(-1, 4)
        image = cls.from_boxes(path, boxes)
        image.ignored = (boxes[:, 2:] <= boxes[:, :2]).any(axis=1)
        for index, annotation in enumerate(annotations):
            image.ignored[index] |= annotation.ignored
            image.attributes.append(annotation.attributes or {})
            if annotation.landmarks is not None:
                image.landmarks[index] = annotation.landmarks
        return image

    @property
    def held_out(self) -> bool:
        """Whether the image belongs to the held-out split, which a hash of the file name determines."""
        name_hash = zlib.crc32(self.path.name.encode(errors="surrogateescape"))
        return not self.force_training_split and name_hash % HELD_OUT_PERIOD == 0


def count_faces(images: Iterable[AnnotatedImage]) -> int:
    """Return the number of ground-truth faces in `images` that are not ignored."""
    return sum(int((~image.ignored).sum()) for image in images)
