"""Measure recall by perceived skin tone, on the WIDER FACE validation faces that Yang et al. annotated."""

from __future__ import annotations

import argparse
import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from edgeface.cli.detector_options import add_detector_options, create_detector
from edgeface.cli.tables import format_table
from edgeface.evaluation.wider import WiderFaceBenchmark
from edgeface.ops.boxes import compute_box_iou

MIN_FACE_HEIGHT = 48
MATCH_IOU_THRESHOLD = 0.4


def read_skin_tones(path: Path) -> dict[str, list[tuple[int, str]]]:
    """Return the box index and the perceived skin tone of each annotated face, by image file name."""
    annotations = defaultdict(list)
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            annotations[Path(row["file"]).name].append((int(row["face"]), row["perceived_skin"]))
    return annotations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wider", type=Path, help="the directory of WIDER_val, ground_truth and skin_tone.csv")
    add_detector_options(parser)
    args = parser.parse_args()
    detector, skin_tones = create_detector("npd+mtcnn", args), read_skin_tones(args.wider / "skin_tone.csv")
    matches_by_tone = defaultdict(list)
    for image in WiderFaceBenchmark(args.wider).images:
        is_large = image.boxes[:, 3] - image.boxes[:, 1] >= MIN_FACE_HEIGHT
        if annotations := [(index, tone) for index, tone in skin_tones.get(image.path.name, []) if is_large[index]]:
            best_ious = compute_box_iou(image.boxes, detector.detect(image.path).xyxy).max(1, initial=0)
            for index, tone in annotations:
                matches_by_tone[tone].append(best_ious[index] > MATCH_IOU_THRESHOLD)
    rows = [
        {"tone": tone, "faces": len(matches), "recall": np.mean(matches)}
        for tone, matches in sorted(matches_by_tone.items())
    ]
    print(format_table(rows))


if __name__ == "__main__":
    main()
