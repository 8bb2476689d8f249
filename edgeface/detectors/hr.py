"""HR, from "Finding Tiny Faces": a ResNet with fused layers and a template for each face size, on a pyramid."""

from __future__ import annotations

import numpy as np

from edgeface import _core
from edgeface.detectors.detections import Detections
from edgeface.detectors.frame_context import FrameContext
from edgeface.detectors.regions import MIN_FACE_COLUMN
from edgeface.detectors.sliding_window import ConvolutionalStage, WindowCandidates, extract_candidates

FIRST_OUTPUT_CENTER = 0.25
"""The center of the first output's window, in cells: the center of the first pixel."""
VERIFICATION_RADIUS = 0.25
"""How far from a proposal's center it searches, in face sizes."""
VERIFICATION_SIZE_TOLERANCE = 1.25
VERIFICATION_UPSCALE = 2.2
"""A proposal is evaluated at this many times the resolution that the smallest template needs."""


class Hr(ConvolutionalStage):
    model_name = "hr"
    min_face_scale = 0.375

    def score_tile(self, cells: np.ndarray, logit_threshold: float) -> WindowCandidates:
        maps = self.network.run(cells[None])[0]
        candidates = extract_candidates(maps, logit_threshold, self.config.stride, FIRST_OUTPUT_CENTER)
        # The tile's margin only gives context. Its windows belong to the adjacent tiles.
        margin = self.config.window_side // 2 - self.config.stride
        max_center = np.subtract(cells.shape[1::-1], margin)
        is_inside = ((candidates.centers >= margin) & (candidates.centers <= max_center)).all(1)
        return WindowCandidates(*(column[is_inside] for column in candidates))

    def verify_boxes(self, frame: FrameContext, boxes: np.ndarray, logit_threshold: float) -> Detections:
        regions = _core.build_search_regions(boxes, VERIFICATION_RADIUS, VERIFICATION_SIZE_TOLERANCE)
        regions[:, MIN_FACE_COLUMN] /= VERIFICATION_UPSCALE
        return self.scan(frame, regions, logit_threshold)
