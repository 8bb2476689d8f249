"""A network that classifies and regresses one box at a time, and the verification steps that run it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgeface import _core
from edgeface.detectors.detections import BOX_OUTPUT_COUNT, NO_FUSION, Detections, FusionWeights, NmsConfig
from edgeface.detectors.frame_context import FrameContext
from edgeface.detectors.model_config import ModelConfig, load_network, stored_field
from edgeface.detectors.settings import DetectorOptions
from edgeface.utils.validation import check_number


@dataclass(frozen=True, kw_only=True)
class CropNetworkConfig(ModelConfig):
    """The configuration of a network that takes a batch of crops."""

    block_layout: bool = stored_field("blocks", default=False)
    """Whether the input has 24 channels for each block of 2x2 cells, instead of 8 for each cell."""
    size_delta_weight: float = stored_field("resizing", default=1.0)
    """The fraction of the predicted change of a box's log size that is applied."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("resizing", self.size_delta_weight, 0, 1)

    @functools.cached_property
    def crop_spec(self) -> _core.CropSpec:
        return _core.CropSpec(self.face_heights[0], *self.window_size, self.face_aspect, self.block_layout)

    @functools.cached_property
    def box_decoder(self) -> _core.BoxDecoder:
        return _core.BoxDecoder(self.face_aspect, *self.size_penalty, self.size_delta_weight)


class VerificationStep(NamedTuple):
    """One pass of a network over the proposals: crop, run, fuse the scores, decode the boxes and apply NMS."""

    name: str
    config: CropNetworkConfig
    core_step: _core.VerificationStep


class CropNetwork[Config: CropNetworkConfig]:
    """The network `name`, such as `mtcnn-gate`, with its configuration."""

    def __init__(self, name: str, config_type: type[Config], options: DetectorOptions) -> None:
        self.network, self.config = load_network(name, config_type, options)
        # A network that was trained without landmarks still has the zero weights that its head started with.
        outputs = self.network.run(np.zeros((1, *self.config.crop_spec.shape), np.uint8))
        self.has_landmarks = bool(outputs[..., BOX_OUTPUT_COUNT:].any())

    def create_step(
        self,
        name: str,
        nms: NmsConfig,
        *,
        fusion: FusionWeights = NO_FUSION,
        logit_threshold: float | None = None,
        threshold_offset: float = 0,
        box_scale: float = 1,
        uncertain_range: tuple[float, float] | None = None,
    ) -> VerificationStep:
        """Return a step that runs this network.

        Args:
            name: The step's name in a trace.
            nms: How its overlapping boxes are merged.
            fusion: The weights of the network's logit and of the proposal's score.
            logit_threshold: A fixed minimum score. By default it is that of each call plus `threshold_offset`.
            threshold_offset: See `logit_threshold`.
            box_scale: The factor by which each proposal is enlarged before it is cropped.
            uncertain_range: If set, proposals with a score outside this interval skip the network, and are kept as
                they are if they reach the minimum score.
        """
        core_step = _core.VerificationStep(
            network=self.network.core_network,
            crop_spec=self.config.crop_spec,
            decoder=self.config.box_decoder,
            nms=_core.NmsConfig(*nms),
            current_weight=fusion.current,
            previous_weight=fusion.previous,
            logit_threshold=logit_threshold,
            threshold_offset=threshold_offset,
            with_landmarks=self.has_landmarks,
            box_scale=box_scale,
            uncertain_range=uncertain_range,
        )
        return VerificationStep(name, self.config, core_step)


def run_verification_steps(
    steps: Sequence[VerificationStep],
    frame: FrameContext,
    boxes: np.ndarray,
    scores: np.ndarray | None = None,
    *,
    logit_threshold: float = 0,
    threads: int = 1,
) -> Detections:
    """Run one or more steps in order, in one call into the core.

    Args:
        steps: Each one receives the detections of the one before.
        frame: The frame to crop from.
        boxes: (N, 4) xyxy proposals, in pixels.
        scores: Their (N,) logits, if the first step fuses scores.
        logit_threshold: The minimum score in the steps that have no fixed one.
        threads: The maximum number of threads.
    """
    pyramids = [frame.get_pyramid(step.config, len(boxes)) for step in steps]
    core_steps = [step.core_step for step in steps]
    return Detections(*_core.run_verification_steps(core_steps, pyramids, boxes, scores, logit_threshold, threads))
