"""MTCNN: a proposal network scans, a gate and a refine network reject false positives, and an output network scores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeface.detectors.crop_network import CropNetwork, CropNetworkConfig, VerificationStep, run_verification_steps
from edgeface.detectors.dense_proposal import DenseProposalNet, read_dense_proposal_config
from edgeface.detectors.detections import (
    NO_FUSION,
    PROPOSAL_NMS,
    Detections,
    FusionWeights,
    NmsConfig,
    compute_logit,
    concatenate_detections,
)
from edgeface.detectors.frame_context import FrameContext
from edgeface.detectors.model_config import stored_field
from edgeface.detectors.npd import Npd
from edgeface.detectors.settings import SearchSettings
from edgeface.detectors.sliding_window import ConvolutionalStage
from edgeface.detectors.stage import Search, Stage
from edgeface.utils.validation import check_number

PROPOSAL_NET_LOGIT_THRESHOLD = -1.5
FIRST_PASS_THRESHOLD_OFFSET = -0.7
"""With two output passes, a face whose first score is this far below the threshold still gets the second."""
GATE_FUSION = FusionWeights(current=1, previous=0.8)
"""Applies only to the proposals of NPD's fern cascade, whose scores are on a known scale."""
REFINE_FUSION = FusionWeights(current=0.75, previous=0.25)
OUTPUT_FUSION = FusionWeights(current=0.75, previous=0.25)
TWO_PASS_FUSION = FusionWeights(current=0.45, previous=0.55)
SECOND_PASS_FUSION = FusionWeights(current=0.5, previous=0.5)
UNCERTAIN_LOGIT_RANGE = (-2.5, 1.5)
"""The scores of the first pass for which an output network with a `second_pass_scale` runs again."""
GATE_NMS = NmsConfig(iou_threshold=0.45, iomin_threshold=0.8, iomin_min_score=5)
"""The gate ranks boxes too poorly to choose among those that overlap less, unless its confidence is very high."""
REFINE_NMS = PROPOSAL_NMS._replace(iomin_threshold=0.8, iomin_min_score=1.5)
"""Boxes inside a high-confidence detection of the refine network need not reach the output network."""


@dataclass(frozen=True, kw_only=True)
class MtcnnPreset:
    """The thresholds of MTCNN's steps for one value of the `preset` option."""

    gate_logit_threshold: float
    refine_logit_threshold: float
    finds_small_faces: bool = False
    """Whether, after `npd`, the dense proposal network proposes too and the output network runs two passes."""
    dense_logit_threshold: float = -2.0
    fern_min_face_factor: float = 1.0
    """Beside the dense proposal network, the fern cascade starts at `min_face` times this."""


_BALANCED = MtcnnPreset(gate_logit_threshold=-2.7, refine_logit_threshold=-2.0)
PRESETS = {
    "fast": MtcnnPreset(gate_logit_threshold=-1.8, refine_logit_threshold=-1.3),
    "balanced": _BALANCED,
    "accurate": _BALANCED,
    "thorough": replace(_BALANCED, finds_small_faces=True, dense_logit_threshold=-3.3, fern_min_face_factor=2.7),
}


@dataclass(frozen=True, kw_only=True)
class RefineNetworkConfig(CropNetworkConfig):
    """The configuration of `mtcnn-refine`."""

    follows_gate: bool = stored_field("after_gate", default=False)
    """Whether `mtcnn-gate` runs before it."""


@dataclass(frozen=True, kw_only=True)
class OutputNetworkConfig(CropNetworkConfig):
    """The configuration of `mtcnn-output`."""

    second_pass_scale: float | None = stored_field("second_pass_scale", default=None)
    """If set, a detection with an uncertain score is evaluated again, on its box enlarged by this factor."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.second_pass_scale is not None:
            check_number("second_pass_scale", self.second_pass_scale, 0.5, 2)


class ProposalNet(ConvolutionalStage):
    """MTCNN's P-Net, which slides over the image pyramid."""

    model_name = "mtcnn-propose"

    def __init__(self, settings: SearchSettings) -> None:
        super().__init__(settings)
        self.nms = PROPOSAL_NMS


