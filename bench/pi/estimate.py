"""The presets' speedup over YuNet on a Raspberry Pi, estimated under emulation: `python -m bench.pi.estimate`.

Run setup.sh first. Accuracy is measured on the host, so install this checkout too. YuNet runs on ncnn, its fastest
runtime on a Pi. The estimate does not depend on the load of the host.
"""

from __future__ import annotations

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import TypedDict

from bench.against_yunet import (
    DetectBgr,
    OperatingPoint,
    compute_pareto_front,
    compute_speedup,
    create_scaled_yunet,
    read_bgr,
    time_detectors,
)
from bench.pi.cycles import BOARDS
from bench.pi.emulation import Job, build_package, estimate_times
from edgeface import Detector
from edgeface.cli.dataset_options import add_dataset_options, load_dataset
from edgeface.cli.tables import format_table
from edgeface.detectors.settings import PRESET_MIN_FACE
from edgeface.yunet import YuNet

YUNET_CONFIGURATIONS = (("n", 0.25), ("n", 0.35), ("n", 0.5), ("s", 0.7), ("n", 0.85))
"""The model variants and input scales on YuNet's Pareto front."""
MAX_FRAME_COUNT = 24
PROFILE_ROW_COUNT = 12


class Measurement(TypedDict):
    accuracy: float
    times: dict[str, Counter[str]]
    """Milliseconds per frame, by board and function."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_dataset_options(parser)
    parser.add_argument(
        "--board-directory", type=Path, required=True, help="created by setup.sh; YuNet's results are cached there"
    )
    parser.add_argument(
        "--yunet", type=Path, required=True, help="the directory of yunet_{n,s}.{onnx,ncnn.param,ncnn.bin}"
    )
    parser.add_argument("--models", type=Path, help="a model directory to use instead of the checkout's")
    parser.add_argument("--boards", nargs="+", choices=BOARDS, default=list(BOARDS))
    parser.add_argument("--presets", nargs="+", choices=PRESET_MIN_FACE, default=list(PRESET_MIN_FACE))
    parser.add_argument("--profile", action="store_true", help="list the functions that take each preset the most time")
    return parser.parse_args()


def create_host_detector(job: Job) -> DetectBgr:
    if job.kind == "yunet":
        return create_scaled_yunet(YuNet(job.options["model_path"]), job.options["scale"])
    return Detector(**job.options).detect


def print_profiles(presets: dict[str, Measurement]) -> None:
    for name, measurement in presets.items():
        for board, times in measurement["times"].items():
            rows = [{f"{name} on {board}": function, "ms": ms} for function, ms in times.most_common(PROFILE_ROW_COUNT)]
            print(format_table(rows), end="\n\n")


def print_summary(baselines: dict[str, Measurement], presets: dict[str, Measurement], boards: list[str]) -> None:
    measurements = baselines | presets
    rows = {name: {"detector": name, "accuracy": result["accuracy"]} for name, result in measurements.items()}
    for board in boards:
        points = {
            name: OperatingPoint(sum(result["times"][board].values()), result["accuracy"])
            for name, result in measurements.items()
        }
        pareto_front = compute_pareto_front([points[name] for name in baselines])
        for name, row in rows.items():
            row[f"{board} ms, estimated"] = points[name].milliseconds
            row[f"{board} speedup"] = compute_speedup(points[name], pareto_front) if name in presets else None
    print(format_table(list(rows.values())))


def main() -> None:
    args = parse_arguments()
    benchmark, board_directory = load_dataset(args), args.board_directory.resolve()
    frames = [read_bgr(image.path) for image in benchmark.images[:: len(benchmark.images) // MAX_FRAME_COUNT + 1]]
    package_directory = build_package(board_directory)

    def measure_jobs(jobs: dict[str, Job]) -> dict[str, Measurement]:
        host_results = time_detectors(benchmark, {name: create_host_detector(job) for name, job in jobs.items()})
        times = {
            board: estimate_times(board_directory, package_directory, BOARDS[board], jobs, frames)
            for board in args.boards
        }
        return {
            name: Measurement(accuracy=point.accuracy, times={board: times[board][name] for board in times})
            for name, point in host_results.items()
        }

    cache_path = board_directory / f"yunet {args.set} {len(benchmark.images)} {' '.join(args.boards)}.json"
    if not cache_path.exists():
        yunet_jobs = {
            f"yunet_{variant} x{scale}": Job(
                "yunet", {"model_path": str(args.yunet.resolve() / f"yunet_{variant}.onnx"), "scale": scale}
            )
            for variant, scale in YUNET_CONFIGURATIONS
        }
        cache_path.write_text(json.dumps(measure_jobs(yunet_jobs)))
    options = {"threshold": 0.05, "models": args.models and str(args.models.resolve())}
    presets = measure_jobs({name: Job("detector", {"preset": name, **options}) for name in args.presets})
    if args.profile:
        print_profiles(presets)
    print_summary(json.loads(cache_path.read_text()), presets, args.boards)


if __name__ == "__main__":
    main()
