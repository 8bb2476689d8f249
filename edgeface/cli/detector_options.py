"""The command-line options that correspond to the keyword arguments of `Detector`."""

from __future__ import annotations

import argparse
import inspect
from pathlib import Path
from typing import Any

from edgeface.cli.argument_types import parse_float_list, parse_int_list, parse_positive_int
from edgeface.detector import Detector
from edgeface.detectors.settings import NMS_METHODS, PRECISIONS, PRESET_MIN_FACE
from edgeface.inference.backends import BACKENDS
from edgeface.pipelines.detector_spec import parse_detector_spec

DETECTOR_SPEC_HELP = "detector names joined by +; a stage may also be MODULE:FUNCTION or yunet=FILE.onnx"
DETECTOR_OPTION_NAMES = tuple(
    name
    for name, parameter in inspect.signature(Detector).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY
)
"""The keyword arguments of `Detector`. `add_detector_options` adds one option with each of these as its `dest`."""


def add_detector_options(parser: argparse.ArgumentParser) -> None:
    """Add one option per keyword argument of `Detector`. Each defaults to None, which means unspecified."""
    group = parser.add_argument_group("detector options")
    group.add_argument("--preset", choices=PRESET_MIN_FACE, help="trade-off between speed and accuracy")
    group.add_argument(
        "--min-face",
        type=float,
        metavar="PIXELS",
        help="minimum face height; a value below 1 is a fraction of the frame height",
    )
    group.add_argument("--max-face", type=float, metavar="PIXELS", help="maximum face height")
    group.add_argument("--threshold", type=float, help="confidence threshold, from 0 to 1")
    group.add_argument("--threads", type=parse_positive_int, help="number of threads per frame")
    group.add_argument("--backend", choices=BACKENDS, help="inference backend for the networks")
    group.add_argument("--precision", choices=PRECISIONS, help="numeric precision of the networks")
    group.add_argument(
        "--rotations", type=parse_int_list, metavar="0,90,...", help="frame rotations to run detection on, in degrees"
    )
    group.add_argument(
        "--models", type=Path, metavar="DIRECTORY", help="output directory of `edgeface tune` or `edgeface train`"
    )
    group.add_argument("--nms", choices=NMS_METHODS, help="non-maximum suppression method")
    shape: dict[str, Any] = {"type": _parse_named_shape, "action": "append", "metavar": "[NAME=]COORDINATES"}
    group.add_argument(
        "--zone",
        **shape,
        dest="zones",
        help="restrict detection to the rectangle LEFT,TOP,RIGHT,BOTTOM or the polygon X1,Y1,X2,Y2,X3,Y3,..., in "
        "pixels or in fractions from 0 to 1; may be repeated",
    )
    group.add_argument("--ignore", **shape, help="exclude a shape like that of --zone from detection; may be repeated")


def get_detector_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments of `Detector` that the user specified."""
    options = {name: value for name in DETECTOR_OPTION_NAMES if (value := getattr(args, name)) is not None}
    return options | {name: _collect_shapes(options[name]) for name in ("zones", "ignore") if name in options}


def create_detector(spec: str, args: argparse.Namespace, **defaults: Any) -> Detector:
    """Create the detector for `spec`. The options in `args` override the keyword arguments in `defaults`."""
    return Detector(parse_detector_spec(spec), **(defaults | get_detector_options(args)))


def _parse_named_shape(text: str) -> tuple[str, list[Any]]:
    """Parse `[NAME=]COORDINATES` into the name, which may be empty, and a rectangle or a list of vertices."""
    name, _, coordinates = text.rpartition("=")
    try:
        values = parse_float_list(coordinates)
    except argparse.ArgumentTypeError:
        values = []  # The message below quotes the whole text: a fragment of a URL could not be redacted.
    if len(values) < 4 or len(values) % 2:
        raise argparse.ArgumentTypeError(f"must be LEFT,TOP,RIGHT,BOTTOM or three or more X,Y pairs, got {text}")
    return name, values if len(values) == 4 else [[x, y] for x, y in zip(values[::2], values[1::2])]


def _collect_shapes(named_shapes: list[tuple[str, list[Any]]]) -> list[Any] | dict[str, Any]:
    """Return a list of the shapes or, if any has a name, a dict in which the others are named by their index."""
    if not any(name for name, _ in named_shapes):
        return [shape for _, shape in named_shapes]
    names = [name or str(index) for index, (name, _) in enumerate(named_shapes)]
    if len(set(names)) < len(names):
        raise ValueError(f"zone names must be unique, got {', '.join(names)}")
    return {name: shape for name, (_, shape) in zip(names, named_shapes)}
