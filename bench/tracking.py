"""Compares the tracker with `detect` on every frame. The ground truth is model-labelled: YuNet's confident faces."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgeface import Detector, Faces, Tracker
from edgeface.cli.detector_options import add_detector_options, create_detector
from edgeface.cli.tables import format_table
from edgeface.io.frames import load_rgb
from edgeface.io.video_reader import VideoReader
from edgeface.ops.boxes import compute_box_iou
from edgeface.pipelines.inputs import Input, InputCollection
from edgeface.yunet import YuNet

NOISE_STDDEV = 8
PHOTO_FRAME_RATE = 30
REPEAT_COUNT = 5
"""A frame's time is its minimum over this many passes."""


class Clip(NamedTuple):
    name: str
    frames: list[np.ndarray]
    timestamps: list[float]


def load_clips(source: Input) -> list[Clip]:
    """Return a video, or two VGA clips of a photo: a slow pan, and a static view with sensor noise."""
    name = source.output_name.stem[:28]
    if source.media_type != "image":
        with VideoReader(source.source) as reader:
            frames, timestamps = zip(*((np.ascontiguousarray(frame.rgb), frame.time) for frame in reader))
        return [Clip(name, list(frames), list(timestamps))]
    photo, rng = load_rgb(source.source.text), np.random.default_rng(0)
    top = max(len(photo) - 480, 0) // 3
    pan = [photo[top : top + 480, left : left + 640].copy() for left in range(0, max(photo.shape[1] - 640, 1), 2)]
    static = [rng.normal(pan[0], NOISE_STDDEV).clip(0, 255).astype(np.uint8) for _ in range(31)] * 6
    return [
        Clip(f"{name}, {label}", frames, [index / PHOTO_FRAME_RATE for index in range(len(frames))])
        for label, frames in {"pan": pan, "static": static}.items()
    ]


def time_frames(process_frame: Callable[[np.ndarray, float], Faces], clip: Clip) -> tuple[list[Faces], list[float]]:
    """Return the faces and the milliseconds of each frame in one pass."""
    results, milliseconds = [], []
    for frame, timestamp in zip(clip.frames, clip.timestamps):
        start_time = time.perf_counter()
        results.append(process_frame(frame, timestamp))
        milliseconds.append(1e3 * (time.perf_counter() - start_time))
    return results, milliseconds


def compute_recall(true_boxes: list[np.ndarray], results: list[Faces]) -> float:
    """Return the fraction of all frames' `true_boxes` that a face matches."""
    ious = [compute_box_iou(boxes, faces.xyxy).max(1, initial=0) for boxes, faces in zip(true_boxes, results)]
    return float((np.concatenate(ious) > 0.5).mean())


def measure_clip(clip: Clip, detector: Detector, yunet: YuNet, use_timestamps: bool) -> dict[str, Any]:
    """Return one row of the table."""
    detect_times, tracker_times = [], []
    for _ in range(REPEAT_COUNT):
        detected, milliseconds = time_frames(lambda frame, _: detector.detect(frame), clip)
        detect_times.append(milliseconds)
        tracker = Tracker(detector)

        def track_frame(frame: np.ndarray, timestamp: float, tracker: Tracker = tracker) -> Faces:
            return tracker.update(frame, timestamp) if use_timestamps else tracker.update(frame)

        tracked, milliseconds = time_frames(track_frame, clip)
        tracker_times.append(milliseconds)
    detect_ms, tracker_ms = np.min(detect_times, 0), np.min(tracker_times, 0)
    true_boxes = [yunet(frame)[0] for frame in clip.frames]
    return {
        "input": clip.name,
        "detect ms": detect_ms.mean(),
        "speed-up": detect_ms.mean() / tracker_ms.mean(),
        "slowest frame / detect": (tracker_ms / detect_ms).max(),
        "detect recall": compute_recall(true_boxes, detected),
        "tracker recall": compute_recall(true_boxes, tracked),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+", help="videos, photos to pan across, or directories of them")
    parser.add_argument("--yunet", type=Path, required=True, help="YuNet's ONNX file")
    parser.add_argument("--timestamps", action="store_true", help="pass each frame's time to the tracker")
    add_detector_options(parser)
    args = parser.parse_args()
    detector, yunet = create_detector("npd+mtcnn", args), YuNet(args.yunet, 0.8)
    clips = (clip for source in InputCollection(args.inputs, []) if source for clip in load_clips(source))
    print(format_table([measure_clip(clip, detector, yunet, args.timestamps) for clip in clips]))


if __name__ == "__main__":
    main()
