"""The metrics that decide whether a tuned detector is better than the original on a user's images."""

from __future__ import annotations

import functools

import numpy as np

from edgeface.datasets.annotations import AnnotatedImage, count_faces
from edgeface.detector import Detector
from edgeface.evaluation.average_precision import AveragePrecisionBenchmark
from edgeface.evaluation.benchmark import EVALUATION_THRESHOLD

OPERATING_THRESHOLD = 0.5
"""The confidence threshold at which recall and the false positive count are reported."""


def compute_metrics(detector: Detector, images: list[AnnotatedImage]) -> dict[str, float]:
    """Evaluate `detector` on `images`, and return the metrics by name with the primary metric first.

    Returns:
        "AP" and "recall" or, if the images contain no faces, "false confidence", the sum of the confidences of the
        false positives. Then "false faces", the false positive count, and "ms", the mean latency.
    """
    benchmark = AveragePrecisionBenchmark(images)
    detect = functools.partial(detector.detect, threshold=EVALUATION_THRESHOLD)
    predictions = benchmark.run_detector(detect, "evaluating")
    confidences = predictions.concatenate_confidences()
    matches = benchmark.match_detections(predictions)
    true_positive = np.concatenate([match.true_positive for match in matches])
    false_positive = np.concatenate([match.false_positive for match in matches])
    is_reported = confidences >= OPERATING_THRESHOLD
    if face_count := count_faces(images):
        metrics = {
            "AP": benchmark.evaluate_predictions(predictions).metrics["AP"],
            "recall": float((true_positive & is_reported).sum() / face_count),
        }
    else:
        metrics = {"false confidence": float(confidences[false_positive].sum())}
    return metrics | {"false faces": int((false_positive & is_reported).sum()), "ms": predictions.mean_latency_ms or 0}


def is_improvement(candidate: dict[str, float], baseline: dict[str, float]) -> bool:
    """Return whether `candidate` is better than `baseline`. Both come from `compute_metrics` on the same images."""
    if "AP" in candidate:
        return candidate["AP"] > baseline["AP"]
    has_lower_confidence = candidate["false confidence"] < baseline["false confidence"]
    return has_lower_confidence and candidate["false faces"] <= baseline["false faces"]
