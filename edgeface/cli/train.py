"""Train models on labeled images and negative images. Run the same command again to resume."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from edgeface.cli import console
from edgeface.cli.argument_types import parse_positive_int
from edgeface.cli.dataset_options import add_classes_option
from edgeface.utils.parallel import get_available_cpu_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    paths: dict[str, Any] = {"type": Path, "nargs": "+", "default": [], "metavar": "PATH"}
    directories: dict[str, Any] = paths | {"metavar": "DIRECTORY"}
    directory: dict[str, Any] = {"type": Path, "metavar": "DIRECTORY"}
    parser.add_argument("detectors", nargs="?", default="npd+mtcnn", help="names joined by + (default: npd+mtcnn)")
    parser.add_argument(
        "--data", **directory, default=Path(), help="base of the image and label options, and of file names in labels"
    )
    parser.add_argument("--labels", **paths, help="COCO JSON files or labeled directories with a box for every face")
    add_classes_option(parser)
    parser.add_argument("--negatives", **directories, help="images without faces")
    parser.add_argument("--landmarks", **paths, help="labels of which only the landmarks are used")
    parser.add_argument("--unlabelled", **directories, help="images for the teacher to label")
    parser.add_argument("--portraits", **directories, help="images that each contain a face, for the teacher to label")
    parser.add_argument("--teacher", type=Path, metavar="ONNX", help="a YuNet model that generates pseudo-labels")
    parser.add_argument(
        "--backbone", type=Path, metavar="FILE", help="ResNet-18 safetensors file for hr (default: downloaded)"
    )
    parser.add_argument("--out", **directory, required=True, help="output directory for the models")
    parser.add_argument("--work", **directory, help="work directory for crops and checkpoints (default: OUT/work)")
    parser.add_argument("--overwrite", action="store_true", help="replace models in OUT that another run wrote")
    parser.add_argument(
        "--effort", type=float, default=1.0, help="multiplies the numbers of trees, samples and steps (default: 1)"
    )
    parser.add_argument("--seed", type=int, default=0, help="random seed (default: 0)")
    parser.add_argument(
        "--threads", type=parse_positive_int, default=get_available_cpu_count(), help="default: all available CPUs"
    )


def run_subcommand(args: argparse.Namespace) -> int:
    # Imported here because they need the `train` extra.
    from edgeface.training.data.sources import DataSources
    from edgeface.training.pipeline import TrainingOptions, train_detectors

    data_directory = args.data.resolve()

    def resolve_paths(paths: list[Path]) -> list[Path]:
        return [data_directory / path for path in paths]

    sources = DataSources(
        data_directory=data_directory,
        labels=resolve_paths(args.labels),
        negatives=resolve_paths(args.negatives),
        landmarks=resolve_paths(args.landmarks),
        unlabeled=resolve_paths(args.unlabelled),
        portraits=resolve_paths(args.portraits),
        teacher=args.teacher,
        classes=args.classes,
    )
    training_options = TrainingOptions(
        output_directory=args.out,
        work_directory=args.work or args.out / "work",
        seed=args.seed,
        effort=args.effort,
        thread_count=args.threads,
        overwrite=args.overwrite,
        backbone_path=args.backbone,
    )
    train_detectors(args.detectors.split("+"), sources, training_options)
    console.write_output(f"Load the models with edgeface.Detector({args.detectors!r}, models={str(args.out)!r})\n")
    return 0
