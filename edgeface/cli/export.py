"""Convert the results of `detect` to COCO, YOLO, CSV or XMP sidecars."""

from __future__ import annotations

import argparse
from pathlib import Path

from edgeface.cli.console import print_error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Define the arguments of `edgeface export`."""
    add_option = parser.add_argument
    add_option(
        "detections", type=Path, nargs="?", default="-", help="JSON lines from `detect` (default: -, standard input)"
    )
    add_option("--coco", type=Path, metavar="FILE", help="write a COCO dataset with boxes, landmarks and scores")
    add_option("--yolo", type=Path, metavar="DIRECTORY", help="write a YOLO label file for each image")
    add_option("--csv", type=Path, metavar="FILE", help="write a table with a row for each face")
    add_option("--xmp", action="store_true", help="add MWG face regions to each image's sidecar, NAME.jpg.xmp")
    add_option(
        "--region-name", metavar="NAME", help="name of new XMP regions, which Immich requires (default: Unknown)"
    )
    add_option(
        "--images",
        type=Path,
        metavar="DIRECTORY",
        help="base directory of the names in COCO and YOLO (default: the deepest one that contains all images)",
    )
    add_option("--overwrite", action="store_true", help="replace existing COCO, YOLO and CSV files")


def run_subcommand(args: argparse.Namespace) -> int:
    """Run `edgeface export`, and return 1 if any source could not be exported and 0 otherwise."""
    from edgeface.pipelines.export.run import DEFAULT_REGION_NAME, ExportOptions, run_export

    options = ExportOptions(
        coco_path=args.coco,
        yolo_directory=args.yolo,
        csv_path=args.csv,
        write_xmp=args.xmp,
        region_name=DEFAULT_REGION_NAME if args.region_name is None else args.region_name,
        image_directory=args.images,
        overwrite=args.overwrite,
    )
    exit_status = 0
    for source, cause in run_export(None if args.detections == Path("-") else args.detections, options):
        print_error(f"{source}: {cause}")
        exit_status = 1
    return exit_status
