"""Print a JSON line when a person arrives in or leaves a video, a stream or a camera."""

from __future__ import annotations

import argparse
import itertools
import json
from pathlib import Path

from edgeface.cli.argument_types import parse_positive_int
from edgeface.cli.console import write_output
from edgeface.cli.detector_options import DETECTOR_SPEC_HELP, add_detector_options, create_detector
from edgeface.io.video_source import VideoSource
from edgeface.pipelines.batch import BatchOptions
from edgeface.pipelines.events import EventEmitter
from edgeface.pipelines.processing import ProcessingOptions
from edgeface.tracker import Tracker
from edgeface.tracker.face_tracker import DEFAULT_MEMORY_SECONDS, DEFAULT_MIN_DURATION, TICKS_PER_SECOND


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface events` to `parser`."""
    parser.add_argument("source", help="a video, camera:0, an RTSP or HTTP URL, a named pipe, or - for standard input")
    parser.add_argument("--detector", default=BatchOptions.detector_spec, metavar="SPEC", help=DETECTOR_SPEC_HELP)
    parser.add_argument(
        "--memory",
        type=int,
        default=DEFAULT_MEMORY_SECONDS * TICKS_PER_SECOND,
        metavar="FRAMES",
        help="time after which an undetected person leaves, in frames of 1/30 s (default: %(default)s)",
    )
    parser.add_argument(
        "--min-duration",
        type=float,
        default=DEFAULT_MIN_DURATION,
        metavar="SECONDS",
        help="time for which a face must be seen with high confidence before it arrives (default: %(default)g)",
    )
    parser.add_argument("--frames", type=parse_positive_int, metavar="N", help="stop after N frames")
    parser.add_argument(
        "--timeout",
        type=float,
        default=ProcessingOptions.timeout,
        metavar="SECONDS",
        help="time to wait for data from a stream or camera (default: %(default)g)",
    )
    parser.add_argument(
        "--ca-file", type=Path, metavar="FILE", help="PEM certificates to verify TLS streams (default: system's)"
    )
    add_detector_options(parser)


def run_subcommand(args: argparse.Namespace) -> int:
    """Run `edgeface events`, and return its exit status."""
    tracker = Tracker(create_detector(args.detector, args), memory=args.memory, min_duration=args.min_duration)
    emitter = EventEmitter(tracker, lambda record: write_output(json.dumps(record) + "\n"))
    with VideoSource(
        args.source, timeout=args.timeout, ca_file=args.ca_file, on_outage=lambda _cause: emitter.end_visits()
    ) as source:
        emitter.track_frames(itertools.islice(source, args.frames))
    return 0
