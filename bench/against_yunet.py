"""Compare the presets with YuNet's speed-accuracy curve, in one run on one thread. OpenCV resizes YuNet's input."""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

from edgeface import Faces
from edgeface.cli.dataset_options import add_benchmark_options, load_benchmark
from edgeface.cli.detector_options import add_detector_options, create_detector
from edgeface.cli.tables import format_table
from edgeface.detectors.settings import PRESET_MIN_FACE
from edgeface.evaluation.benchmark import Benchmark, Predictions
from edgeface.yunet import YuNet

YUNET_INPUT_SCALES = (1, 0.85, 0.7, 0.5, 0.35, 0.25, 0.18)
IMAGES_PER_BLOCK = 40
"""The detectors alternate by blocks of images, so that caches stay warm and clock drift affects all of them equally."""
ACCURACY_LABELS = {"fddb": "FDDB TPR at 0.1 false positives per image", "wider": "WIDER FACE easy AP"}
LATENCY_TICKS_MS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50)

type DetectBgr = Callable[[np.ndarray], Faces]


class OperatingPoint(NamedTuple):
    """A detector's mean time for one image, and its primary metric."""

    milliseconds: float
    accuracy: float


def create_scaled_yunet(yunet: YuNet, scale: float) -> DetectBgr:
    """Return a function that runs `yunet` on a BGR frame resized by `scale`."""

    def detect_faces(bgr: np.ndarray) -> Faces:
        resized = bgr if scale == 1 else cv2.resize(bgr, None, fx=scale, fy=scale)
        boxes, scores = yunet(resized[..., ::-1])
        return Faces(boxes / scale, scores)

    return detect_faces


def read_bgr(path: Path) -> np.ndarray:
    bgr = cv2.imread(path)
    if bgr is None:
        raise ValueError(f"cannot decode {path}")
    return bgr


def time_detectors(benchmark: Benchmark, detectors: dict[str, DetectBgr]) -> dict[str, OperatingPoint]:
    """Run each detector on every image of `benchmark`, and return its operating point by name."""
    faces: dict[str, list[Faces]] = {name: [] for name in detectors}
    seconds = dict.fromkeys(detectors, 0.0)
    image_shapes: list[tuple[int, int]] = []
    for start in trange(0, len(benchmark.images), IMAGES_PER_BLOCK, disable=None):
        frames = [read_bgr(image.path) for image in benchmark.images[start : start + IMAGES_PER_BLOCK]]
        image_shapes += [frame.shape[:2] for frame in frames]
        for name, detect_faces in detectors.items():
            detect_faces(frames[0])
            start_time = time.perf_counter()
            faces[name] += map(detect_faces, frames)
            seconds[name] += time.perf_counter() - start_time
    points = {}
    for name in detectors:
        metrics = benchmark.evaluate_predictions(Predictions(faces[name], image_shapes, None)).metrics
        points[name] = OperatingPoint(1e3 * seconds[name] / len(image_shapes), next(iter(metrics.values())))
    return points


def compute_pareto_front(points: list[OperatingPoint]) -> np.ndarray:
    """Return (N, 2) rows of milliseconds and accuracy, fastest first, without points that a faster one exceeds."""
    sorted_points = np.array(sorted(points))
    accuracies = sorted_points[:, 1]
    return sorted_points[accuracies >= np.maximum.accumulate(accuracies)]


def compute_speedup(point: OperatingPoint, baseline_front: np.ndarray) -> float:
    """Return the baseline's time at the accuracy of `point`, over the time of `point`.

    Above the front's accuracy range its slowest point applies. Below the range the result is NaN.
    """
    milliseconds, accuracies = baseline_front.T
    log_milliseconds = np.interp(point.accuracy, accuracies, np.log(milliseconds), left=np.nan)
    return float(np.exp(log_milliseconds) / point.milliseconds)


def save_plot(path: Path, baseline_front: np.ndarray, presets: dict[str, OperatingPoint], accuracy_label: str) -> None:
    milliseconds, accuracies = baseline_front.T
    figure = Figure((6.4, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(milliseconds, accuracies, "o-", color="gray", label="YuNet, best model and scale")
    axes.plot(milliseconds / 3, accuracies, ":", color="gray", label="three times as fast")
    axes.plot(*zip(*presets.values()), "o-", label="edgeface")
    for name, point in presets.items():
        axes.annotate(name, point, (-6, 6), textcoords="offset points", horizontalalignment="right")
    axes.set(xscale="log", xlabel="ms per image, one thread", ylabel=accuracy_label)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xticks([tick for tick in LATENCY_TICKS_MS if milliseconds[0] / 3 <= tick <= milliseconds[-1]])
    axes.tick_params(which="minor", labelbottom=False)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_benchmark_options(parser)
    parser.add_argument("--yunet", type=Path, nargs="+", required=True, metavar="ONNX", help="YuNet model files")
    add_detector_options(parser)
    args = parser.parse_args()
    cv2.setNumThreads(1)
    baselines = {
        f"{path.stem} x{scale}": create_scaled_yunet(YuNet(path), scale)
        for path in args.yunet
        for scale in YUNET_INPUT_SCALES
    }
    presets: dict[str, DetectBgr] = {
        name: create_detector("npd+mtcnn", args, preset=name, threshold=0.05).detect for name in PRESET_MIN_FACE
    }
    points = time_detectors(load_benchmark(args), baselines | presets)
    baseline_front = compute_pareto_front([points[name] for name in baselines])
    rows = []
    for name, point in points.items():
        row: dict[str, Any] = {"detector": name, "ms": point.milliseconds, "accuracy": point.accuracy}
        if name in presets:
            row["speed-up"] = compute_speedup(point, baseline_front)
        rows.append(row)
    print(json.dumps(rows, indent=1) if args.json else format_table(rows))
    if args.plot:
        preset_points = {name: points[name] for name in presets}
        save_plot(args.plot, baseline_front, preset_points, ACCURACY_LABELS.get(args.set, "AP"))


if __name__ == "__main__":
    main()
