"""Build the face classification benchmark: 24x24 patches of a detector's proposals on a labeled dataset."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from edgeface.cli.argument_types import parse_positive_int
from edgeface.cli.dataset_options import add_dataset_options, load_dataset
from edgeface.cli.detector_options import DETECTOR_SPEC_HELP, add_detector_options, create_detector
from edgeface.utils.parallel import get_available_cpu_count

DEFAULT_PROPOSAL_THRESHOLD = 0.003


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface patches`."""
    add_dataset_options(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIRECTORY", help="output directory")
    parser.add_argument(
        "--detector", default="hr", metavar="SPEC", help=f"proposal generator (default: hr): {DETECTOR_SPEC_HELP}"
    )
    parser.add_argument(
        "--most", type=parse_positive_int, default=300, metavar="N", help="maximum proposals per image (default: 300)"
    )
    parser.add_argument(
        "--jobs",
        type=parse_positive_int,
        default=get_available_cpu_count(),
        metavar="N",
        help="number of images to process in parallel (default: the number of available CPUs)",
    )
    add_detector_options(parser)


def run_subcommand(args: argparse.Namespace) -> int:
    """Run `edgeface patches` and return its exit status."""
    from edgeface.classification.patches import build_patch_dataset

    detector = create_detector(args.detector, args, threshold=DEFAULT_PROPOSAL_THRESHOLD)
    images = load_dataset(args).images
    manifest = build_patch_dataset(args.out, images, detector.detect, max_proposals=args.most, job_count=args.jobs)
    print(json.dumps(manifest, indent=1))
    return 0
