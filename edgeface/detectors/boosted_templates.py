"""Detectors made of rigid templates: boosted trees over rectangle sums on integral images."""

from __future__ import annotations

from typing import ClassVar, NamedTuple

import numpy as np

from edgeface import _core
from edgeface.detectors.detections import BOX_OUTPUT_COUNT
from edgeface.detectors.model_config import get_model_path, load_arrays
from edgeface.detectors.settings import SearchSettings
from edgeface.detectors.sliding_window import RigidTemplateStage, SlidingWindowConfig, WindowCandidates
from edgeface.inference.model_files import wrap_model_errors

ORIENTATION_CHANNEL_COUNT = 6
"""The first channels of the integral channel features are gradient orientations."""


class TemplatePose(NamedTuple):
    """One model file of a detector."""

    name: str
    add_mirrored: bool = False
    """Whether its mirror image is a template too."""


class BoostedTemplate:
    """A soft cascade of trees, from a model's `arrays`, for a square window of `window_side` cells."""

    def __init__(
        self, uses_haar_features: bool, window_side: int, arrays: dict[str, np.ndarray], mirrored: bool = False
    ) -> None:
        features = _mirror_features(arrays["features"], window_side) if mirrored else arrays["features"]
        # A split reads one feature, so its second feature index is unused.
        splits = arrays["tests"] * (1, 0, 1, 1)
        self._cascade = _core.RectangleCascade(
            _core.RectangleFeatures(uses_haar_features, window_side, features),
            _core.Forest(splits, arrays["leaves"], arrays["cuts"], len(features)),
        )
        self._logit_gain, self._logit_bias = arrays["blend"].tolist()
        if not self._logit_gain > 0:
            raise ValueError(f"its calibration gain must be positive, got {self._logit_gain}")

    def scan(self, channels: _core.IntegralChannels, logit_threshold: float) -> np.ndarray:
        """Return (N, 3) rows of the column, the row and the logit of each window that reaches `logit_threshold`."""
        windows = self._cascade.scan(channels, (logit_threshold - self._logit_bias) / self._logit_gain)
        windows[:, 2] = windows[:, 2] * self._logit_gain + self._logit_bias
        return windows


def _mirror_features(features: np.ndarray, window_side: int) -> np.ndarray:
    """Flip gradient-channel features horizontally. Column 0 is the channel, and columns 2 and 4 are x1 and x2."""
    mirrored = features.copy()
    channels = features[:, 0]
    mirrored[:, 0] = np.where(channels < ORIENTATION_CHANNEL_COUNT, -channels % ORIENTATION_CHANNEL_COUNT, channels)
    mirrored[:, [2, 4]] = window_side - features[:, [4, 2]]
    return mirrored


class BoostedTemplateStage(RigidTemplateStage):
    """Scans with the templates of all `poses`. A trainer passes its own templates and configuration as `model`."""

    model_name: ClassVar[str]
    uses_haar_features: ClassVar[bool]
    poses: ClassVar[tuple[TemplatePose, ...]]

    def __init__(
        self, settings: SearchSettings, model: tuple[list[BoostedTemplate], SlidingWindowConfig] | None = None
    ) -> None:
        super().__init__(settings)
        self._templates, self.config = model or self._load_templates()

    def score_tile(self, cells: np.ndarray, logit_threshold: float) -> WindowCandidates:
        window_side = self.config.window_side
        channels = _core.IntegralChannels(self.uses_haar_features, window_side, cells)
        windows = np.concatenate([template.scan(channels, logit_threshold) for template in self._templates])
        outputs = np.zeros((len(windows), BOX_OUTPUT_COUNT), np.float32)
        outputs[:, 0] = windows[:, 2]
        return WindowCandidates(windows[:, :2] + window_side // 2, np.zeros(len(windows), int), outputs)

    def _load_templates(self) -> tuple[list[BoostedTemplate], SlidingWindowConfig]:
        templates, configs = [], []
        for pose in self.poses:
            path = get_model_path(f"{self.model_name}-{pose.name}.npz", self.settings.options)
            arrays, config = load_arrays(path, SlidingWindowConfig)
            configs.append(config)
            with wrap_model_errors(path):
                if config != configs[0]:
                    raise ValueError("its settings differ from those of the other templates")
                for mirrored in (False, True) if pose.add_mirrored else (False,):
                    templates.append(BoostedTemplate(self.uses_haar_features, config.window_side, arrays, mirrored))
        return templates, configs[0]
