"""Average precision (AP) with the matching rules of WIDER FACE, and the landmark error."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgeface.datasets.annotations import AnnotatedImage
from edgeface.evaluation.benchmark import (
    Benchmark,
    Curve,
    EvaluationResult,
    MatchResult,
    Predictions,
    accumulate_by_threshold,
)
from edgeface.faces import Faces
from edgeface.ops.boxes import compute_box_iou

INCLUSIVE_EDGE_OFFSET = np.array([0, 0, 1, 1])
"""The WIDER FACE tool counts the right and bottom edges as part of a box."""
LANDMARK_IOU_THRESHOLD = 0.3
"""Lower than the threshold for AP, because landmark datasets use other box conventions."""
UNMATCHED = -1


def assign_detections(image: AnnotatedImage, faces: Faces, iou_threshold: float) -> np.ndarray:
    """Return the (N,) index of each detection's highest-IoU ground-truth face, or -1 below `iou_threshold`."""
    if not len(image.boxes):
        return np.full(len(faces), UNMATCHED)
    iou = compute_box_iou(faces.xyxy + INCLUSIVE_EDGE_OFFSET, image.boxes + INCLUSIVE_EDGE_OFFSET)
    return np.where(iou.max(axis=1) >= iou_threshold, iou.argmax(axis=1), UNMATCHED)


def classify_assignments(assignments: np.ndarray, ignored: np.ndarray) -> MatchResult:
    """Classify one image's detections. Only the first detection of a face is a true positive.

    Args:
        assignments: (N,) result of `assign_detections`, in order of descending confidence.
        ignored: (M,) bool mask of the ground-truth faces whose detections are not counted.
    """
    is_first = np.zeros(len(assignments), bool)
    is_first[np.unique(assignments, return_index=True)[1]] = True
    is_counted = ~np.append(ignored, False)[assignments]  # `UNMATCHED` indexes the appended element.
    true_positive = is_counted & is_first & (assignments != UNMATCHED)
    return MatchResult(true_positive, is_counted & ~true_positive)


def compute_average_precision(
    name: str, confidences: np.ndarray, assignments: Sequence[np.ndarray], ignored: Sequence[np.ndarray]
) -> tuple[float, Curve]:
    """Return the exact area under the interpolated precision-recall curve, and the uninterpolated curve.

    The official tool samples 1,000 thresholds, which gives a lower AP where confidences saturate.

    Args:
        name: Title of the curve.
        confidences: (N,) confidences of the detections of all images.
        assignments: For each image, the result of `assign_detections`.
        ignored: For each image, the bool mask of its ignored ground-truth faces.
    """
    matches = map(classify_assignments, assignments, ignored)
    increments = np.concatenate([np.stack(match, axis=1) for match in matches])
    is_counted = increments.any(axis=1)
    true_positives, false_positives = accumulate_by_threshold(confidences[is_counted], increments[is_counted]).T
    face_count = sum((~mask).sum() for mask in ignored)
    recall = true_positives / max(face_count, 1)
    precision = true_positives / (true_positives + false_positives)
    interpolated_precision = np.maximum.accumulate(precision[::-1])[::-1]
    average_precision = float(np.diff(recall, prepend=0) @ interpolated_precision)
    return average_precision, Curve(name, "Recall", "Precision", recall, precision)


class AveragePrecisionBenchmark(Benchmark):
    """Evaluates AP on `images` and, if they have landmarks, the landmark error.

    Args:
        images: The ground truth.
        iou_threshold: Minimum IoU of a true positive.
    """

    def __init__(self, images: list[AnnotatedImage], iou_threshold: float = 0.5) -> None:
        self.images = images
        self.iou_threshold = iou_threshold

    def match_detections(self, predictions: Predictions) -> list[MatchResult]:
        assignments = self._assign_predictions(predictions)
        return [classify_assignments(indices, image.ignored) for indices, image in zip(assignments, self.images)]

    def evaluate_predictions(self, predictions: Predictions) -> EvaluationResult:
        result = self._evaluate_subsets(predictions, {"AP": [image.ignored for image in self.images]})
        errors = np.concatenate(list(map(_compute_landmark_errors, self.images, predictions.faces)))
        if np.isfinite(errors).any():
            result.metrics["landmark error"] = float(np.nanmean(errors))
            result.metrics["landmark faces found"] = float(np.isfinite(errors).mean())
        return result

    def _assign_predictions(self, predictions: Predictions) -> list[np.ndarray]:
        pairs = zip(self.images, predictions.faces)
        return [assign_detections(image, faces, self.iou_threshold) for image, faces in pairs]

    def _evaluate_subsets(
        self, predictions: Predictions, ignored_by_metric: dict[str, list[np.ndarray]]
    ) -> EvaluationResult:
        """Compute one AP per entry, which maps a metric name to each image's mask of ignored faces."""
        assignments, confidences = self._assign_predictions(predictions), predictions.concatenate_confidences()
        result = EvaluationResult()
        for name, ignored in ignored_by_metric.items():
            result.metrics[name], curve = compute_average_precision(name, confidences, assignments, ignored)
            result.curves.append(curve)
        return result


def _compute_landmark_errors(image: AnnotatedImage, faces: Faces) -> np.ndarray:
    """Return the mean error over the interocular distance of each face with five landmarks, or NaN if undetected."""
    interocular_distances = np.linalg.norm(image.landmarks[:, 0] - image.landmarks[:, 1], axis=1)
    has_landmarks = np.isfinite(image.landmarks).all(axis=(1, 2)) & ~image.ignored & (interocular_distances > 0)
    errors = np.full(len(image.boxes), np.nan)
    if faces.landmarks is not None:
        assignments = assign_detections(image, faces, LANDMARK_IOU_THRESHOLD)
        true_positive = classify_assignments(assignments, ~has_landmarks).true_positive
        face_indices = assignments[true_positive]
        distances = np.linalg.norm(faces.landmarks[true_positive] - image.landmarks[face_indices], axis=2)
        errors[face_indices] = distances.mean(axis=1) / interocular_distances[face_indices]
    return errors[has_landmarks]
