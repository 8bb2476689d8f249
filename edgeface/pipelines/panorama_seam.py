"""Faces across the seam of a 360-degree panorama. Such a face has one box, whose right edge exceeds the width."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edgeface.faces import Faces
from edgeface.io.frame_signature import FrameSignature
from edgeface.ops.boxes import compute_box_areas, compute_intersection_areas
from edgeface.pipelines.candidates import Candidates, concatenate_candidates, concatenate_faces

STRIP_FRACTION = 1 / 6
"""The fraction of the width on each side of the seam that is searched again."""
MIN_FRAGMENT_OVERLAP = 0.6
"""The fraction of a detection that must lie in a face across the seam for it to be a part of that face."""


def detect_across_seam(detect: Callable[[np.ndarray], Candidates], pixels: np.ndarray) -> Candidates:
    """Run `detect` on an (H, W, C) panorama and on its joined edges, and return each face once."""
    width = pixels.shape[1]
    half_strip = max(round(width * STRIP_FRACTION), 1)
    candidates = detect(pixels)
    joined = detect(np.hstack([pixels[:, -half_strip:], pixels[:, :half_strip]]))
    crosses_seam = (joined.faces.xyxy[:, 0] < half_strip) & (joined.faces.xyxy[:, 2] > half_strip)
    joined = joined.select_rows(crosses_seam & joined.is_selected)
    joined = joined._replace(faces=_shift_faces(joined.faces, width - half_strip))

    boxes = candidates.faces.xyxy
    overlaps = compute_intersection_areas(boxes, add_wrapped_boxes(joined.faces.xyxy, width))
    is_fragment = overlaps.max(1, initial=0) >= MIN_FRAGMENT_OVERLAP * compute_box_areas(boxes)
    return concatenate_candidates([candidates.select_rows(~is_fragment), joined]).sort_by_confidence()


def add_wrapped_boxes(boxes: np.ndarray, width: int) -> np.ndarray:
    """Return (N, 4) xyxy boxes followed by their copies one `width` to the left and to the right, as (3N, 4)."""
    return np.vstack([boxes + np.array([offset, 0, offset, 0]) for offset in (0, -width, width)])


def unwrap_frame(faces: Faces, pixels: np.ndarray) -> tuple[Faces, np.ndarray]:
    """Continue an (H, W, C) panorama beyond its right edge, so that the faces across the seam can be cropped."""
    if not (faces.xyxy[:, 2] > pixels.shape[1]).any():
        return faces, pixels
    unwrapped = np.hstack([pixels, pixels[:, : pixels.shape[1] // 2]])
    return replace(faces, _signature=FrameSignature(unwrapped.shape[1], unwrapped.shape[0])), unwrapped


def duplicate_seam_faces(faces: Faces) -> Faces:
    """Return `faces` with a copy of each face across the seam at the left edge, for drawing."""
    width = faces.frame_size[0]
    return concatenate_faces([faces, _shift_faces(faces[faces.xyxy[:, 2] > width], -width)])


def _shift_faces(faces: Faces, x_offset: int) -> Faces:
    offset = np.array([x_offset, 0], np.float32)
    landmarks, parts = (None if points is None else points + offset for points in (faces.landmarks, faces.parts))
    return replace(faces, xyxy=faces.xyxy + np.tile(offset, 2), landmarks=landmarks, parts=parts)
