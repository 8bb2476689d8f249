"""The properties that predict how well two detectors cascade: correlation, diversity and runtime.

They are defined in "It takes two to tango" (Yang, Wiliem and Lovell).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgeface.cascade import sum_stage_milliseconds
from edgeface.datasets.annotations import AnnotatedImage, count_faces
from edgeface.detector import Detector, get_cascade
from edgeface.detectors.detections import compute_logit
from edgeface.evaluation.benchmark import Benchmark, Predictions
from edgeface.io.frames import load_pixels
from edgeface.ops.boxes import compute_box_iou

MATCH_IOU_THRESHOLD = 0.3
"""The IoU above which the boxes of two detectors are the same detection."""
MAX_TIMED_IMAGES = 40


@dataclass
class MatchedBoxes:
    """A detector's detections on a benchmark, as one (N, 4) array of xyxy boxes per image."""

    true_positives: list[np.ndarray]
    false_positives: list[np.ndarray]
    face_count: int
    """The number of ground-truth faces."""

    @classmethod
    def from_predictions(cls, benchmark: Benchmark, predictions: Predictions) -> MatchedBoxes:
        """Split `predictions` with the matching rules of `benchmark`."""
        pairs = list(zip(predictions.faces, benchmark.match_detections(predictions)))
        return cls(
            true_positives=[faces.xyxy[match.true_positive] for faces, match in pairs],
            false_positives=[faces.xyxy[match.false_positive] for faces, match in pairs],
            face_count=count_faces(benchmark.images),
        )

    @property
    def true_positive_count(self) -> int:
        return sum(map(len, self.true_positives))

    @property
    def false_positive_count(self) -> int:
        return sum(map(len, self.false_positives))

    def compute_metrics(self) -> dict[str, float]:
        """Return the recall, the precision and the false positive count, by name."""
        return {
            "recall": self.true_positive_count / max(self.face_count, 1),
            "precision": self.true_positive_count / max(self.true_positive_count + self.false_positive_count, 1),
            "false positives": self.false_positive_count,
        }


class PairPrediction(NamedTuple):
    """The predicted behavior of a cascade that keeps exactly the detections common to both detectors."""

    correlation: float
    """The fraction of the first detector's true positives that the second also reports."""
    diversity: float
    """The fraction of the first detector's false positives that the second does not report."""
    recall: float
    precision: float

    @property
    def f1_score(self) -> float:
        """The harmonic mean of the predicted precision and recall."""
        return 2 * self.recall * self.precision / max(self.recall + self.precision, 1e-9)


def predict_pair(first: MatchedBoxes, second: MatchedBoxes) -> PairPrediction:
    """Predict the cascade of `first` and `second` with equation 3 of the paper."""
    common_true_positives = _count_common_boxes(first.true_positives, second.true_positives)
    common_false_positives = _count_common_boxes(first.false_positives, second.false_positives)
    return PairPrediction(
        correlation=common_true_positives / max(first.true_positive_count, 1),
        diversity=1 - common_false_positives / max(first.false_positive_count, 1),
        recall=common_true_positives / max(first.face_count, 1),
        precision=common_true_positives / max(common_true_positives + common_false_positives, 1),
    )


def measure_stage_latencies(detector: Detector, images: list[AnnotatedImage]) -> tuple[float, float]:
    """Return the mean milliseconds of a cascade's first stage and of its later stages, on a sample of `images`."""
    sample = images[:: math.ceil(len(images) / MAX_TIMED_IMAGES)]
    detector.detect(sample[0].path)  # Warm-up.
    cascade, logit_threshold = get_cascade(detector), compute_logit(detector.threshold)
    traces = (cascade.trace(load_pixels(image.path), logit_threshold) for image in sample)
    pyramid_ms, first_stage_ms, *later_stages_ms = np.mean([sum_stage_milliseconds(trace) for trace in traces], axis=0)
    return float(pyramid_ms + first_stage_ms), float(sum(later_stages_ms))


def _count_common_boxes(first: list[np.ndarray], second: list[np.ndarray]) -> int:
    """Count the boxes of `first` that match a box of `second` in the same image."""
    iou_matrices = map(compute_box_iou, first, second)
    return sum(int((iou > MATCH_IOU_THRESHOLD).any(axis=1).sum()) for iou in iou_matrices)
