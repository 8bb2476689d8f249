"""Builds edgeface for an emulated Raspberry Pi, and estimates the time of detectors there."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bench.pi import cycles

CHECKOUT_DIRECTORY = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Job:
    """What guest.py runs on the frames."""

    kind: Literal["yunet", "detector", "tracker"]
    options: dict[str, Any] = field(default_factory=dict)
    frame_stride: int = 1


def build_package(board_directory: Path, source_directory: Path = CHECKOUT_DIRECTORY) -> Path:
    """Cross-compile the checkout in `source_directory`, and return the directory that it is installed in."""
    build_directory = board_directory / "builds" / source_directory.name
    package_directory = board_directory / "packages" / source_directory.name
    shutil.rmtree(package_directory, ignore_errors=True)
    with tempfile.TemporaryDirectory() as wheel_directory:
        cycles.run_command(
            Path(__file__).with_name("build_wheel.sh"),
            *("arm64", board_directory / "root", source_directory, wheel_directory),
            *("-C", "install.strip=false", "-C", f"build-dir={build_directory}"),
        )
        shutil.unpack_archive(next(Path(wheel_directory).iterdir()), package_directory, "zip")
    return package_directory


def estimate_times(
    board_directory: Path, package_directory: Path, board: cycles.Board, jobs: dict[str, Job], frames: list[np.ndarray]
) -> dict[str, Counter[str]]:
    """Return each job's milliseconds per frame, by function. `package_directory` is the result of `build_package`."""
    sysroot = board_directory / "root"
    environment = {
        "PATH": os.environ["PATH"],
        "PYTHONHOME": f"{sysroot}/usr",
        "PYTHONPATH": f"{package_directory}:{board_directory}/site",
        "PYTHONPYCACHEPREFIX": f"{board_directory}/bytecode",
        "PYTHONHASHSEED": "0",
        "OPENBLAS_NUM_THREADS": "1",
    }
    times = {}
    with tempfile.TemporaryDirectory() as job_directory:
        np.savez(Path(job_directory, "frames.npz"), *frames)
        Path(job_directory, "jobs.json").write_text(json.dumps({name: asdict(job) for name, job in jobs.items()}))
        command = sysroot / "usr/bin/python3.13", Path(__file__).with_name("guest.py")
        cycles.run_emulated(board, sysroot, *command, cwd=job_directory, env=environment)
        memory_maps = Path(job_directory, "maps").read_text()
        for name, job in jobs.items():
            block_times = cycles.estimate_block_times(board, Path(job_directory, f"{name}.counts"))
            totals = cycles.sum_by_function(block_times, memory_maps)
            frame_count = len(frames[:: job.frame_stride])
            times[name] = Counter({function: total / frame_count for function, total in totals.items()})
    return times
