"""The WIDER FACE protocol: average precision on the easy, medium and hard subsets of the validation set."""

from __future__ import annotations

from pathlib import Path

from edgeface.datasets.wider import WIDER_SUBSETS, read_wider
from edgeface.evaluation.average_precision import AveragePrecisionBenchmark
from edgeface.evaluation.benchmark import EvaluationResult, Predictions


class WiderFaceBenchmark(AveragePrecisionBenchmark):
    """Evaluates the three subsets of the WIDER FACE validation set.

    Args:
        root: The directory that contains WIDER_val/images and ground_truth.
        image_stride: Use only every Nth image.
    """

    def __init__(self, root: Path, image_stride: int = 1) -> None:
        samples = read_wider(root)[::image_stride]
        super().__init__([sample.image for sample in samples])
        self._ignored_by_metric = {
            f"{subset} AP": [sample.ignored_by_subset[subset] for sample in samples] for subset in WIDER_SUBSETS
        }

    def evaluate_predictions(self, predictions: Predictions) -> EvaluationResult:
        return self._evaluate_subsets(predictions, self._ignored_by_metric)
