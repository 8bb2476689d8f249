"""Measure recall on held-out portraits under hard transformations, and false positives on held-out negative images."""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from edgeface import Detector
from edgeface.cli.detector_options import add_detector_options, create_detector
from edgeface.cli.tables import format_table
from edgeface.datasets.annotations import AnnotatedImage
from edgeface.datasets.label_discovery import read_labels
from edgeface.io.directories import find_image_files
from edgeface.io.frames import load_rgb
from edgeface.ops.boxes import compute_box_centers, compute_box_iou
from edgeface.yunet import YuNet

LABEL_IOU_THRESHOLD = 0.3
"""A YuNet box that overlaps the labeled box by more than this replaces it."""
MATCH_IOU_THRESHOLD = 0.5


class Sample(NamedTuple):
    """A transformed portrait."""

    pixels: np.ndarray
    boxes: np.ndarray
    """One (4,) xyxy box, or (N, 4)."""


def resize_sample(rgb: np.ndarray, box: np.ndarray, face_height: float) -> Sample:
    scale = face_height / (box[3] - box[1])
    size = round(rgb.shape[1] * scale), round(rgb.shape[0] * scale)
    return Sample(np.array(Image.fromarray(rgb).resize(size, Image.Resampling.BILINEAR)), box * scale)


def crop_sample(rgb: np.ndarray, box: np.ndarray, crop_box: np.ndarray) -> Sample:
    left, top, right, bottom = crop_box.clip(0, rgb.shape[1::-1] * 2).astype(int)
    return Sample(rgb[top:bottom, left:right], (box - (left, top) * 2).clip(0, (right - left, bottom - top) * 2))


def paste_into_1080p(sample: Sample, rng: np.random.Generator) -> Sample:
    frame = np.full((1080, 1920, 3), 128, np.uint8)
    (x, y), (height, width) = rng.integers(0, 800, 2), sample.pixels.shape[:2]
    frame[y : y + height, x : x + width] = sample.pixels
    return Sample(frame, sample.boxes + (x, y) * 2)


def iter_samples(rgb: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[str, Sample]]:
    """Yield the name and the result of each transformation of a portrait whose face is at the xyxy `box`."""
    (width, height), center = box[2:] - box[:2], compute_box_centers(box)
    yield "unchanged", Sample(rgb, box)
    yield "fills the frame", crop_sample(rgb, box, box)
    yield "1,500 px tall", resize_sample(rgb, box, 1500)
    yield "32 px in 1080p", paste_into_1080p(resize_sample(rgb, box, 32), rng)

    roll_angle = float(rng.choice([-30, 30]))
    rolled = Image.fromarray(rgb).rotate(roll_angle, Image.Resampling.BILINEAR, center=tuple(center))
    yield "rolled 30 degrees", Sample(np.array(rolled), box)

    inner_box = box + np.array([width, height, -width, -height]) / 3
    for edge_index, edge_name in enumerate(("left", "top", "right", "bottom")):
        crop_box = np.array([0, 0, 1e6, 1e6])
        crop_box[edge_index] = inner_box[edge_index]
        yield f"{edge_name} third truncated", crop_sample(rgb, box, crop_box)

    is_shadowed = (np.arange(rgb.shape[1]) < center[0]) ^ (rng.random() < 0.5)
    column_gains = np.where(is_shadowed, 0.25, 1)[:, None]
    yield "half in shadow (x0.25)", Sample((rgb * column_gains).astype(np.uint8), box)

    underexposed = 0.15 * rgb + rng.normal(0, 3, rgb.shape)
    yield "15% brightness, noise of 3", Sample(underexposed.clip(0, 255).astype(np.uint8), box)

    left, right = max(int(center[0] - 0.4 * width), 0), int(center[0] + 0.4 * width)
    box_pair = np.stack([box, box + (right - left, 0) * 2])
    yield "two, 0.8 widths apart", Sample(np.hstack([rgb[:, :right], rgb[:, left:]]), box_pair)


def detects_all_faces(detector: Detector, sample: Sample) -> bool:
    iou = compute_box_iou(sample.boxes.reshape(-1, 4), detector.detect(sample.pixels).xyxy)
    return bool(iou.max(1, initial=0).min() > MATCH_IOU_THRESHOLD)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("portraits", type=Path, help="COCO JSON file with one face in each image")
    parser.add_argument("negatives", type=Path, help="directory of images without faces")
    parser.add_argument("--yunet", type=Path, required=True, help="relabels the portraits in WIDER FACE's box style")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="use only every Nth portrait")
    add_detector_options(parser)
    args = parser.parse_args()
    detector, yunet, rng = create_detector("npd+mtcnn", args), YuNet(args.yunet, 0.5), np.random.default_rng(0)

    outcomes = defaultdict(list)
    portraits = [image for image in read_labels(args.portraits) if image.held_out]
    for portrait in portraits[:: args.every]:
        rgb = load_rgb(portrait.path)
        yunet_boxes, _ = yunet(rgb)
        iou = compute_box_iou(yunet_boxes, portrait.boxes[:1])
        if iou.max(initial=0) > LABEL_IOU_THRESHOLD:
            box = yunet_boxes[iou.argmax()].clip(0, rgb.shape[1::-1] * 2)
            for name, sample in iter_samples(rgb, box, rng):
                outcomes[name].append(detects_all_faces(detector, sample))
    rows = [{"view": name, "portraits": len(values), "recall": np.mean(values)} for name, values in outcomes.items()]
    print(format_table(rows))

    negative_paths = [path for path in find_image_files(args.negatives) if AnnotatedImage(path).held_out]
    counts = [len(detector.detect(path)) for path in negative_paths]
    print(f"\n{sum(counts)} false positives in {len(counts)} negative images: {np.mean(counts):.4f} per image")


if __name__ == "__main__":
    main()
