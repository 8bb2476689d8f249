"""Chains the stages: a frame's pixels go in, and the last stage's detections come out."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from edgeface.detectors.detections import Detections, concatenate_detections, create_empty_detections
from edgeface.detectors.frame_context import FrameContext
from edgeface.detectors.regions import build_rotated_rois, create_full_frame_region
from edgeface.detectors.settings import SearchSettings
from edgeface.detectors.stage import Search, Stage

MAX_MODEL_FACE_HEIGHT = 30
"""No model evaluates a face at more pixels than this."""
OVERSAMPLED_PIXEL_COUNT = 60_000_000
"""No lens resolves the single pixels of a larger image, so it may be searched at half its resolution..."""
OVERSAMPLED_MIN_FACE_HEIGHT = 14
"""...as long as the smallest face keeps this height."""
FRAME_SIZE_CACHE_SIZE = 16


class TraceStep(NamedTuple):
    """One timed part of a search."""

    stage_index: int
    """From 1. The pyramid, which all stages share, has index 0."""
    name: str
    detections: Detections
    milliseconds: float


class Cascade:
    """A sequence of prepared stages. Each one verifies the detections of the one before."""

    def __init__(self, stages: Sequence[Stage], settings: SearchSettings) -> None:
        self.settings = settings
        self.first_stage, self.last_stage = stages[0], stages[-1]
        self.full_frame_region = create_full_frame_region(settings)
        self._stages = stages
        # The caches hold no reference to the cascade, so that it is freed without the cycle collector.
        cache = functools.lru_cache(FRAME_SIZE_CACHE_SIZE)
        self.get_rotated_rois = cache(functools.partial(build_rotated_rois, settings))
        self._get_adapted_cascade = cache(functools.partial(_create_adapted_cascade, stages, settings))

    @classmethod
    def from_new_stages(cls, stages: Sequence[Stage], settings: SearchSettings) -> Cascade:
        """Prepare each stage for its position, and chain them."""
        for index, stage in enumerate(stages):
            stage.prepare(stages[:index], is_last=stage is stages[-1])
        return cls(stages, settings)

    def adapt_to_frame(self, height: int, downscale_factor: int = 1) -> Cascade:
        """Return the cascade for a frame of this `height` that is searched `downscale_factor` times smaller."""
        if downscale_factor > 1 or self.settings.min_face_fraction:
            return self._get_adapted_cascade(height, downscale_factor)
        return self

    def get_max_downscale(self, width: int, height: int) -> float:
        """Return by which factor a frame of this size can be downscaled without losing its smallest faces."""
        if not all(stage.accepts_downscaled_frames for stage in self._stages):
            return 1
        min_face = self.adapt_to_frame(height).settings.min_face
        is_oversampled = width * height > OVERSAMPLED_PIXEL_COUNT
        min_downscale = min(min_face / OVERSAMPLED_MIN_FACE_HEIGHT, 2) if is_oversampled else 1
        return max(min_face / MAX_MODEL_FACE_HEIGHT, min_downscale)

    def get_backends(self) -> list[str]:
        """Return the sorted names of the backends that run the stages' networks."""
        return sorted({network.backend for stage in self._stages for network in stage.networks})

    def detect_frame(self, pixels: np.ndarray, logit_threshold: float) -> Detections:
        """Search the allowed area of a (height, width, channels) uint8 frame, at each of the settings' rotations."""
        groups = []
        for roi in self.get_rotated_rois(pixels.shape[1], pixels.shape[0], self.settings.allowed_area):
            if len(roi.regions):
                frame = FrameContext(roi.extract_pixels(pixels), self.settings)
                detections = self.detect_in_regions(frame, roi.regions, logit_threshold)
                groups.append(roi.map_to_frame(roi.filter_by_zone(detections)))
        if not groups:
            return create_empty_detections(with_keypoints=self.last_stage.keypoint_type is not None)
        return groups[0] if len(groups) == 1 else concatenate_detections(groups).apply_nms()

    def detect_in_regions(
        self, frame: FrameContext, regions: np.ndarray, logit_threshold: float, tracked_boxes: np.ndarray | None = None
    ) -> Detections:
        """Run all stages and return the detections whose logit is at least `logit_threshold`.

        Args:
            frame: The frame to search.
            regions: (N, 6) float32 rows of left, top, right, bottom, min_face and max_face.
            logit_threshold: The minimum score in the last stage.
            tracked_boxes: (M, 4) xyxy boxes. Proposals that overlap one are dropped before the second stage.
        """
        return self._run_stages(Search(frame, regions, tracked_boxes), logit_threshold)

    def trace(self, pixels: np.ndarray, logit_threshold: float) -> list[TraceStep]:
        """Search the whole of a (height, width, channels) uint8 frame, and return the output and time of each step."""
        cascade = self.adapt_to_frame(len(pixels))
        recorder = _TraceRecorder()
        frame = FrameContext(pixels, cascade.settings)
        cascade.first_stage.build_pyramid(frame)
        recorder.finish_stage("pyramid", create_empty_detections())
        search = Search(frame, cascade.full_frame_region, on_step=recorder.record_step)
        cascade._run_stages(search, logit_threshold, recorder.finish_stage)
        return recorder.steps

    def _run_stages(
        self, search: Search, logit_threshold: float, on_stage: Callable[[str, Detections], None] | None = None
    ) -> Detections:
        if self.first_stage is self.last_stage:
            detections = self.first_stage.scan(search.frame, search.regions, logit_threshold)
        else:
            detections = self.first_stage.propose(search.frame, search.regions)
            detections = detections.exclude_overlapping(search.tracked_boxes)
        if on_stage:
            on_stage("scan", detections)
        for stage in self._stages[1:]:
            stage_threshold = logit_threshold if stage is self.last_stage else stage.proposal_logit_threshold
            detections = stage.verify(search, detections, stage_threshold)
            if on_stage:
                on_stage("verify", detections)
        return detections


class _TraceRecorder:
    def __init__(self) -> None:
        self.steps: list[TraceStep] = []
        self._stage_index = 0
        self._start_time = time.perf_counter()

    def record_step(self, name: str, detections: Detections) -> None:
        milliseconds = 1e3 * (time.perf_counter() - self._start_time)
        self.steps.append(TraceStep(self._stage_index, name, detections, milliseconds))
        self._start_time = time.perf_counter()

    def finish_stage(self, name: str, detections: Detections) -> None:
        """Record the stage as one step, unless it has recorded steps of its own."""
        if not self.steps or self.steps[-1].stage_index != self._stage_index:
            self.record_step(name, detections)
        self._stage_index += 1


def _create_adapted_cascade(
    stages: Sequence[Stage], settings: SearchSettings, height: int, downscale_factor: int
) -> Cascade:
    settings = settings.adapt_to_frame(height, downscale_factor)
    return Cascade([stage.with_settings(settings) for stage in stages], settings)


def sum_stage_milliseconds(steps: list[TraceStep]) -> list[float]:
    """Return the time of the pyramid, followed by that of each stage, from the result of `Cascade.trace`."""
    return np.bincount([step.stage_index for step in steps], [step.milliseconds for step in steps]).tolist()
