"""Reader and writer of FDDB's ellipse lists.

An ellipse is a row of five numbers: the major radius, the minor radius, the angle of the major axis in radians, and
the x and y of the center. Lengths are in pixels.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgeface.datasets.annotations import AnnotatedImage
from edgeface.ops.boxes import build_boxes_from_centers
from edgeface.utils.atomic_write import write_atomically

FDDB_FOLDS = range(1, 11)
BOX_TO_ELLIPSE_BOUNDS_RATIO = (0.92, 0.85)
"""Width and height of a face box relative to the bounding box of its ellipse. The FDDB metrics do not use boxes."""
MAX_ABSOLUTE_VALUE = 1e5


class FddbSample(NamedTuple):
    """One image of FDDB."""

    name: str
    """The image's path below originalPics, without the suffix."""
    ellipses: np.ndarray
    """(N, 5) ground-truth ellipses."""
    image: AnnotatedImage
    """The image, with boxes that approximate the ellipses."""


def read_fddb(root: Path, folds: Sequence[int] = FDDB_FOLDS) -> list[FddbSample]:
    """Read `folds` in ascending order from `root`, the directory that contains FDDB-folds and originalPics."""
    samples = []
    for fold in sorted(set(folds)):
        for name, ellipses in read_ellipse_list(root / "FDDB-folds" / f"FDDB-fold-{fold:02d}-ellipseList.txt"):
            image = AnnotatedImage.from_boxes(root / "originalPics" / f"{name}.jpg", _approximate_boxes(ellipses))
            samples.append(FddbSample(name, ellipses, image))
    return samples


def read_ellipse_list(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the (N, 5) ellipses of each image in an ellipse list. Scores are discarded."""
    name = "the start"
    try:
        text = path.read_text("utf-8-sig").strip()
        if not text:
            raise ValueError("the file is empty")
        lines = filter(None, map(str.strip, text.splitlines()))
        for name in lines:
            ellipse_count = int(next(lines))
            rows = [next(lines).split()[:5] for _ in range(ellipse_count)]
            ellipses = np.array(rows, float).reshape(len(rows), 5)
            if not (abs(ellipses) < MAX_ABSOLUTE_VALUE).all():
                raise ValueError(f"every value must be finite and below {MAX_ABSOLUTE_VALUE:g} in magnitude")
            yield name, ellipses
    except (ValueError, StopIteration) as error:
        cause = str(error) or "the file is truncated"
        raise ValueError(f"{path} is not an FDDB ellipse list, at {name}: {cause}") from error


def write_ellipse_list(path: Path, entries: Iterable[tuple[str, np.ndarray]]) -> None:
    """Write detections for the official tool. Each entry is an image name and (N, 6) ellipses with their scores."""
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8") as file:
        for name, rows in entries:
            print(name, len(rows), sep="\n", file=file)
            np.savetxt(file, rows, "%.9g")


def _approximate_boxes(ellipses: np.ndarray) -> np.ndarray:
    major_radius, minor_radius, angle = ellipses[:, :3].T
    half_widths = np.hypot(major_radius * np.cos(angle), minor_radius * np.sin(angle))
    half_heights = np.hypot(major_radius * np.sin(angle), minor_radius * np.cos(angle))
    bounds_sizes = 2 * np.stack([half_widths, half_heights], axis=1)
    return build_boxes_from_centers(ellipses[:, 3:], bounds_sizes * BOX_TO_ELLIPSE_BOUNDS_RATIO)
