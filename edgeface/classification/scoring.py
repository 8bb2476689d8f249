"""Evaluation of a patch classifier by its ROC curve, size and speed."""

from __future__ import annotations

import pickle
import time
from typing import Any, Protocol

import numpy as np
from sklearn.metrics import auc, roc_curve

from edgeface.classification.patches import PatchSplit
from edgeface.classification.sampling import map_patches
from edgeface.evaluation.benchmark import Curve

REPORTED_FALSE_POSITIVE_RATES = (0.001, 0.01)


class Classifier(Protocol):
    """A binary classifier of (N, 24, 24, 3) uint8 RGB patches, with the method names of scikit-learn."""

    def fit(self, patches: np.ndarray, labels: np.ndarray) -> Any:
        """Train on the memory-mapped training split. `labels` is an (N,) bool mask of the faces."""

    def decision_function(self, patches: np.ndarray) -> np.ndarray:
        """Return the (N,) scores of a batch of patches. Faces score higher."""


def evaluate_classifier(
    classifier: Classifier, train: PatchSplit, test: PatchSplit
) -> tuple[dict[str, float | None], Curve]:
    """Fit `classifier` on `train`, and return its metrics by name and its ROC curve on `test`.

    The metric "kB" is the size of the pickled classifier, or None if it cannot be pickled.
    """
    start_time = time.perf_counter()
    classifier.fit(train.patches, train.labels)
    training_seconds = time.perf_counter() - start_time

    start_time = time.perf_counter()
    scores = map_patches(classifier.decision_function, test.patches, np.arange(len(test.labels))).astype(float)
    scoring_seconds = time.perf_counter() - start_time
    if scores.shape != test.labels.shape or not np.isfinite(scores).all():
        raise ValueError(f"{type(classifier).__name__}.decision_function must return one finite number per patch")

    # The rate at a limit may lie on a collinear point, which `drop_intermediate` would remove.
    false_positive_rates, true_positive_rates, _ = roc_curve(test.labels, scores, drop_intermediate=False)
    metrics: dict[str, float | None] = {
        f"TPR at {limit:.1%} FPR": float(true_positive_rates[false_positive_rates <= limit].max())
        for limit in REPORTED_FALSE_POSITIVE_RATES
    }
    metrics |= {
        "AUC": float(auc(false_positive_rates, true_positive_rates)),
        "kB": _measure_pickle_kilobytes(classifier),
        "us a patch": 1e6 * scoring_seconds / len(scores),
        "training s": training_seconds,
    }
    curve = Curve(
        title="Face classification",
        x_label="False positive rate",
        y_label="True positive rate",
        x=false_positive_rates,
        y=true_positive_rates,
        log_x=True,
    )
    return metrics, curve


def _measure_pickle_kilobytes(classifier: Classifier) -> float | None:
    try:
        return len(pickle.dumps(classifier)) / 1000
    except (pickle.PicklingError, TypeError, AttributeError):
        return None
