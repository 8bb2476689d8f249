"""The interface of an evaluation protocol, and the loop that runs a detector over a dataset."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from edgeface.datasets.annotations import AnnotatedImage
from edgeface.faces import Faces
from edgeface.io.frames import load_pixels

EVALUATION_THRESHOLD = 0.02
"""The default confidence threshold for evaluation. It is low so that the curves include low-confidence detections."""


@dataclass
class Predictions:
    """A detector's output for every image of a benchmark, in the order of `Benchmark.images`."""

    faces: list[Faces]
    image_shapes: list[tuple[int, int]]
    """The height and width of each image."""
    mean_latency_ms: float | None
    """The mean detection time per decoded image, or None if it is unknown."""

    def concatenate_confidences(self) -> np.ndarray:
        """Return the (N,) confidences of the detections of all images."""
        return np.concatenate([faces.confidence for faces in self.faces])


class MatchResult(NamedTuple):
    """The classification of one image's N detections. A detection of an ignored face is in neither mask."""

    true_positive: np.ndarray
    """(N,) bool."""
    false_positive: np.ndarray
    """(N,) bool."""


@dataclass
class Curve:
    """A ROC or precision-recall curve, with its plot labels."""

    title: str
    x_label: str
    y_label: str
    x: np.ndarray
    y: np.ndarray
    log_x: bool = False


@dataclass
class EvaluationResult:
    """The metrics and curves of one detector on one benchmark."""

    metrics: dict[str, float] = field(default_factory=dict)
    """Values by name. The first is the primary metric."""
    curves: list[Curve] = field(default_factory=list)


@dataclass
class EvaluationReport:
    """The results of several models on one benchmark."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    """The name and metrics of each model, as JSON-serializable table rows."""
    curves: dict[str, list[Curve]] = field(default_factory=dict)
    """The curves of each model, by name."""


class Benchmark(ABC):
    """A labeled dataset with its evaluation protocol."""

    images: list[AnnotatedImage]

    @abstractmethod
    def evaluate_predictions(self, predictions: Predictions) -> EvaluationResult:
        """Compute the protocol's metrics and curves."""

    @abstractmethod
    def match_detections(self, predictions: Predictions) -> list[MatchResult]:
        """Classify each image's detections as true positives and false positives."""

    def run_detector(self, detect: Callable[[np.ndarray], Faces], description: str) -> Predictions:
        """Run and time `detect` on every image, after one untimed warm-up call.

        Args:
            detect: Maps the pixels of an image to its faces, in order of descending confidence.
            description: Label of the progress bar.
        """
        if not self.images:
            raise ValueError("the dataset has no images")
        detect(load_pixels(self.images[0].path))
        faces, image_shapes, total_seconds = [], [], 0.0
        for image in tqdm(self.images, description, leave=False, disable=None):
            pixels = load_pixels(image.path)
            start_time = time.perf_counter()
            faces.append(detect(pixels))
            total_seconds += time.perf_counter() - start_time
            image_shapes.append((pixels.shape[0], pixels.shape[1]))
        return Predictions(faces, image_shapes, 1e3 * total_seconds / len(faces))


def accumulate_by_threshold(scores: np.ndarray, increments: np.ndarray) -> np.ndarray:
    """Sum the increments of the detections that pass each possible score threshold.

    Args:
        scores: (N,) detection scores.
        increments: (N, K) amounts that each detection adds to K counters.

    Returns:
        (T, K) counter totals, with one row per distinct score in descending order.
    """
    order = np.argsort(-scores, kind="stable")
    is_last_of_tie = np.diff(scores[order], append=-np.inf) != 0
    return increments[order].cumsum(axis=0)[is_last_of_tie]
