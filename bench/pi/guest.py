"""The part of the estimate that runs on the emulated board, in a directory with jobs.json and frames.npz."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import edgeface


def create_ncnn_yunet(model_path: str, scale: float) -> Callable[[np.ndarray], Any]:
    """Load YuNet with ncnn's default options, which compute in fp16 on a Raspberry Pi 5."""
    import cv2
    import ncnn

    from edgeface.yunet import STRIDES, decode_outputs

    output_names = [f"{head}_{stride}" for head in ("cls", "obj", "bbox") for stride in STRIDES]
    cv2.setNumThreads(1)
    network = ncnn.Net()
    network.opt.num_threads = 1
    network.load_param(str(Path(model_path).with_suffix(".ncnn.param")))
    network.load_model(str(Path(model_path).with_suffix(".ncnn.bin")))

    def detect_faces(bgr: np.ndarray) -> Any:
        bgr = bgr if scale == 1 else cv2.resize(bgr, None, fx=scale, fy=scale)
        bgr = cv2.copyMakeBorder(bgr, 0, -bgr.shape[0] % 32, 0, -bgr.shape[1] % 32, cv2.BORDER_CONSTANT)
        with network.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat.from_pixels(bgr, ncnn.Mat.PixelType.PIXEL_BGR, *bgr.shape[1::-1]))
            outputs = {name: np.array(extractor.extract(f"out{index}")[1]) for index, name in enumerate(output_names)}
        return decode_outputs(outputs, bgr.shape[1], 0.15, 0.45)

    return detect_faces


FACTORIES: dict[str, Callable[..., Callable[[np.ndarray], Any]]] = {
    "yunet": create_ncnn_yunet,
    "detector": lambda **options: edgeface.Detector(**options).detect,
    "tracker": lambda: edgeface.Tracker().update,
}


def main() -> None:
    frames = list(np.load("frames.npz").values())
    for name, job in json.loads(Path("jobs.json").read_text()).items():
        process_frame = FACTORIES[job["kind"]](**job["options"])
        process_frame(frames[0])
        os.access("count:on", 0)  # block_counter.c intercepts these calls
        for frame in frames[:: job["frame_stride"]]:
            process_frame(frame)
        os.access(f"count:{name}.counts", 0)
    Path("maps").write_text(Path("/proc/self/maps").read_text())


if __name__ == "__main__":
    main()
