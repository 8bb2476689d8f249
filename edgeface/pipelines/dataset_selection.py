"""Creation of a benchmark from a dataset name and a path."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edgeface.datasets.annotations import count_faces
from edgeface.datasets.fddb import FDDB_FOLDS
from edgeface.datasets.label_discovery import LABEL_FORMATS, read_labels
from edgeface.utils.validation import check_choice

if TYPE_CHECKING:
    from edgeface.evaluation.benchmark import Benchmark

DATASET_NAMES = ("fddb", "wider", *LABEL_FORMATS, "own")


@dataclass(frozen=True, kw_only=True)
class DatasetSelection:
    """A dataset and the subset of its images to use."""

    name: str
    """One of `DATASET_NAMES`. "own" accepts every label format."""
    path: Path
    folds: Sequence[int] = FDDB_FOLDS
    """The FDDB folds."""
    image_root: Path | None = None
    """The base directory of the file names in a COCO file."""
    classes: Sequence[str] = ()
    """The label categories that are faces. See `select_face_categories`."""
    held_out_only: bool = False
    """Whether to use only the held-out split of a user's dataset."""
    image_stride: int = 1


def create_benchmark(selection: DatasetSelection, iou_threshold: float = 0.5) -> Benchmark:
    """Read the selected images and pair them with the dataset's evaluation protocol.

    Args:
        selection: The dataset to read.
        iou_threshold: Minimum IoU of a true positive on a user's dataset. FDDB and WIDER FACE fix their own.
    """
    # These modules need the `eval` extra, and the command line imports this module for every command.
    from edgeface.evaluation.average_precision import AveragePrecisionBenchmark
    from edgeface.evaluation.fddb import FddbBenchmark
    from edgeface.evaluation.wider import WiderFaceBenchmark

    check_choice("dataset", selection.name, DATASET_NAMES)
    if selection.name == "fddb":
        return FddbBenchmark(selection.path, selection.folds, selection.image_stride)
    if selection.name == "wider":
        return WiderFaceBenchmark(selection.path, selection.image_stride)
    formats = LABEL_FORMATS if selection.name == "own" else [selection.name]
    images = read_labels(selection.path, selection.image_root, selection.classes, formats)
    if selection.held_out_only:
        images = [image for image in images if image.held_out]
    images = images[:: selection.image_stride]
    if not count_faces(images):
        raise ValueError(f"the {len(images)} selected images of {selection.path} contain no faces to evaluate on")
    return AveragePrecisionBenchmark(images, iou_threshold)
