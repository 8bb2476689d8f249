"""Checks that labels are consistent with their images, and the summary that reports what was read."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from edgeface.datasets.annotations import AnnotatedImage, count_faces
from edgeface.io.images import ImageFile
from edgeface.ops.boxes import compute_box_centers

MAX_NORMALIZED_COORDINATE = 2
"""Coordinates up to this value are taken to be normalized. It exceeds 1 because a box may extend past the image."""
MAX_OUTSIDE_FRACTION = 0.2
"""Labels are rejected if a larger fraction of the boxes is centered outside the images."""

type ImageSize = tuple[float, float]
"""Width and height in pixels."""

logger = logging.getLogger(__name__)


def parse_declared_size(width: str | float | None, height: str | float | None) -> ImageSize | None:
    """Return the image size that a label file declares, or None if a value is missing or not positive."""
    size = float(width or 0), float(height or 0)
    return size if size[0] > 0 and size[1] > 0 else None


def validate_labels(images: Sequence[AnnotatedImage], declared_sizes: Sequence[ImageSize | None]) -> None:
    """Raise `ValueError` if the labels cannot belong to the image files.

    Missing and corrupt image files are skipped here, and reported by the code that decodes them.

    Args:
        images: The labeled images.
        declared_sizes: For each image, the size that its label file declares, if any.
    """
    if not count_faces(images):
        raise ValueError("the labels contain no faces that are not ignored")
    boxes = np.concatenate([image.boxes for image in images])
    if boxes.max() <= MAX_NORMALIZED_COORDINATE:
        raise ValueError(
            f"box coordinates must be in pixels, but the maximum is {boxes.max():g}: "
            "multiply normalized coordinates by the image width and height"
        )
    outside_counts: Counter[Path] = Counter()
    for image, declared_size in zip(images, declared_sizes):
        try:
            with ImageFile(image.path) as file:
                size = file.get_upright_size()
        except (OSError, ValueError):
            continue
        if declared_size and declared_size != size:
            cause = "the image before EXIF orientation" if declared_size == size[::-1] else "a resized copy"
            raise ValueError(
                f"the labels declare {image.path.name} as {declared_size[0]:g}x{declared_size[1]:g}, "
                f"but its upright size is {size[0]}x{size[1]}: they were made for {cause}"
            )
        centers = compute_box_centers(image.boxes[~image.ignored])
        is_outside = ((centers < 0) | (centers > size)).any(axis=1)
        outside_counts[image.path] += int(is_outside.sum())
    if outside_counts.total() > MAX_OUTSIDE_FRACTION * len(boxes):
        example = max(outside_counts, key=outside_counts.__getitem__)
        raise ValueError(
            f"{outside_counts.total()} of {len(boxes)} boxes are outside their images, for example in {example.name}"
        )


def log_label_summary(
    source: Path, images: Sequence[AnnotatedImage], category_counts: Counter[str], face_categories: Collection[str]
) -> None:
    """Log the number of faces read from `source`, and the number of objects in each selected and skipped category."""
    selected = [f"{name!r} ({count})" for name, count in category_counts.items() if name in face_categories]
    skipped = [f"{name!r} ({count})" for name, count in category_counts.items() if name not in face_categories]
    ignored_count = sum(int(image.ignored.sum()) for image in images)
    summary = (
        f"{source}: {count_faces(images)} faces and {ignored_count} ignored faces in {len(images)} images; "
        f"face categories: {', '.join(selected)}"
    )
    logger.info(f"{summary}; skipped categories: {', '.join(skipped)}" if skipped else summary)
