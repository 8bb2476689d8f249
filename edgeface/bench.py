"""Time a detector on this machine: `python -m edgeface.bench --threads 1`."""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from edgeface.cascade import sum_stage_milliseconds
from edgeface.cli.console import run_command
from edgeface.cli.detector_options import DETECTOR_SPEC_HELP, add_detector_options, create_detector
from edgeface.cli.parser import RedactingArgumentParser
from edgeface.cli.tables import format_table
from edgeface.detector import Detector, get_cascade
from edgeface.detectors.detections import compute_logit
from edgeface.io.frames import load_rgb
from edgeface.utils.system import SAMPLE_IMAGE_PATH, get_system_info

FRAME_SIZES = ((320, 240), (640, 480), (1920, 1080))
MIN_REPETITIONS = 5


def create_sample_frame(width: int, height: int, image_path: Path = SAMPLE_IMAGE_PATH) -> np.ndarray:
    """Return a (height, width, 3) uint8 frame that the top of the image fills."""
    from PIL import Image, ImageOps

    return np.array(ImageOps.fit(Image.fromarray(load_rgb(image_path)), (width, height), centering=(0.5, 0.1)))


def time_stages(detector: Detector, frame: np.ndarray) -> dict[str, float]:
    """Return the milliseconds of the pyramid and of each stage."""
    steps = get_cascade(detector).trace(frame, compute_logit(detector.threshold))
    times = sum_stage_milliseconds(steps)
    return {f"stage {index}" if index else "pyramid": milliseconds for index, milliseconds in enumerate(times)}


def time_detector(detector: Detector, frame: np.ndarray, seconds: float) -> dict[str, Any]:
    """Return the milliseconds of `detect`, and of its stages when they run one by one, measured for `seconds`."""
    face_count = len(detector.detect(frame))
    detect_times: list[float] = []
    stage_times: dict[str, list[float]] = defaultdict(list)
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(detect_times) < MIN_REPETITIONS:
        start_time = time.perf_counter()
        detector.detect(frame)
        detect_times.append(1e3 * (time.perf_counter() - start_time))
        for name, milliseconds in time_stages(detector, frame).items():
            stage_times[name].append(milliseconds)
    return {
        "size": f"{frame.shape[1]}x{frame.shape[0]}",
        "faces": face_count,
        "median ms": statistics.median(detect_times),
        "95th percentile ms": statistics.quantiles(detect_times, n=20, method="inclusive")[-1],
        **{f"{name} ms": statistics.median(times) for name, times in stage_times.items()},
    }


def main() -> int:
    parser = RedactingArgumentParser("python -m edgeface.bench", description="Time a detector on this machine.")
    parser.add_argument("--detector", default="npd+mtcnn", metavar="SPEC", help=DETECTOR_SPEC_HELP)
    parser.add_argument("--image", type=Path, default=SAMPLE_IMAGE_PATH, help="your own image; clutter takes longer")
    parser.add_argument("--seconds", type=float, default=1.0, help="measurement time for each size (default: 1)")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    add_detector_options(parser)
    args = parser.parse_args()
    return run_command(lambda: run_benchmark(args))


def run_benchmark(args: argparse.Namespace) -> int:
    detector = create_detector(args.detector, args)
    rows = [time_detector(detector, create_sample_frame(*size, args.image), args.seconds) for size in FRAME_SIZES]
    system_info, cascade = get_system_info(), get_cascade(detector)
    setup = {
        **{key: system_info[key] for key in ("edgeface", "cpu", "simd")},
        "detector": args.detector,
        "min face": cascade.settings.min_face,
        "backend": ", ".join(cascade.get_backends()) or "none",
        "precision": cascade.settings.options.precision,
        "threads": cascade.settings.options.threads,
    }
    if args.json:
        print(json.dumps({**setup, "results": rows}, indent=1))
    else:
        print(*(f"{name:<11}{value}" for name, value in setup.items()), "", format_table(rows), sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
