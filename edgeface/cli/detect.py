"""Detect faces in images, directories, videos and cameras, and print one line of JSON for each image or frame."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tqdm import tqdm

from edgeface.cli.argument_types import parse_positive_int
from edgeface.cli.console import print_error, write_output
from edgeface.cli.detector_options import DETECTOR_SPEC_HELP, add_detector_options, get_detector_options
from edgeface.ops.alignment import TEMPLATES
from edgeface.ops.masks import MASK_STYLES
from edgeface.pipelines.batch import OUTPUT_TYPES, BatchCallbacks, BatchOptions, run_batch
from edgeface.pipelines.candidates import Record
from edgeface.pipelines.processing import DEFAULT_CROP_MARGIN, ProcessingOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface detect` to `parser`."""
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="an image, a directory, a video, camera:0, an RTSP or HTTP URL, a named pipe, or - for standard input",
    )
    parser.add_argument("--detector", default=BatchOptions.detector_spec, metavar="SPEC", help=DETECTOR_SPEC_HELP)
    parser.add_argument(
        "--resume", type=Path, metavar="FILE", help="append the results to FILE, and skip the unchanged files it lists"
    )
    parser.add_argument(
        "--jobs", type=parse_positive_int, help="number of images to process in parallel (default: the available CPUs)"
    )
    output_group = parser.add_argument_group("output options")
    correction_group = parser.add_argument_group("options for reviewing and correcting --blur")
    video_group = parser.add_argument_group("video options")
    _add_output_options(output_group.add_argument)
    _add_correction_options(correction_group.add_argument)
    _add_video_options(video_group.add_argument)
    add_detector_options(parser)


def _add_output_options(add_option: Callable[..., object]) -> None:
    directory: dict[str, Any] = {"type": Path, "metavar": "DIRECTORY"}
    add_option("--draw", **directory, help="write copies with the detections drawn on them")
    add_option("--crop", **directory, help="write a crop of each face")
    add_option("--align", **directory, help="write a crop of each face, aligned for a recognition model")
    add_option("--blur", **directory, help="write copies with the faces anonymized and without metadata")
    add_option(
        "--template",
        choices=TEMPLATES,
        default=ProcessingOptions.template,
        help="landmark template of --align (default: %(default)s)",
    )
    add_option(
        "--style",
        choices=MASK_STYLES,
        default=ProcessingOptions.style,
        help="mask style of --blur (default: %(default)s)",
    )
    add_option(
        "--margin",
        type=float,
        metavar="FRACTION",
        help="fraction of the box size to add on each side of crops and masks "
        f"(default: {DEFAULT_CROP_MARGIN} for crops; for masks, it depends on --style)",
    )
    add_option("--quality", type=int, help="JPEG, WebP and video quality, from 1 to 100 (default: 95; video: 75)")
    add_option("--overwrite", action="store_true", help="replace existing outputs; an input is never replaced")


def _add_correction_options(add_option: Callable[..., object]) -> None:
    file: dict[str, Any] = {"type": Path, "metavar": "FILE"}
    add_option("--review", **file, help="write an HTML page, with unblurred faces, for finding misses and saving edits")
    add_option("--detections", **file, help="mask the faces in these saved JSON lines instead of detecting them")
    add_option("--edits", **file, help="add the masks and apply the exemptions in this JSON file")


def _add_video_options(add_option: Callable[..., object]) -> None:
    add_option(
        "--track",
        action="store_true",
        help="assign track IDs; faster, but may detect a face 6 frames late, so it cannot be combined with --blur",
    )
    add_option(
        "--memory",
        type=int,
        default=ProcessingOptions.memory,
        metavar="FRAMES",
        help="number of frames for which --track keeps an undetected ID (default: %(default)s)",
    )
    add_option("--every-frame", action="store_true", help="with --track, crop every frame instead of each track's best")
    add_option("--keep-sound", action="store_true", help="keep the audio in video copies; voices can identify people")
    add_option("--frames", type=parse_positive_int, metavar="N", help="stop each video or camera after N frames")
    add_option(
        "--timeout",
        type=float,
        default=ProcessingOptions.timeout,
        metavar="SECONDS",
        help="time to wait for data from a stream or camera (default: %(default)g)",
    )
    add_option(
        "--ca-file", type=Path, metavar="FILE", help="PEM certificates to verify TLS streams (default: system's)"
    )


def run_subcommand(args: argparse.Namespace) -> int:
    """Run `edgeface detect`, and return 1 if any input failed and 0 otherwise."""
    options = _create_options(args)
    with contextlib.closing(_BatchPrinter()) as printer:
        callbacks = BatchCallbacks(
            on_record=printer.print_record,
            on_error=printer.print_failure,
            on_warning=printer.warnings.append,
            on_progress=printer.update_progress,
        )
        failure_count = run_batch(args.inputs, options, callbacks)
    return 1 if failure_count else 0


def _create_options(args: argparse.Namespace) -> BatchOptions:
    processing = ProcessingOptions(
        margin=args.margin,
        style=args.style,
        template=args.template,
        quality=args.quality,
        track=args.track,
        memory=args.memory,
        every_frame=args.every_frame,
        keep_audio=args.keep_sound,
        timeout=args.timeout,
        ca_file=args.ca_file,
        max_frames=args.frames,
        jobs=args.jobs,
    )
    return BatchOptions(
        detector_spec=args.detector,
        detector_options=get_detector_options(args),
        output_directories={output_type: path for output_type in OUTPUT_TYPES if (path := getattr(args, output_type))},
        processing=processing,
        overwrite=args.overwrite,
        resume_path=args.resume,
        detections_path=args.detections,
        edits_path=args.edits,
        review_path=args.review,
    )


class _BatchPrinter:
    """Prints records and errors without corrupting the progress bar, and the anonymization warnings at the end."""

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._progress_bar: tqdm | None = None

    def update_progress(self, finished_count: int, total_count: int) -> None:
        if self._progress_bar is None:
            # `disable=None` hides the bar unless standard error is a terminal.
            self._progress_bar = tqdm(total=total_count, unit="file", disable=True if total_count == 1 else None)
        self._progress_bar.update(finished_count - self._progress_bar.n)

    def print_record(self, record: Record) -> None:
        with tqdm.external_write_mode() if sys.stdout.isatty() else contextlib.nullcontext():
            write_output(f"{json.dumps(record)}\n")

    def print_failure(self, source: str, cause: str) -> None:
        with tqdm.external_write_mode(sys.stderr):
            print_error(f"{source}: {cause}")

    def close(self) -> None:
        if self._progress_bar is not None:
            self._progress_bar.close()
        if self.warnings:
            print_error("review these before you publish:")
        for warning in self.warnings:
            print_error(warning)
