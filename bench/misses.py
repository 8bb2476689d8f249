"""Measure the time of each step of `npd+mtcnn`, and attribute each missed face to a step."""

from __future__ import annotations

import argparse
from collections import Counter, defaultdict

import numpy as np

from edgeface.cascade import TraceStep
from edgeface.cli.dataset_options import add_benchmark_options, load_benchmark
from edgeface.cli.detector_options import add_detector_options, create_detector
from edgeface.cli.tables import format_table
from edgeface.detector import get_cascade
from edgeface.detectors.detections import compute_logit
from edgeface.detectors.settings import PRESET_MIN_FACE
from edgeface.evaluation.proposals import PROPOSAL_IOU_THRESHOLD
from edgeface.io.frames import load_pixels
from edgeface.ops.boxes import compute_box_iou

MATCH_IOU_THRESHOLD = 0.5


def count_outcomes(boxes: np.ndarray, steps: list[TraceStep], min_face: float) -> dict[str, int]:
    """Assign each of the (N, 4) xyxy ground-truth `boxes` to the first outcome that applies, and count them.

    Args:
        boxes: The faces of one image.
        steps: The trace of that image, without the pyramid.
        min_face: The detector's minimum face height, in pixels.
    """
    best_ious = [compute_box_iou(boxes, step.detections.boxes).max(1, initial=0) for step in steps]
    masks = {
        "detected": best_ious[-1] >= MATCH_IOU_THRESHOLD,
        "poorly localized": best_ious[-1] > PROPOSAL_IOU_THRESHOLD,
    }
    for index in reversed(range(1, len(steps))):
        masks[f"rejected by {steps[index].name}"] = best_ious[index - 1] > PROPOSAL_IOU_THRESHOLD
    masks["under min_face"] = boxes[:, 3] - boxes[:, 1] < min_face
    masks["never proposed"] = np.ones(len(boxes), bool)
    outcome_indices = np.argmax(list(masks.values()), axis=0)
    return dict(zip(masks, np.bincount(outcome_indices, minlength=len(masks)).tolist()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_benchmark_options(parser)
    add_detector_options(parser)
    args = parser.parse_args()
    images = load_benchmark(args).images
    frames = [load_pixels(image.path) for image in images]
    step_rows, outcome_rows = [], []
    for preset in [args.preset] if args.preset else PRESET_MIN_FACE:
        detector = create_detector("npd+mtcnn", args, preset=preset)
        cascade = get_cascade(detector)
        traces = [cascade.trace(frame, compute_logit(detector.threshold)) for frame in frames]
        step_totals: dict[str, float] = defaultdict(float)
        outcome_counts: Counter[str] = Counter()
        for image, steps in zip(images, traces):
            for step in steps:
                step_totals[f"{step.name} ms"] += step.milliseconds
            for step in steps[1:]:
                step_totals[f"after {step.name}"] += len(step.detections.boxes)
            outcome_counts.update(count_outcomes(image.boxes[~image.ignored], steps[1:], cascade.settings.min_face))
        step_means = {name: total / len(images) for name, total in step_totals.items()}
        outcome_fractions = {name: count / outcome_counts.total() for name, count in outcome_counts.items()}
        step_rows.append({"preset": preset, **step_means})
        outcome_rows.append({"preset": preset, **outcome_fractions})
    print(format_table(step_rows), format_table(outcome_rows), sep="\n\n")


if __name__ == "__main__":
    main()
