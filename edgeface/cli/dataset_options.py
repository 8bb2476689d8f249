"""The command-line options that select a labeled dataset."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from edgeface.cli.argument_types import parse_positive_int
from edgeface.cli.report_options import add_report_options, check_plot_path
from edgeface.datasets.fddb import FDDB_FOLDS
from edgeface.pipelines.dataset_selection import DATASET_NAMES, DatasetSelection, create_benchmark

if TYPE_CHECKING:
    from edgeface.evaluation.benchmark import Benchmark


def add_classes_option(parser: argparse.ArgumentParser) -> None:
    """Add --classes."""
    parser.add_argument(
        "--classes", nargs="+", default=[], metavar="NAME", help="label categories that are faces, or `all`"
    )


def add_dataset_options(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that `load_dataset` reads."""
    parser.add_argument("set", choices=DATASET_NAMES, help="dataset or label format; `own` detects the format")
    parser.add_argument(
        "path",
        type=Path,
        help="fddb: the directory of FDDB-folds and originalPics; wider: the directory of WIDER_val and ground_truth; "
        "otherwise a directory of images and labels, a COCO JSON file or a YOLO dataset YAML file",
    )
    parser.add_argument(
        "--folds", type=int, nargs="+", choices=FDDB_FOLDS, default=FDDB_FOLDS, metavar="N", help="fddb: folds to use"
    )
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIRECTORY",
        help="coco: base directory of the image file names (default: the directory of the JSON file)",
    )
    add_classes_option(parser)
    parser.add_argument(
        "--held-out", action="store_true", help="use only the 10%% of your images that `edgeface train` holds out"
    )
    parser.add_argument("--every", type=parse_positive_int, default=1, metavar="N", help="use only every Nth image")


def add_benchmark_options(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that `load_benchmark` reads: the dataset options, --iou and the report options."""
    add_dataset_options(parser)
    parser.add_argument(
        "--iou", type=float, default=0.5, help="minimum IoU of a true positive on your own images (default: 0.5)"
    )
    add_report_options(parser)


def load_dataset(args: argparse.Namespace, iou_threshold: float = 0.5) -> Benchmark:
    """Read the dataset that the options of `add_dataset_options` select."""
    selection = DatasetSelection(
        name=args.set,
        path=args.path,
        folds=args.folds,
        image_root=args.data,
        classes=args.classes,
        held_out_only=args.held_out,
        image_stride=args.every,
    )
    return create_benchmark(selection, iou_threshold)


def load_benchmark(args: argparse.Namespace) -> Benchmark:
    """Validate the options of `add_benchmark_options`, and read the dataset that they select."""
    check_plot_path(args)
    if not 0 < args.iou <= 1:
        raise ValueError(f"--iou must be above 0 and at most 1, got {args.iou}")
    return load_dataset(args, args.iou)
