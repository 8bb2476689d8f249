"""The dense proposal network (`mtcnn-scout`), which proposes faces over a wide range of sizes in one pass."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgeface.detectors.detections import PROPOSAL_NMS
from edgeface.detectors.model_config import get_network_path, stored_field
from edgeface.detectors.settings import DetectorOptions
from edgeface.detectors.sliding_window import (
    ConvolutionalStage,
    SlidingWindowConfig,
    WindowCandidates,
    extract_candidates,
)
from edgeface.inference.model_files import has_model_files, read_onnx, wrap_model_errors

FIRST_OUTPUT_CENTER = 1
"""The center of the first output's window, in cells."""
ANCHOR_INDEX = 1


@dataclass(frozen=True, kw_only=True)
class DenseProposalConfig(SlidingWindowConfig):
    """Its three `face_heights` are the smallest face that it detects, its one anchor, and the largest face."""

    always_enabled: bool = stored_field("joins", default=False)
    """Whether it runs in every preset. Tuning sets this where the fern cascade misses the user's faces."""


class DenseProposalNet(ConvolutionalStage):
    """A fully convolutional network with one anchor, on pyramid levels that are a factor of three apart."""

    model_name = "mtcnn-scout"
    config_type = DenseProposalConfig
    nms = PROPOSAL_NMS

    def score_tile(self, cells: np.ndarray, logit_threshold: float) -> WindowCandidates:
        maps = self.network.run(cells[None])[0]
        candidates = extract_candidates(maps, logit_threshold, self.config.stride, FIRST_OUTPUT_CENTER)
        return candidates._replace(template_indices=candidates.template_indices + ANCHOR_INDEX)


def read_dense_proposal_config(options: DetectorOptions) -> DenseProposalConfig | None:
    """Return the configuration of the network, or None if the directory of the `mtcnn` models does not have it."""
    path = get_network_path(DenseProposalNet.model_name, options)
    if not has_model_files(path.parent, DenseProposalNet.model_name):
        return None
    _, settings = read_onnx(path)
    with wrap_model_errors(path):
        return DenseProposalConfig.from_stored(settings)
