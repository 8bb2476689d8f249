"""Evaluate detectors on FDDB, WIDER FACE or your own labeled images."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from edgeface.cli.dataset_options import add_benchmark_options, load_benchmark
from edgeface.cli.detector_options import DETECTOR_SPEC_HELP, add_detector_options, get_detector_options
from edgeface.cli.tables import format_table
from edgeface.utils.atomic_write import check_overwrite_allowed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface eval`."""
    add_benchmark_options(parser)
    parser.add_argument("--detector", nargs="+", default=["npd+mtcnn"], metavar="SPEC", help=DETECTOR_SPEC_HELP)
    parser.add_argument(
        "--recall", action="store_true", help="also report the first stage's recall by height, pose and occlusion"
    )
    parser.add_argument(
        "--ellipses", type=Path, metavar="FILE", help="fddb: write the detections as ellipses and evaluate those too"
    )
    add_detector_options(parser)


def run_subcommand(args: argparse.Namespace) -> int:
    """Run `edgeface eval` and return its exit status."""
    from edgeface.evaluation.plots import plot_curves
    from edgeface.pipelines.detector_evaluation import create_evaluation_detector, evaluate_detectors

    if args.ellipses:
        check_overwrite_allowed(args.ellipses, args.overwrite)
        if args.plot and args.plot.resolve() == args.ellipses.resolve():
            raise ValueError(f"--ellipses and --plot must be different files, but both are {args.plot}")
    detectors = {spec: create_evaluation_detector(spec, get_detector_options(args)) for spec in args.detector}
    report = evaluate_detectors(
        load_benchmark(args), detectors, include_proposal_recall=args.recall, ellipses_path=args.ellipses
    )
    if args.json:
        print(json.dumps({"results": report.rows, "first stage": report.proposal_recall}, indent=1))
    else:
        print(format_table(report.rows))
        for spec, first_stage in report.proposal_recall.items():
            print(f"\nFirst stage of {spec}: {first_stage['proposals per image']:.1f} proposals per image\n")
            print(format_table(first_stage["recall"]))
    if args.plot:
        plot_curves(args.plot, report.curves)
    return 0
