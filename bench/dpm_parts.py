"""An ablation of DPM's parts: train three models with the same settings, and evaluate each one.

The training crops come from the work directory of an `edgeface train dpm` run.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from edgeface import Detector
from edgeface.cli.dataset_options import add_benchmark_options, load_benchmark
from edgeface.cli.tables import format_table
from edgeface.evaluation.benchmark import EVALUATION_THRESHOLD
from edgeface.training.context import create_temporary_context
from edgeface.training.data.crop_dataset import CropDataset
from edgeface.training.networks.part_model import Components, Part
from edgeface.training.recipes.dpm import FRONTAL_PARTS, PROFILE_PARTS, train_part_model

GRID_PARTS = tuple(Part((x, y)) for y in (-2, 0, 2) for x in (-1.5, 0, 1.5) if x or y)
"""Eight parts, on a 3x3 grid without its center."""
MODEL_COMPONENTS: dict[str, Components] = {
    "root filter alone": ((),),
    "one component of eight parts": (GRID_PARTS,),
    "five and four parts": (FRONTAL_PARTS, PROFILE_PARTS),
}
NEGATIVE_DATASET_NAMES = ("proposals", "anywhere", "dpm proposed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_benchmark_options(parser)
    parser.add_argument("--work", type=Path, required=True, metavar="DIRECTORY", help="the run's work directory")
    parser.add_argument("--effort", type=float, default=1.0, help="multiplies the number of optimizer steps")
    args = parser.parse_args()
    benchmark, rows = load_benchmark(args), []
    negatives = [CropDataset(args.work / name) for name in NEGATIVE_DATASET_NAMES]
    for name, components in MODEL_COMPONENTS.items():
        with create_temporary_context(args.effort) as context:
            context.positives = CropDataset(args.work / "faces")
            train_part_model(context, components, negatives)
            detector = Detector("dpm", models=context.output_directory, threshold=EVALUATION_THRESHOLD)
            predictions = benchmark.run_detector(detector.detect, name)
        metrics = benchmark.evaluate_predictions(predictions).metrics
        rows.append({"model": name, **metrics, "ms": predictions.mean_latency_ms})
    print(format_table(rows))


if __name__ == "__main__":
    main()
