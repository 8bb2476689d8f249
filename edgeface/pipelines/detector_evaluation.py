"""Evaluation of several detectors on one benchmark."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgeface.detector import Detector
from edgeface.evaluation.benchmark import EVALUATION_THRESHOLD, Benchmark, EvaluationReport
from edgeface.evaluation.fddb import FddbBenchmark
from edgeface.evaluation.proposals import compute_proposal_recall
from edgeface.pipelines.detector_spec import parse_detector_spec


@dataclass
class DetectorEvaluationReport(EvaluationReport):
    """The result of `evaluate_detectors`."""

    proposal_recall: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The result of `compute_proposal_recall` for each detector, if it was requested."""


def create_evaluation_detector(spec: str, detector_options: Mapping[str, Any]) -> Detector:
    """Create a detector whose threshold defaults to `EVALUATION_THRESHOLD`.

    Args:
        spec: See `parse_detector_spec`.
        detector_options: Keyword arguments of `Detector`.
    """
    options: dict[str, Any] = {"threshold": EVALUATION_THRESHOLD, **detector_options}
    return Detector(parse_detector_spec(spec), **options)


def evaluate_detectors(
    benchmark: Benchmark,
    detectors: Mapping[str, Detector],
    *,
    include_proposal_recall: bool = False,
    ellipses_path: Path | None = None,
) -> DetectorEvaluationReport:
    """Run each detector on `benchmark` and compute its metrics.

    Args:
        benchmark: The dataset and its protocol.
        detectors: The detectors by name.
        include_proposal_recall: Whether to measure the recall of each detector's first stage too.
        ellipses_path: A file to which the detections are written as ellipses. They are also evaluated in that form.
            It requires FDDB and a single detector.
    """
    if ellipses_path and not (isinstance(benchmark, FddbBenchmark) and len(detectors) == 1):
        raise ValueError("--ellipses requires the dataset fddb and exactly one detector")
    report = DetectorEvaluationReport()
    for name, detector in detectors.items():
        predictions = benchmark.run_detector(detector.detect, name)
        result = benchmark.evaluate_predictions(predictions)
        report.rows.append({"detector": name, **result.metrics, "ms": predictions.mean_latency_ms})
        report.curves[name] = result.curves
        if ellipses_path and isinstance(benchmark, FddbBenchmark):
            benchmark.write_ellipses(ellipses_path, predictions)
            result = benchmark.evaluate_predictions(predictions, as_ellipses=True)
            report.rows.append({"detector": f"{name}, as ellipses", **result.metrics})
            report.curves[f"{name}, as ellipses"] = result.curves
        if include_proposal_recall:
            report.proposal_recall[name] = compute_proposal_recall(benchmark, detector)
    return report
