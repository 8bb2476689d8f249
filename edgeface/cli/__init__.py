"""The `edgeface` command, which dispatches to one module for each subcommand."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from typing import NamedTuple

from edgeface import __version__
from edgeface.cli import classify, detect, evaluate, events, export, info, pairs, patches, train, tune
from edgeface.cli.console import run_command
from edgeface.cli.parser import RedactingArgumentParser


class Subcommand(NamedTuple):
    """The help text of a subcommand, the function that defines its arguments, and the function that runs it."""

    description: str | None
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run_subcommand: Callable[[argparse.Namespace], int]


SUBCOMMANDS = {
    "detect": Subcommand(detect.__doc__, detect.add_arguments, detect.run_subcommand),
    "events": Subcommand(events.__doc__, events.add_arguments, events.run_subcommand),
    "export": Subcommand(export.__doc__, export.add_arguments, export.run_subcommand),
    "info": Subcommand(info.__doc__, info.add_arguments, info.run_subcommand),
    "eval": Subcommand(evaluate.__doc__, evaluate.add_arguments, evaluate.run_subcommand),
    "pairs": Subcommand(pairs.__doc__, pairs.add_arguments, pairs.run_subcommand),
    "train": Subcommand(train.__doc__, train.add_arguments, train.run_subcommand),
    "tune": Subcommand(tune.__doc__, tune.add_arguments, tune.run_subcommand),
    "patches": Subcommand(patches.__doc__, patches.add_arguments, patches.run_subcommand),
    "classify": Subcommand(classify.__doc__, classify.add_arguments, classify.run_subcommand),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv` (default: `sys.argv[1:]`), and return its exit status."""
    parser = RedactingArgumentParser("edgeface", description="Fast face detection on small CPUs.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="command")
    for name, subcommand in SUBCOMMANDS.items():
        subparser = subparsers.add_parser(name, help=subcommand.description, description=subcommand.description)
        subcommand.add_arguments(subparser)
        subparser.set_defaults(run_subcommand=subcommand.run_subcommand)
    args = parser.parse_args(argv)
    return run_command(lambda: args.run_subcommand(args))
