"""The interface between the cascade and a detector."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from edgeface import _core
from edgeface.detectors.detections import FINAL_NMS, MEAN_SHIFT_NMS, Detections, compute_logit
from edgeface.detectors.frame_context import FrameContext
from edgeface.detectors.settings import SearchSettings
from edgeface.inference.backends import Network

VERIFICATION_RADIUS = 0.7
"""How far from a proposal's center `Stage.verify` scans by default, in face sizes."""


class Search(NamedTuple):
    """One run of a cascade on a frame."""

    frame: FrameContext
    regions: np.ndarray
    """(N, 6) float32 rows of left, top, right, bottom, min_face and max_face, which the first stage scanned."""
    tracked_boxes: np.ndarray | None = None
    """(M, 4) xyxy boxes of faces that a tracker already follows, and that need not be detected again."""
    on_step: Callable[[str, Detections], None] | None = None
    """If set, a stage with several steps calls it with the name and the output of each."""


class Stage(ABC):
    """A detector in a cascade. A subclass must implement `scan`; the other methods are built on it by default."""

    keypoint_type: Literal["landmarks", "parts"] | None = None
    """What the five keypoints of each detection are, if it has any."""
    default_nms_method = "greedy"
    nms = FINAL_NMS
    proposal_logit_threshold = compute_logit(0.02)
    """The minimum score of the detections that it passes to a later stage."""
    min_face_scale = 1.0
    """Its default minimum face height, over that of the preset."""
    accepts_downscaled_frames = True
    """Whether a large JPEG may be decoded at a reduced size for it."""

    def __init__(self, settings: SearchSettings) -> None:
        self.settings = settings
        self.networks: list[Network] = []
        """Its main networks, if it has any."""
        if (settings.options.nms or self.default_nms_method) == "intuitive":
            self.nms = MEAN_SHIFT_NMS

    def with_settings(self, settings: SearchSettings) -> Self:
        """Return a stage that shares these models and searches for other face sizes."""
        stage = copy.copy(self)
        stage.settings = settings
        return stage

    def prepare(self, previous_stages: Sequence[Stage], is_last: bool) -> None:  # noqa: B027
        """Load and configure what depends on the position in the cascade. It is called once, in cascade order."""

    def build_pyramid(self, frame: FrameContext) -> None:  # noqa: B027
        """Build the pyramid that `scan` would use, so that a trace can time it separately."""

    @abstractmethod
    def scan(self, frame: FrameContext, regions: np.ndarray, logit_threshold: float) -> Detections:
        """Return the faces in the (N, 6) `regions` whose score is at least `logit_threshold`."""

    def propose(self, frame: FrameContext, regions: np.ndarray) -> Detections:
        """Return proposals in the (N, 6) `regions` for a later stage, with high recall and lower precision."""
        return self.scan(frame, regions, self.proposal_logit_threshold)

    def verify(self, search: Search, proposals: Detections, logit_threshold: float) -> Detections:
        """Return the faces at or near the previous stage's `proposals` whose score is at least `logit_threshold`."""
        return self.verify_boxes(search.frame, proposals.boxes, logit_threshold)

    def verify_boxes(self, frame: FrameContext, boxes: np.ndarray, logit_threshold: float) -> Detections:
        """Return the faces at or near the (N, 4) xyxy `boxes` whose score is at least `logit_threshold`."""
        return self.scan(frame, _core.build_search_regions(boxes, VERIFICATION_RADIUS), logit_threshold)

    def verify_tracked_boxes(self, frame: FrameContext, boxes: np.ndarray, logit_threshold: float) -> Detections:
        """Like `verify_boxes`, for well-aligned boxes that this stage returned in the previous frame of a video."""
        return self.verify_boxes(frame, boxes, logit_threshold)


@runtime_checkable
class SupportsScoreMap(Protocol):
    """A stage that `Detector.score_map` can use."""

    def compute_score_map(self, frame: FrameContext, regions: np.ndarray) -> np.ndarray:
        """Return the (height, width) float32 sum of the probabilities of the windows that cover each pixel."""
