"""The benchmark's dataset: a detector's proposals as labeled patches, stored in a training and a test split."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from edgeface.datasets.annotations import AnnotatedImage
from edgeface.faces import Faces
from edgeface.io.frames import load_rgb
from edgeface.ops.boxes import compute_box_iou
from edgeface.utils.atomic_write import write_atomically
from edgeface.utils.parallel import parallel_map
from edgeface.utils.progress import create_progress_bar

FORMAT_VERSION = 1
PATCH_SIZE = 24
POSITIVE_IOU_THRESHOLD = 0.5
NEGATIVE_IOU_THRESHOLD = 0.3
SPLIT_NAMES = ("train", "test")
MANIFEST_NAME = "patches.json"
"""This file is written last, so its presence marks a complete dataset."""


class PatchSplit(NamedTuple):
    """The training or the test split."""

    patches: np.ndarray
    """(N, 24, 24, 3) uint8 RGB patches, as a read-only memory map."""
    labels: np.ndarray
    """(N,) bool mask of the faces."""


def label_proposals(boxes: np.ndarray, image: AnnotatedImage) -> tuple[np.ndarray, np.ndarray]:
    """Label (N, 4) xyxy `boxes` by their IoU with the ground truth.

    Returns:
        The (M, 4) boxes that are positives or negatives, and the (M,) bool mask of the positives. Boxes between the
        two IoU thresholds, and those on ignored faces, are dropped.
    """
    iou = compute_box_iou(boxes, image.boxes)
    is_positive = iou[:, ~image.ignored].max(axis=1, initial=0) > POSITIVE_IOU_THRESHOLD
    is_negative = iou.max(axis=1, initial=0) < NEGATIVE_IOU_THRESHOLD
    is_kept = is_positive | is_negative
    return boxes[is_kept], is_positive[is_kept]


def build_patch_dataset(
    directory: Path,
    images: list[AnnotatedImage],
    generate_proposals: Callable[[np.ndarray], Faces],
    *,
    max_proposals: int,
    job_count: int,
) -> dict[str, Any]:
    """Write the dataset to `directory`, and return its manifest.

    Args:
        directory: The output directory, which must not contain a dataset.
        images: The first half becomes the training split, and the second half the test split.
        generate_proposals: Maps a (height, width, 3) uint8 RGB image to proposals in order of descending confidence.
        max_proposals: Maximum number of proposals per image.
        job_count: Number of images to process in parallel.
    """
    if len(images) < 2:
        raise ValueError(f"the benchmark needs at least two images, got {len(images)}")
    if (directory / MANIFEST_NAME).exists():
        raise FileExistsError(f"{directory} already contains a patch dataset: remove it, or choose another directory")

    def crop_patches(image: AnnotatedImage) -> tuple[bytes, np.ndarray]:
        rgb = load_rgb(image.path)
        boxes, labels = label_proposals(generate_proposals(rgb).xyxy[:max_proposals], image)
        source, size = Image.fromarray(rgb), (PATCH_SIZE, PATCH_SIZE)
        patches = (source.resize(size, Image.Resampling.BILINEAR, tuple(box)) for box in boxes.tolist())
        return b"".join(patch.tobytes() for patch in patches), labels

    manifest: dict[str, Any] = {"format": FORMAT_VERSION}
    train_count = len(images) // 2
    for name, split_images in zip(SPLIT_NAMES, (images[:train_count], images[train_count:])):
        results = parallel_map(crop_patches, split_images, job_count)
        labels_by_image = []
        with write_atomically(directory / f"{name}.patches") as temporary_path, temporary_path.open("wb") as file:
            for patch_bytes, image_labels in create_progress_bar(results, name, len(split_images)):
                file.write(patch_bytes)
                labels_by_image.append(image_labels)
        labels = np.concatenate(labels_by_image)
        if labels.all() or not labels.any():
            raise ValueError(
                f"the {name} split needs both positives and negatives, but {labels.sum()} of its {len(labels)} "
                "patches are faces: add images, or lower --threshold"
            )
        with write_atomically(directory / f"{name}.labels.npy") as temporary_path:
            np.save(temporary_path, labels)
        manifest[name] = {"photos": len(split_images), "patches": len(labels), "faces": int(labels.sum())}
    with write_atomically(directory / MANIFEST_NAME) as temporary_path:
        temporary_path.write_text(json.dumps(manifest, indent=1))
    return manifest


def load(folder: str | os.PathLike[str]) -> tuple[PatchSplit, PatchSplit]:
    """Return the training split and the test split from `folder`, an output directory of `edgeface patches`.

    Raises:
        ValueError: If the dataset is incomplete, corrupt or in an unknown format.
    """
    directory = Path(folder)
    try:
        version = json.loads((directory / MANIFEST_NAME).read_bytes())["format"]
        if version != FORMAT_VERSION:
            raise ValueError(f"it has format {version}, but this version of edgeface reads format {FORMAT_VERSION}")
        train, test = (_load_split(directory, name) for name in SPLIT_NAMES)
    except (OSError, ValueError, KeyError, TypeError, EOFError) as error:
        raise ValueError(f"{directory} is not a complete output directory of `edgeface patches`: {error}") from error
    return train, test


def _load_split(directory: Path, name: str) -> PatchSplit:
    labels = np.load(directory / f"{name}.labels.npy")
    pixels = np.memmap(directory / f"{name}.patches", np.uint8, "r")
    return PatchSplit(pixels.reshape(len(labels), PATCH_SIZE, PATCH_SIZE, 3), labels)
