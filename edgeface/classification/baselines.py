"""The built-in classifiers."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from sklearn.linear_model import LogisticRegression

from edgeface.classification import features
from edgeface.classification.networks import CascadeCnnClassifier, CnnClassifier
from edgeface.classification.sampling import sample_indices
from edgeface.classification.scoring import Classifier
from edgeface.classification.trees import MIN_SAMPLES_PER_CLASS, SAMPLES_PER_CLASS, BoostedTreeClassifier


class LinearClassifier:
    """Logistic regression on the raw pixels. `effort` scales the number of training samples."""

    def __init__(self, effort: float = 1.0) -> None:
        self._samples_per_class = max(round(SAMPLES_PER_CLASS * effort), MIN_SAMPLES_PER_CLASS)

    def fit(self, patches: np.ndarray, labels: np.ndarray) -> None:
        rng = np.random.default_rng(0)
        indices = np.concatenate([sample_indices(mask, self._samples_per_class, rng) for mask in (labels, ~labels)])
        self._model = LogisticRegression(alpha=1 / 0.003, tol=1e-3, max_iter=500)
        self._model.fit(_flatten_and_normalize(patches[indices]), labels[indices])

    def decision_function(self, patches: np.ndarray) -> np.ndarray:
        return self._model.decision_function(_flatten_and_normalize(patches))


def _flatten_and_normalize(patches: np.ndarray) -> np.ndarray:
    return patches.reshape(len(patches), -1) / np.float32(64) - 2


BASELINES: dict[str, Callable[[float], Classifier]] = {
    "linear": LinearClassifier,
    "npd": functools.partial(BoostedTreeClassifier, features.extract_log_intensities, compare_pixel_pairs=True),
    "lbp": functools.partial(BoostedTreeClassifier, features.extract_lbp),
    "mblbp": functools.partial(BoostedTreeClassifier, features.extract_mblbp),
    "lomo": functools.partial(BoostedTreeClassifier, features.extract_lomo),
    "cnn": CnnClassifier,
    "cascade-cnn": CascadeCnnClassifier,
}
"""The constructor of each baseline, which takes the training effort."""
