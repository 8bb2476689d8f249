"""Train classifiers on the training split that `edgeface patches` wrote, and evaluate them on the test split."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from edgeface.cli.report_options import add_report_options, check_plot_path
from edgeface.cli.tables import format_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface classify`."""
    parser.add_argument("folder", type=Path, metavar="directory", help="output directory of `edgeface patches`")
    parser.add_argument(
        "--classifier",
        nargs="+",
        default=[],
        metavar="NAME",
        help="baseline names or MODULE:CLASS (default: all baselines)",
    )
    parser.add_argument(
        "--features",
        nargs="+",
        default=[],
        metavar="MODULE:FUNCTION",
        help="your own feature extractors, each evaluated with boosted trees",
    )
    parser.add_argument(
        "--effort", type=float, default=1.0, help="scales the number of trees, samples and steps (default: 1)"
    )
    add_report_options(parser)


def run_subcommand(args: argparse.Namespace) -> int:
    """Run `edgeface classify` and return its exit status."""
    from edgeface.evaluation.plots import plot_curves
    from edgeface.pipelines.classifier_evaluation import ClassifierOptions, evaluate_classifiers

    options = ClassifierOptions(classifier_names=args.classifier, feature_extractors=args.features, effort=args.effort)
    check_plot_path(args)
    report = evaluate_classifiers(args.folder, options)
    print(json.dumps(report.rows, indent=1) if args.json else format_table(report.rows))
    if args.plot:
        plot_curves(args.plot, report.curves)
    return 0
