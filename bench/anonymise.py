"""Measure both failure modes of `edgeface detect --blur`: faces left visible, and other content destroyed.

Both metrics compare the pixels of a copy with those of its source, so `--copies` can score any tool's output.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from PIL import Image
from scipy import ndimage

import edgeface.cli
from edgeface.cli.dataset_options import add_dataset_options, load_dataset
from edgeface.cli.detector_options import add_detector_options, get_detector_options
from edgeface.cli.tables import format_table
from edgeface.datasets.annotations import AnnotatedImage
from edgeface.io.directories import find_image_files
from edgeface.io.frames import load_rgb
from edgeface.ops.boxes import scale_boxes

CORE_SCALE = 0.6
"""Visibility is measured in this central fraction of a face's width and height."""
MAX_HIDDEN_DETAIL = 0.5
"""A face is visible if a larger fraction of its high-frequency detail survives."""
ALLOWED_SCALE = 1.8
"""Changes inside a face's box, scaled by this factor, are not collateral."""
CHANGE_WINDOW, MIN_CHANGE = 7, 12
"""A pixel is changed if the mean difference in a window of this size exceeds this, which compression noise does not."""
LARGE_FACE_HEIGHT = 24
PAN_WIDTH, PAN_FRAME_COUNT, PAN_FRAME_RATE, PAN_NOISE_SIGMA = 640, 30, 30, 3
PAN_WINDOW_SCALE = 0.85
"""The fraction of an image's width and height that each frame of its pan shows."""


class FrameScore(NamedTuple):
    """The metrics of one anonymized image or frame with N labeled faces."""

    is_visible: np.ndarray
    is_counted: np.ndarray
    heights: np.ndarray
    collateral_fraction: float


def is_face_visible(source: np.ndarray, copy: np.ndarray, box: np.ndarray) -> bool:
    """Return whether the detail of a face survives. The images are (H, W, 3), and the (4,) box is xyxy."""
    left, top, right, bottom = scale_boxes(box, CORE_SCALE).clip(0).astype(int)
    sigma = max((bottom - top) / 8, 1)
    cores = [image[top : bottom + 1, left : right + 1] @ (0.299, 0.587, 0.114) for image in (source, copy)]
    source_detail, copy_detail = (core - ndimage.gaussian_filter(core, sigma, mode="mirror") for core in cores)
    return bool(np.vdot(source_detail, copy_detail) > MAX_HIDDEN_DETAIL * np.vdot(source_detail, source_detail))


def compute_collateral_fraction(source: np.ndarray, copy: np.ndarray, boxes: np.ndarray) -> float:
    """Return the fraction of the image that is changed outside the surroundings of all (N, 4) xyxy boxes."""
    difference = abs(source.astype(np.int16) - copy).max(2).astype(np.float32)
    is_changed = ndimage.uniform_filter(difference, CHANGE_WINDOW).round() > MIN_CHANGE
    radius = CHANGE_WINDOW // 2
    allowed_boxes = scale_boxes(boxes, ALLOWED_SCALE) + np.array([-radius, -radius, radius + 1, radius + 1])
    for left, top, right, bottom in allowed_boxes.clip(0).astype(int):
        is_changed[top:bottom, left:right] = False
    return float(is_changed.mean())


def score_frame(source: np.ndarray, copy: np.ndarray, boxes: np.ndarray, is_counted: np.ndarray) -> FrameScore:
    """Score one copy. The faces that are not counted only exempt their surroundings from the collateral area."""
    is_visible = [counted and is_face_visible(source, copy, box) for box, counted in zip(boxes, is_counted)]
    heights = boxes[:, 3] - boxes[:, 1]
    return FrameScore(np.array(is_visible, bool), is_counted, heights, compute_collateral_fraction(source, copy, boxes))


def summarize_scores(scores: Sequence[FrameScore]) -> dict[str, Any]:
    """Return one table row."""
    is_visible = np.concatenate([score.is_visible for score in scores])
    is_counted = np.concatenate([score.is_counted for score in scores])
    is_large = is_counted & (np.concatenate([score.heights for score in scores]) >= LARGE_FACE_HEIGHT)
    fractions = [score.collateral_fraction for score in scores]
    return {
        "visible": f"{is_visible.sum()} of {is_counted.sum()}",
        f"visible from {LARGE_FACE_HEIGHT} px": f"{is_visible[is_large].sum()} of {is_large.sum()}",
        "mean collateral area": f"{np.mean(fractions):.2%}",
        "maximum": f"{np.max(fractions):.1%}",
    }


def count_one_frame_gaps(scores: Sequence[FrameScore]) -> int:
    """Count the times that a face of one video is visible between two frames in which it is masked."""
    is_visible = np.array([score.is_visible for score in scores])
    is_masked = np.array([score.is_counted for score in scores]) & ~is_visible
    return int((is_masked[:-2] & is_visible[1:-1] & is_masked[2:]).sum())