class Mtcnn(Stage):
    """As a later stage it skips the proposal network. Directly after `npd`, it also uses that stage's scores."""

    proposal_logit_threshold = compute_logit(0.15)

    def __init__(self, settings: SearchSettings) -> None:
        super().__init__(settings)
        options = settings.options
        self._preset = PRESETS[options.preset]
        self._refine = CropNetwork("mtcnn-refine", RefineNetworkConfig, options)
        self._gate = CropNetwork("mtcnn-gate", CropNetworkConfig, options) if self._refine.config.follows_gate else None
        self._output = CropNetwork("mtcnn-output", OutputNetworkConfig, options)
        self.networks = [self._refine.network, self._output.network]
        self.keypoint_type = "landmarks" if self._output.has_landmarks else None
        self._tracking_steps = [self._output.create_step("output", self.nms)]
        self._dense_proposal_net: DenseProposalNet | None = None

    def prepare(self, previous_stages: Sequence[Stage], is_last: bool) -> None:
        follows_ferns = False
        match previous_stages:
            case []:
                self._proposal_net = ProposalNet(self.settings)
            case [Npd() as npd]:
                follows_ferns = True
                config = read_dense_proposal_config(self.settings.options)
                if config and (self._preset.finds_small_faces or config.always_enabled):
                    self._dense_proposal_net = DenseProposalNet(self.settings)
                    npd.min_face_factor = self._preset.fern_min_face_factor
        self._rejection_steps = self._create_rejection_steps(GATE_FUSION if follows_ferns else NO_FUSION)
        self._output_steps = self._create_output_steps()

    def scan(self, frame: FrameContext, regions: np.ndarray, logit_threshold: float) -> Detections:
        proposals = self._proposal_net.scan(frame, regions, PROPOSAL_NET_LOGIT_THRESHOLD)
        return self.verify(Search(frame, regions), proposals, logit_threshold)

    def verify(self, search: Search, proposals: Detections, logit_threshold: float) -> Detections:
        if self._dense_proposal_net is None:
            return self._run_steps(self._rejection_steps + self._output_steps, search, proposals, logit_threshold)
        refined = self._run_steps(self._rejection_steps, search, proposals, logit_threshold)
        dense = self._dense_proposal_net.scan(search.frame, search.regions, self._preset.dense_logit_threshold)
        proposals = concatenate_detections([refined, dense.exclude_overlapping(search.tracked_boxes)])
        proposals = proposals.apply_nms(PROPOSAL_NMS)
        if search.on_step:
            search.on_step("dense proposals", proposals)
        return self._run_steps(self._output_steps, search, proposals, logit_threshold)

    def verify_tracked_boxes(self, frame: FrameContext, boxes: np.ndarray, logit_threshold: float) -> Detections:
        threads = self.settings.options.threads
        return run_verification_steps(
            self._tracking_steps, frame, boxes, logit_threshold=logit_threshold, threads=threads
        )

    def _create_rejection_steps(self, gate_fusion: FusionWeights) -> list[VerificationStep]:
        gate_threshold, refine_threshold = self._preset.gate_logit_threshold, self._preset.refine_logit_threshold
        if self._gate is None:
            return [self._refine.create_step("refine", PROPOSAL_NMS, logit_threshold=refine_threshold)]
        return [
            self._gate.create_step("gate", GATE_NMS, fusion=gate_fusion, logit_threshold=gate_threshold),
            self._refine.create_step("refine", REFINE_NMS, fusion=REFINE_FUSION, logit_threshold=refine_threshold),
        ]

    def _create_output_steps(self) -> list[VerificationStep]:
        create_step, box_scale = self._output.create_step, self._output.config.second_pass_scale
        if self._dense_proposal_net and self._preset.finds_small_faces:
            return [
                create_step(
                    "first pass", self.nms, fusion=TWO_PASS_FUSION, threshold_offset=FIRST_PASS_THRESHOLD_OFFSET
                ),
                create_step("output", self.nms, fusion=TWO_PASS_FUSION),
            ]
        # The second pass merges its results with the first's by greedy NMS.
        if box_scale is None or self.nms.mean_shift:
            return [create_step("output", self.nms, fusion=OUTPUT_FUSION)]
        return [
            create_step("first pass", self.nms, fusion=OUTPUT_FUSION, logit_threshold=-math.inf),
            create_step(
                "output",
                self.nms,
                fusion=SECOND_PASS_FUSION,
                box_scale=box_scale,
                uncertain_range=UNCERTAIN_LOGIT_RANGE,
            ),
        ]

    def _run_steps(
        self, steps: list[VerificationStep], search: Search, detections: Detections, logit_threshold: float
    ) -> Detections:
        """Run the steps in one call into the core, or one by one if the search is traced."""
        groups = [[step] for step in steps] if search.on_step else [steps]
        for group in groups:
            detections = run_verification_steps(
                group,
                search.frame,
                detections.boxes,
                detections.scores,
                logit_threshold=logit_threshold,
                threads=self.settings.options.threads,
            )
            if search.on_step:
                search.on_step(group[0].name, detections)
        return detections
