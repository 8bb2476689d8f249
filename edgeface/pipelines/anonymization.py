"""The anonymization of one sequence of frames: detection, gap filling, edits, the report and the review data."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from edgeface.faces import NO_TRACK_ID
from edgeface.io.frame_signature import FrameSignature
from edgeface.ops.head_boxes import compute_head_boxes
from edgeface.pipelines.anonymization_report import MIN_REVIEW_CONFIDENCE, AnonymizationReport
from edgeface.pipelines.candidates import Candidates
from edgeface.pipelines.corrections import FileCorrections
from edgeface.pipelines.face_selection import FaceSelector
from edgeface.pipelines.frame_masks import FrameMasks, build_frame_masks
from edgeface.pipelines.frame_positions import FrameInfo
from edgeface.pipelines.gap_filling import BoxGapFiller, MaskBoxes
from edgeface.pipelines.panorama_seam import detect_across_seam
from edgeface.utils.signals import defer_signals

if TYPE_CHECKING:
    from edgeface.pipelines.file_review import FileReview

EXTENSION_SECONDS = 0.3
"""For how long a confirmed track is masked before its first detection and after its last."""
MIN_EXTENSION_FRAMES, MAX_EXTENSION_FRAMES = 2, 20
PERSISTENCE_SECONDS = 0.1
"""For how long a track of only weak detections must be selected before it is masked."""
MIN_LANDMARK_CONFIDENCE = 0.5
"""The landmarks of a weaker detection are too unreliable to extend its box."""
SCENE_CUT_CORRELATION = 0.7
"""Consecutive frames whose thumbnails correlate less than this show different scenes."""


@dataclass(frozen=True)
class AnonymizationJob:
    """What one file is anonymized with, and where its warnings and any review data are collected."""

    corrections: FileCorrections = field(default_factory=FileCorrections)
    report: AnonymizationReport = field(default_factory=AnonymizationReport)
    review: FileReview | None = None


class _PendingFrame[Content](NamedTuple):
    content: Content
    info: FrameInfo
    confidences: np.ndarray


class AnonymizationSession[Content](contextlib.AbstractContextManager):
    """Delays frames for gap filling, and passes each to `write_frame` with its masks. Exiting passes on the rest.

    Args:
        selector: Detects the faces of the frames that have no saved detections.
        job: The corrections, and the receivers of the warnings and the review data.
        write_frame: Called in order with each frame's content and masks.
        frame_rate: Frames per second, or None if the frames are unrelated.
        wraps_around: Whether the frames are 360-degree panoramas.
    """

    def __init__(
        self,
        selector: FaceSelector,
        job: AnonymizationJob,
        write_frame: Callable[[Content, FrameMasks], None],
        frame_rate: float | None = None,
        wraps_around: bool = False,
    ) -> None:
        self._selector, self._job, self._write_frame, self._wraps_around = selector, job, write_frame, wraps_around
        self._previous_thumbnail: np.ndarray | None = None
        self._gap_filler: BoxGapFiller[_PendingFrame[Content]] | None = None
        if frame_rate is not None:
            extension = int(np.clip(round(EXTENSION_SECONDS * frame_rate), MIN_EXTENSION_FRAMES, MAX_EXTENSION_FRAMES))
            min_selected_count = min(round(PERSISTENCE_SECONDS * frame_rate), extension) if selector.is_adaptive else 1
            first_track_id = max(job.corrections.collect_track_ids() | {0}) + 1
            self._gap_filler = BoxGapFiller(extension, min_selected_count, first_track_id)

    def __exit__(self, *_: object) -> None:
        if self._gap_filler:
            with defer_signals():
                self._emit_frames(self._gap_filler.pop_frames(flush=True))

    def add_frame(
        self, content: Content, pixels: np.ndarray, info: FrameInfo, candidates: Candidates | None = None
    ) -> Candidates:
        """Add the next frame, and return its detections outside the ignored regions, with any track IDs.

        Args:
            content: What `write_frame` receives for this frame.
            pixels: The (H, W, C) uint8 frame. It is not kept.
            info: Its position and size.
            candidates: Its faces. By default, they are the saved ones, or else they are detected.
        """
        faces, is_selected = candidates or self._job.corrections.get_candidates(info) or self._detect_faces(pixels)
        boxes = _compute_mask_boxes(Candidates(faces, is_selected))
        track_ids = np.full(len(faces), NO_TRACK_ID) if faces.track_id is None else faces.track_id
        detections = MaskBoxes(boxes, faces.confidence, track_ids)
        is_searched = ~self._selector.ignored_area.contains_centers(faces.xyxy, info.size)
        is_reportable = is_searched & (is_selected | (faces.confidence >= MIN_REVIEW_CONFIDENCE))
        frame = _PendingFrame(content, info, faces.confidence[is_reportable])
        with defer_signals():
            if self._gap_filler:
                if self._detect_scene_cut(pixels):
                    self._gap_filler.end_tracks()
                faces = replace(faces, track_id=self._gap_filler.push_frame(frame, detections, is_selected))
                ready_frames = self._gap_filler.pop_frames()
            else:
                ready_frames = [(frame, detections.select_rows(is_selected))]
            candidates = Candidates(faces, is_selected).select_rows(is_searched)
            if self._job.review:
                self._job.review.add_frame(pixels, info, candidates)
            self._emit_frames(ready_frames)
        return candidates

    def _detect_faces(self, pixels: np.ndarray) -> Candidates:
        if self._wraps_around and not self._selector.has_zones:
            return detect_across_seam(self._selector.detect_candidates, pixels)
        return self._selector.detect_candidates(pixels)

    def _detect_scene_cut(self, pixels: np.ndarray) -> bool:
        previous, current = self._previous_thumbnail, FrameSignature.from_pixels(pixels).thumbnail
        self._previous_thumbnail = current
        if previous is None or current is None or np.array_equal(previous, current):
            return False
        return bool(previous @ current < SCENE_CUT_CORRELATION)

    def _emit_frames(self, frames: list[tuple[_PendingFrame[Content], MaskBoxes]]) -> None:
        edits = self._job.corrections.edits
        for frame, boxes in frames:
            masks = build_frame_masks(frame.info, boxes, edits, self._selector.ignored_area, self._wraps_around)
            self._job.report.add_frame(
                frame.info.time, masks.mask_count, frame.confidences, bool(masks.is_exempt.any())
            )
            if self._job.review:
                self._job.review.add_masks(masks)
            self._write_frame(frame.content, masks)


def _compute_mask_boxes(candidates: Candidates) -> np.ndarray:
    """Return the (N, 4) xyxy boxes of the candidates, with the confident ones extended to the head."""
    faces, boxes = candidates.faces, candidates.faces.xyxy.astype(float)
    if faces.landmarks is not None:
        is_reliable = candidates.is_selected & (faces.confidence >= MIN_LANDMARK_CONFIDENCE)
        boxes[is_reliable] = compute_head_boxes(boxes[is_reliable], faces.landmarks[is_reliable])
    return boxes