def anonymize_files(paths: Sequence[Path], output_directory: Path, flags: Sequence[str]) -> list[str]:
    """Run `edgeface detect --blur`, and return its JSON lines."""
    with contextlib.redirect_stdout(io.StringIO()) as records, contextlib.redirect_stderr(io.StringIO()) as errors:
        status = edgeface.cli.main(["detect", *map(str, paths), "--blur", str(output_directory), "--overwrite", *flags])
    if status:
        raise RuntimeError(errors.getvalue())
    return records.getvalue().splitlines()


def build_detector_flags(args: argparse.Namespace) -> list[str]:
    """Return the command-line flags that reproduce the detector options of `args`."""
    flags = []
    for name, value in get_detector_options(args).items():
        flag = "--zone" if name == "zones" else f"--{name.replace('_', '-')}"
        for item in value if name in ("zones", "ignore") else [value]:
            flags.append(f"{flag}={','.join(map(str, np.atleast_1d(item)))}")
    return flags


def score_images(images: Sequence[AnnotatedImage], copy_directory: Path) -> dict[str, Any]:
    """Score the copies, which have their sources' file names."""
    scores = [
        score_frame(load_rgb(image.path), load_rgb(copy_directory / image.path.name), image.boxes, ~image.ignored)
        for image in images
    ]
    return summarize_scores(scores)


def write_pan(image: AnnotatedImage, path: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """Write a diagonal pan with sensor noise, and return each frame's (N, 4) boxes and (N,) mask of counted faces."""
    source, rng, labels = Image.fromarray(load_rgb(image.path)), np.random.default_rng(0), []
    window_size = np.multiply(source.size, PAN_WINDOW_SCALE)
    width, height = PAN_WIDTH, 2 * round(PAN_WIDTH * source.height / source.width / 2)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", PAN_FRAME_RATE, {"preset": "veryfast", "crf": "20"})
        stream.cctx.width, stream.cctx.height = width, height
        for corner in np.linspace(0, np.subtract(source.size, window_size) * 0.99, PAN_FRAME_COUNT):
            window = (*corner.tolist(), *(corner + window_size).tolist())
            noisy = source.resize((width, height), box=window) + rng.normal(0, PAN_NOISE_SIGMA, (height, width, 1))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(noisy.clip(0, 255).astype(np.uint8))))
            boxes = (image.boxes - np.tile(corner, 2)) * np.tile((width, height) / window_size, 2)
            is_inside = (boxes[:, :2] >= 0).all(1) & (boxes[:, 2:] <= (width, height)).all(1)
            labels.append((boxes, is_inside & ~image.ignored))
        container.mux(stream.encode(None))
    return labels


def iter_frames(path: Path) -> Iterator[np.ndarray]:
    """Yield the (H, W, 3) RGB frames of a video."""
    with av.open(path) as container:
        yield from (frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))


def score_pans(images: Sequence[AnnotatedImage], work_directory: Path, flags: Sequence[str]) -> dict[str, Any]:
    """Turn each image into a video, anonymize it, and score every frame."""
    all_scores, gap_count = [], 0
    video_path, copy_directory = work_directory / "pan.mp4", work_directory / "copies"
    for image in images:
        labels = write_pan(image, video_path)
        anonymize_files([video_path], copy_directory, flags)
        frames = zip(iter_frames(video_path), iter_frames(copy_directory / video_path.name), labels, strict=True)
        scores = [score_frame(source, copy, *frame_labels) for source, copy, frame_labels in frames]
        all_scores += scores
        gap_count += count_one_frame_gaps(scores)
    return summarize_scores(all_scores) | {"one-frame gaps": gap_count}


def score_negatives(args: argparse.Namespace, work_directory: Path, flags: Sequence[str]) -> dict[str, Any]:
    """Count the images without faces that receive a mask."""
    paths = [path for path in find_image_files(args.negatives) if not args.held_out or AnnotatedImage(path).held_out]
    changed_count = sum('"xyxy"' in record for record in anonymize_files(paths, work_directory, flags))
    return {"negative images changed": f"{changed_count} of {len(paths)}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_dataset_options(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--copies", type=Path, metavar="DIRECTORY", help="score existing copies with the same file names")
    mode.add_argument("--pan", action="store_true", help="score videos that pan across the images")
    parser.add_argument("--negatives", type=Path, metavar="DIRECTORY", help="also anonymize these images without faces")
    add_detector_options(parser)
    args = parser.parse_args()
    images, flags = load_dataset(args).images, build_detector_flags(args)
    with tempfile.TemporaryDirectory() as name:
        work_directory = Path(name)
        if args.pan:
            row = score_pans(images, work_directory, flags)
        elif args.copies:
            row = score_images(images, args.copies)
        else:
            start_time = time.process_time()
            anonymize_files([image.path for image in images], work_directory, flags)
            cpu_seconds = (time.process_time() - start_time) / len(images)
            row = score_images(images, work_directory) | {"CPU time per image": f"{cpu_seconds:.2f} s"}
        if args.negatives:
            row |= score_negatives(args, work_directory / "negatives", flags)
    print(format_table([row]))


if __name__ == "__main__":
    main()
