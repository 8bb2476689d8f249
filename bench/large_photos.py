"""Measure detection in a large JPEG: its time against decoding alone and OpenCV with YuNet, and its peak memory."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from edgeface import Detector
from edgeface.cli.tables import format_table
from edgeface.yunet import YuNet

MIN_FACE = 160
UPSCALE_SCRIPT = """
import sys
from PIL import Image
Image.open(sys.argv[1]).resize((11600, 8700)).save(sys.argv[2], quality=92)
"""


def read_bgr(path: Path, flags: int = cv2.IMREAD_COLOR) -> np.ndarray:
    bgr = cv2.imread(path, flags)
    if bgr is None:
        raise ValueError(f"cannot decode {path}")
    return bgr


def decode_at_quarter_size(path: Path) -> None:
    with Image.open(path) as image:
        image.draft("RGB", (image.width // 4, image.height // 4))
        image.load()


def time_operations(path: Path, yunet: YuNet) -> list[dict[str, object]]:
    """Return a table row with the minimum time of each operation on the JPEG at `path`."""
    default_detector, large_face_detector, frame = Detector(), Detector(min_face=MIN_FACE), read_bgr(path)
    faces = large_face_detector.detect(frame)[:2]
    operations: dict[str, Callable[[], object]] = {
        "detect(path)": lambda: default_detector.detect(path),
        f"detect(path), min_face={MIN_FACE}": lambda: large_face_detector.detect(path),
        "Pillow alone, at 1/4": lambda: decode_at_quarter_size(path),
        "OpenCV at 1/4, and YuNet": lambda: yunet(read_bgr(path, cv2.IMREAD_REDUCED_COLOR_4)[..., ::-1]),
        "OpenCV at 1/8, and YuNet": lambda: yunet(read_bgr(path, cv2.IMREAD_REDUCED_COLOR_8)[..., ::-1]),
        f"detect(array), min_face={MIN_FACE}": lambda: large_face_detector.detect(frame),
        f"aligned(array), {len(faces)} faces": lambda: faces.aligned(frame),
    }
    return [
        {"12 megapixels": name, "ms": 1e3 * min(timeit.repeat(operation, number=1))}
        for name, operation in operations.items()
    ]


def measure_detect_command(name: str, *arguments: str | Path) -> dict[str, object]:
    """Return a table row with the peak memory and the CPU time of `edgeface detect` with these `arguments`."""
    child = subprocess.Popen([sys.executable, "-m", "edgeface", "detect", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"edgeface {name} failed")
    return {"100 megapixels": name, "peak MB": usage.ru_maxrss // 1024, "CPU s": usage.ru_utime + usage.ru_stime}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path, help="an image with faces, which is upscaled")
    parser.add_argument("--yunet", type=Path, required=True, metavar="ONNX", help="YuNet model file")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as directory:
        path_12mp, path_100mp = Path(directory, "12mp.jpg"), Path(directory, "100mp.jpg")
        # A child's peak memory starts at its parent's, so this process must not hold the 100-megapixel image.
        subprocess.run([sys.executable, "-c", UPSCALE_SCRIPT, args.image, path_100mp], check=True)
        memory_rows = [
            measure_detect_command("detect", path_100mp),
            measure_detect_command("detect --blur", path_100mp, "--blur", Path(directory, "output")),
        ]
        print(format_table(memory_rows), "\n")
        Image.open(args.image).resize((4000, 3000)).save(path_12mp, quality=92)
        print(format_table(time_operations(path_12mp, YuNet(args.yunet))))


if __name__ == "__main__":
    main()
