"""The tracker's speedup over `detect` on a Raspberry Pi, estimated under emulation: `python -m bench.pi.tracking`."""

from __future__ import annotations

import argparse
from pathlib import Path

from bench.pi.cycles import BOARDS
from bench.pi.emulation import Job, build_package, estimate_times
from bench.tracking import load_clips
from edgeface.cli.tables import format_table
from edgeface.pipelines.inputs import InputCollection

FRAME_COUNT = 90
"""One full cycle of the tracker's search schedule."""
JOBS = {"detect": Job("detector", frame_stride=15), "tracker": Job("tracker")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+", help="as for bench/tracking.py")
    parser.add_argument("--board-directory", type=Path, required=True, help="created by setup.sh")
    parser.add_argument("--board", choices=BOARDS, default="pi4")
    args = parser.parse_args()
    board_directory = args.board_directory.resolve()
    package_directory = build_package(board_directory)
    rows = []
    for source in filter(None, InputCollection(args.inputs, [])):
        for clip in load_clips(source):
            frames = clip.frames[:FRAME_COUNT]
            times = estimate_times(board_directory, package_directory, BOARDS[args.board], JOBS, frames)
            detect_ms, tracker_ms = times["detect"].total(), times["tracker"].total()
            rows.append({"input": clip.name, "detect ms, estimated": detect_ms, "speedup": detect_ms / tracker_ms})
    print(format_table(rows))


if __name__ == "__main__":
    main()
