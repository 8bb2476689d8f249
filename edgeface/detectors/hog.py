"""HOG features and a linear SVM, as in "Robust face detection by simple means"."""

from __future__ import annotations

import numpy as np

from edgeface import _core
from edgeface.detectors.model_config import get_model_path, load_arrays
from edgeface.detectors.settings import SearchSettings
from edgeface.detectors.sliding_window import (
    RigidTemplateStage,
    SlidingWindowConfig,
    WindowCandidates,
    extract_candidates,
)
from edgeface.inference.model_files import wrap_model_errors


class Hog(RigidTemplateStage):
    """A trainer passes `model`: the SVM's weights followed by its bias, scaled to give a logit, and the config."""

    default_nms_method = "intuitive"
    min_face_scale = 1.125

    def __init__(self, settings: SearchSettings, model: tuple[np.ndarray, SlidingWindowConfig] | None = None) -> None:
        super().__init__(settings)
        svm, self.config = model or self._load_svm()
        svm = svm.astype(np.float32)
        self._weights, self._bias = svm[:-1], svm[-1]

    def score_tile(self, cells: np.ndarray, logit_threshold: float) -> WindowCandidates:
        logits = _core.compute_hog_scores(cells, self._weights) + self._bias
        first_center = self.config.window_side // 2
        return extract_candidates(logits[..., None], logit_threshold, self.config.stride, first_center, output_count=1)

    def _load_svm(self) -> tuple[np.ndarray, SlidingWindowConfig]:
        path = get_model_path("hog.npz", self.settings.options)
        arrays, config = load_arrays(path, SlidingWindowConfig)
        with wrap_model_errors(path):
            return np.asarray_chkfinite(arrays["svm"]).reshape(_core.HOG_FEATURES + 1), config
