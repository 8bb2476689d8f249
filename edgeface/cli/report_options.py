"""The command-line options that select how an evaluation command reports its results."""

from __future__ import annotations

import argparse
from pathlib import Path

from edgeface.utils.atomic_write import check_overwrite_allowed

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def add_report_options(parser: argparse.ArgumentParser) -> None:
    """Add --json, --overwrite and --plot."""
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    parser.add_argument("--overwrite", action="store_true", help="replace existing output files")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="plot the curves to a .png, .svg or .pdf file")


def check_plot_path(args: argparse.Namespace) -> None:
    """Raise an error if --plot has an unsupported suffix, or exists and --overwrite is not set."""
    if not args.plot:
        return
    if args.plot.suffix.lower() not in PLOT_SUFFIXES:
        raise ValueError(f"--plot must end in .png, .svg or .pdf, got {args.plot}")
    check_overwrite_allowed(args.plot, args.overwrite)
