"""Fine-tune npd+mtcnn on your own images. The models are written only if they are better on held-out images."""

from __future__ import annotations

import argparse
from pathlib import Path

from edgeface.cli import console
from edgeface.cli.argument_types import parse_positive_int
from edgeface.cli.dataset_options import add_classes_option
from edgeface.cli.tables import format_table
from edgeface.detectors.settings import PRESET_MIN_FACE
from edgeface.utils.parallel import get_available_cpu_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", type=Path, help="a directory of images, with COCO, VOC or YOLO labels if it has any")
    parser.add_argument("--out", type=Path, required=True, metavar="DIRECTORY", help="output directory for the models")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--labels", type=Path, metavar="JSON", help="a COCO label file outside the image directory")
    source.add_argument("--teacher", type=Path, metavar="ONNX", help="a YuNet model that generates pseudo-labels")
    source.add_argument("--empty", action="store_true", help="the images contain no faces")
    add_classes_option(parser)
    parser.add_argument("--preset", choices=PRESET_MIN_FACE, default="balanced", help="the preset to tune for")
    parser.add_argument("--min-face", type=float, metavar="PIXELS", help="the minimum face height to tune for")
    parser.add_argument("--overwrite", action="store_true", help="replace models in the output directory")
    parser.add_argument("--effort", type=float, default=1.0, help="multiplies the number of steps (default: 1)")
    parser.add_argument("--seed", type=int, default=0, help="random seed (default: 0)")
    parser.add_argument(
        "--threads", type=parse_positive_int, default=get_available_cpu_count(), help="default: all available CPUs"
    )


def run_subcommand(args: argparse.Namespace) -> int:
    # Imported here because it needs the `train` extra.
    from edgeface.pipelines.tuning import TuningOptions, tune_detector

    result = tune_detector(
        TuningOptions(
            image_directory=args.images,
            output_directory=args.out,
            labels_path=args.labels,
            teacher_path=args.teacher,
            negatives_only=args.empty,
            classes=args.classes,
            preset=args.preset,
            min_face_size=args.min_face,
            overwrite=args.overwrite,
            effort=args.effort,
            seed=args.seed,
            thread_count=args.threads,
        )
    )
    label_note = ", against the teacher's pseudo-labels" if args.teacher else ""
    console.write_output(f"On {result.held_out_image_count} held-out images{label_note}:\n\n")
    rows = [{"models": "shipped", **result.shipped_metrics}, {"models": "tuned", **result.tuned_metrics}]
    console.write_output(format_table(rows) + "\n")
    if not result.accepted:
        console.print_error(
            "the tuned models are not better and were not written: keep the shipped ones, or add images"
        )
        return 1
    console.write_output(f"\nLoad the models with edgeface.Detector(models={str(args.out)!r})\n")
    return 0
