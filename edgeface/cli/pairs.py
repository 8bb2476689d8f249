"""Predict how well each pair of detectors cascades, run the most promising pairs, and recommend one."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from edgeface.cli.dataset_options import add_benchmark_options, load_benchmark
from edgeface.cli.detector_options import add_detector_options, get_detector_options
from edgeface.cli.tables import format_table

if TYPE_CHECKING:
    from edgeface.pipelines.pair_selection import PairSelectionReport

MATRIX_KEYS = ("first", "second", "correlation", "diversity")
"""The keys of a pair's row that the two matrices show, and the table of pairs therefore omits."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface pairs`."""
    add_benchmark_options(parser)
    parser.add_argument(
        "--detector", nargs="+", default=[], metavar="STAGE", help="detector names, MODULE:FUNCTION or yunet=FILE.onnx"
    )
    parser.add_argument(
        "--saved", nargs="+", default=[], type=Path, metavar="JSONL", help="output files of `edgeface detect`"
    )
    parser.add_argument("--budget", type=float, metavar="MS", help="maximum latency per image, in milliseconds")
    parser.add_argument(
        "--run", type=int, default=4, dest="most", metavar="N", help="number of pairs to run (default: 4)"
    )
    add_detector_options(parser)


def run_subcommand(args: argparse.Namespace) -> int:
    """Run `edgeface pairs` and return its exit status."""
    from edgeface.evaluation.plots import plot_curves
    from edgeface.pipelines.pair_selection import PairSelectionOptions, select_pair

    options = PairSelectionOptions(
        detector_specs=args.detector,
        saved_detections=args.saved,
        detector_options=get_detector_options(args),
        latency_budget_ms=args.budget,
        max_evaluated_pairs=args.most,
    )
    report = select_pair(load_benchmark(args), options)
    print(_format_json(report) if args.json else _format_text(report))
    if args.plot:
        plot_curves(args.plot, report.curves)
    return 0


def _format_json(report: PairSelectionReport) -> str:
    document = {
        "detectors": report.detector_rows,
        "pairs": report.pair_rows,
        "recommended": report.recommended_pair,
        "basis": report.basis,
    }
    return json.dumps(document, indent=1)


def _format_text(report: PairSelectionReport) -> str:
    pair_rows = [{key: value for key, value in row.items() if key not in MATRIX_KEYS} for row in report.pair_rows]
    tables = {
        "Detectors": format_table(report.detector_rows),
        "Correlation of true positives": _format_matrix(report, "correlation"),
        "Diversity of false positives": _format_matrix(report, "diversity"),
        "Pairs": format_table(pair_rows),
    }
    sections = [f"{title}\n\n{table}" for title, table in tables.items()]
    if report.recommended_pair:
        sections.append(f"Recommended, as {report.basis}: {report.recommended_pair}")
    else:
        sections.append("No timed pair fits the budget.")
    return "\n\n".join(sections)


def _format_matrix(report: PairSelectionReport, key: str) -> str:
    names = [row["detector"] for row in report.detector_rows]
    values = {(row["first"], row["second"]): row[key] for row in report.pair_rows}
    return format_table(
        [{"first \\ second": first} | {second: values.get((first, second)) for second in names} for first in names]
    )
