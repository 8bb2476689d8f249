"""Selection of the best two-stage cascade from several detectors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from edgeface.detector import Detector
from edgeface.evaluation.benchmark import EVALUATION_THRESHOLD, Benchmark, Curve, Predictions
from edgeface.evaluation.pairs import MatchedBoxes, measure_stage_latencies, predict_pair
from edgeface.evaluation.saved_detections import read_saved_detections
from edgeface.pipelines.detector_evaluation import create_evaluation_detector

ACCURACY_TOLERANCE = 0.005
"""Among the pairs whose accuracy is within this distance of the best, the fastest is recommended."""


@dataclass(frozen=True, kw_only=True)
class PairSelectionOptions:
    """The candidates and limits of `select_pair`."""

    detector_specs: Sequence[str] = ()
    """Single-stage detector specifications."""
    saved_detections: Sequence[Path] = ()
    """Output files of `edgeface detect`. Pairs that include one can be predicted, but not run or timed."""
    detector_options: Mapping[str, Any] = field(default_factory=dict)
    """Keyword arguments of `Detector`."""
    latency_budget_ms: float | None = None
    max_evaluated_pairs: int = 4
    """The number of pairs to run on the whole benchmark."""

    def __post_init__(self) -> None:
        names = [*self.detector_specs, *map(str, self.saved_detections)]
        has_duplicates = len(set(names)) < len(names)
        if len(names) < 2 or has_duplicates or any("+" in spec for spec in self.detector_specs):
            raise ValueError(f"pass two or more different single detectors with --detector or --saved, got {names}")
        if self.max_evaluated_pairs < 0:
            raise ValueError(f"--run must be at least 0, got {self.max_evaluated_pairs}")
        if self.latency_budget_ms is not None and not self.latency_budget_ms > 0:
            raise ValueError(f"--budget must be above 0, got {self.latency_budget_ms}")


@dataclass
class PairSelectionReport:
    """The result of `select_pair`. Rows are JSON-serializable."""

    detector_rows: list[dict[str, Any]] = field(default_factory=list)
    pair_rows: list[dict[str, Any]] = field(default_factory=list)
    recommended_pair: str | None = None
    """None if no pair is within the latency budget."""
    basis: Literal["measured", "predicted"] = "predicted"
    curves: dict[str, list[Curve]] = field(default_factory=dict)
    """The curves of each detector and of each pair that was run."""


def select_pair(benchmark: Benchmark, options: PairSelectionOptions) -> PairSelectionReport:
    """Predict every ordered pair of detectors, run the most promising pairs, and recommend one."""
    report = PairSelectionReport()
    matched_boxes = {}
    for name, predictions in _collect_predictions(benchmark, options).items():
        metrics, report.curves[name], matched_boxes[name] = _evaluate_candidate(benchmark, predictions)
        report.detector_rows.append({"detector": name, **metrics})

    rows: dict[str, dict[str, Any]] = {}
    cascades: dict[str, Detector] = {}
    predicted_f1: dict[str, float] = {}
    latencies_ms: dict[str, float] = {}
    for first, second in itertools.permutations(matched_boxes, 2):
        pair = f"{first}+{second}"
        prediction = predict_pair(matched_boxes[first], matched_boxes[second])
        predicted_f1[pair] = prediction.f1_score
        rows[pair] = {
            "pair": pair,
            "first": first,
            "second": second,
            "correlation": prediction.correlation,
            "diversity": prediction.diversity,
            "predicted recall": prediction.recall,
            "predicted precision": prediction.precision,
        }
        if first in options.detector_specs and second in options.detector_specs:
            cascades[pair] = create_evaluation_detector(pair, options.detector_options)
            first_ms, second_ms = measure_stage_latencies(cascades[pair], benchmark.images)
            rows[pair] |= {"first ms": first_ms, "second ms": second_ms}
            latencies_ms[pair] = first_ms + second_ms

    measured_accuracy: dict[str, float] = {}
    while len(measured_accuracy) < options.max_evaluated_pairs:
        pending_f1 = {pair: predicted_f1[pair] for pair in cascades if pair not in measured_accuracy}
        next_pair = recommend_pair(pending_f1, latencies_ms, options.latency_budget_ms)
        if next_pair is None:
            break
        predictions = benchmark.run_detector(cascades[next_pair].detect, next_pair)
        metrics, report.curves[next_pair], _ = _evaluate_candidate(benchmark, predictions)
        rows[next_pair] |= metrics
        measured_accuracy[next_pair] = next(iter(metrics.values()))
        latencies_ms[next_pair] = metrics["ms"]

    report.pair_rows = list(rows.values())
    report.recommended_pair = recommend_pair(measured_accuracy or predicted_f1, latencies_ms, options.latency_budget_ms)
    report.basis = "measured" if measured_accuracy else "predicted"
    return report


def recommend_pair(
    accuracy: Mapping[str, float], latencies_ms: Mapping[str, float], latency_budget_ms: float | None
) -> str | None:
    """Return the fastest of the most accurate pairs within the budget, or None if no pair is within it.

    A pair without an entry in `latencies_ms` exceeds every budget.
    """
    budget_ms = math.inf if latency_budget_ms is None else latency_budget_ms
    eligible = {pair: value for pair, value in accuracy.items() if latencies_ms.get(pair, math.inf) <= budget_ms}
    if not eligible:
        return None
    min_accuracy = max(eligible.values()) - ACCURACY_TOLERANCE
    finalists = [pair for pair, value in eligible.items() if value >= min_accuracy]
    return min(finalists, key=lambda pair: (latencies_ms.get(pair, math.inf), -eligible[pair]))


def _collect_predictions(benchmark: Benchmark, options: PairSelectionOptions) -> dict[str, Predictions]:
    # All inputs are loaded before any detector runs, so that an invalid one fails immediately.
    detectors = {spec: create_evaluation_detector(spec, options.detector_options) for spec in options.detector_specs}
    threshold = options.detector_options.get("threshold", EVALUATION_THRESHOLD)
    saved = {str(path): read_saved_detections(path, benchmark.images, threshold) for path in options.saved_detections}
    return {spec: benchmark.run_detector(detector.detect, spec) for spec, detector in detectors.items()} | saved


def _evaluate_candidate(
    benchmark: Benchmark, predictions: Predictions
) -> tuple[dict[str, Any], list[Curve], MatchedBoxes]:
    """Return the reported metrics with the primary one first, the curves and the matched boxes."""
    result = benchmark.evaluate_predictions(predictions)
    matched_boxes = MatchedBoxes.from_predictions(benchmark, predictions)
    leading_metrics = dict(itertools.islice(result.metrics.items(), len(result.curves)))
    metrics = {**leading_metrics, **matched_boxes.compute_metrics(), "ms": predictions.mean_latency_ms}
    return metrics, result.curves, matched_boxes
