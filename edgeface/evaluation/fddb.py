"""The official FDDB protocol: pixel overlap with ellipses, and an optimal assignment at every score threshold."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from edgeface.datasets.fddb import FDDB_FOLDS, read_fddb, write_ellipse_list
from edgeface.evaluation.benchmark import (
    Benchmark,
    Curve,
    EvaluationResult,
    MatchResult,
    Predictions,
    accumulate_by_threshold,
)
from edgeface.evaluation.ellipses import compute_pixel_iou, convert_boxes_to_ellipses

FDDB_IOU_THRESHOLD = 0.5
IMAGES_PER_FALSE_POSITIVE = 10
"""The primary metric is the true positive rate at one false positive per this many images."""
SECONDARY_FALSE_POSITIVE_LIMIT = 1000
MAX_PLOTTED_FALSE_POSITIVES = 2000


class FddbBenchmark(Benchmark):
    """Evaluates the discrete and continuous ROC curves of FDDB.

    Args:
        root: The directory that contains FDDB-folds and originalPics.
        folds: The folds to use, from 1 to 10.
        image_stride: Use only every Nth image.
    """

    def __init__(self, root: Path, folds: Sequence[int] = FDDB_FOLDS, image_stride: int = 1) -> None:
        self.samples = read_fddb(root, folds)[::image_stride]
        self.images = [sample.image for sample in self.samples]

    def match_detections(self, predictions: Predictions) -> list[MatchResult]:
        masks = (increments[:, 1] > 0 for increments in self._compute_increments(predictions, as_ellipses=False))
        return [MatchResult(true_positive, ~true_positive) for true_positive in masks]

    def evaluate_predictions(self, predictions: Predictions, as_ellipses: bool = False) -> EvaluationResult:
        """Compute the true positive rates and ROC curves. With `as_ellipses`, convert the boxes to ellipses first."""
        increments = np.concatenate(self._compute_increments(predictions, as_ellipses))
        totals = accumulate_by_threshold(predictions.concatenate_confidences(), increments)
        false_positives, true_positives, iou_sums = totals.T
        face_count = max(sum(len(sample.ellipses) for sample in self.samples), 1)
        is_plotted = false_positives <= MAX_PLOTTED_FALSE_POSITIVES
        result = EvaluationResult()
        for name, rates in (("discrete", true_positives / face_count), ("continuous", iou_sums / face_count)):
            for limit in (len(self.images) // IMAGES_PER_FALSE_POSITIVE, SECONDARY_FALSE_POSITIVE_LIMIT):
                result.metrics[f"{name} TPR at {limit} FP"] = float(rates[false_positives <= limit].max(initial=0))
            x, y = false_positives[is_plotted], rates[is_plotted]
            result.curves.append(Curve(f"FDDB, {name}", "False positives", "True positive rate", x, y))
        return result

    def write_ellipses(self, path: Path, predictions: Predictions) -> None:
        """Write the detections to `path` in the official tool's ellipse format."""
        rows = (
            np.column_stack([convert_boxes_to_ellipses(faces.xyxy), faces.confidence]) for faces in predictions.faces
        )
        write_ellipse_list(path, zip((sample.name for sample in self.samples), rows))

    def _compute_increments(self, predictions: Predictions, as_ellipses: bool) -> list[np.ndarray]:
        increments = []
        for sample, faces, image_shape in zip(self.samples, predictions.faces, predictions.image_shapes):
            regions = convert_boxes_to_ellipses(faces.xyxy) if as_ellipses else faces.xyxy
            increments.append(_compute_assignment_increments(compute_pixel_iou(sample.ellipses, regions, image_shape)))
        return increments


def _compute_assignment_increments(iou: np.ndarray) -> np.ndarray:
    """Solve the assignment again after adding each detection, in order of descending confidence.

    Args:
        iou: (M, N) IoU of one image's ground-truth faces with its detections.

    Returns:
        (N, 3) amounts that each detection adds to the false positives, the true positives and the sum of matched IoU.
    """
    totals = np.zeros((iou.shape[1] + 1, 3))
    for detection_count in range(1, len(totals)):
        if iou[:, detection_count - 1].any():
            matched_iou = iou[linear_sum_assignment(iou[:, :detection_count], maximize=True)]
            true_positive_count = (matched_iou > FDDB_IOU_THRESHOLD).sum()
            totals[detection_count] = detection_count - true_positive_count, true_positive_count, matched_iou.sum()
        else:
            totals[detection_count] = totals[detection_count - 1] + (1, 0, 0)
    return np.diff(totals, axis=0)
