"""The data, directories and settings that all steps of a training run share."""

from __future__ import annotations

import contextlib
import functools
import pickle
import tempfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np

from edgeface.training.data.crop_dataset import CropDataset
from edgeface.training.data.face_crops import iter_face_crops
from edgeface.training.data.sources import ImagesBySource, SourceType
from edgeface.utils.atomic_write import write_atomically
from edgeface.utils.validation import check_number


class CheckpointStore:
    """Pickled intermediate results in the work directory, from which an interrupted run resumes.

    Store only built-in types, arrays and tensors. Pickle refers to a class by its module path, so a checkpoint that
    holds one of this package's classes cannot be loaded after the class is moved or renamed.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def load(self, name: str) -> Any:
        """Return the value that was saved as `name`, or None."""
        path = self.directory / f"{name}.pickle"
        return pickle.loads(path.read_bytes()) if path.exists() else None

    def save(self, name: str, value: object) -> None:
        with write_atomically(self.directory / f"{name}.pickle") as temporary_path:
            temporary_path.write_bytes(pickle.dumps(value))

    def load_or_compute[Value](self, name: str, compute: Callable[[], Value]) -> Value:
        """Return the value that was saved as `name`. If there is none, compute it and save it."""
        value = self.load(name)
        if value is None:
            value = compute()
            self.save(name, value)
        return value


@dataclass(kw_only=True)
class TrainingContext:
    images: ImagesBySource
    checkpoints: CheckpointStore
    output_directory: Path
    """Where the recipes write their model files."""
    seed: int = 0
    effort: float = 1.0
    """Multiplies the numbers of trees, samples and optimizer steps."""
    thread_count: int = 1
    backbone_path: Path | None = None
    """A file of ImageNet weights for `hr`. By default they are downloaded."""

    def create_rng(self, *key: object) -> np.random.Generator:
        """Create a generator that depends only on `seed` and `repr(key)`, so that resuming changes no result.

        The names of datasets, networks and cascades are used as keys. Changing one changes the trained weights.
        """
        return np.random.default_rng([self.seed, zlib.crc32(repr(key).encode())])

    def scale_by_effort(self, amount: int, multiple: int = 1) -> int:
        """Return `amount * effort`, rounded to a positive multiple of `multiple`."""
        return max(round(amount * self.effort / multiple), 1) * multiple

    @functools.cached_property
    def positives(self) -> CropDataset:
        """The crops of all faces. They are extracted on first use."""
        crops = iter_face_crops(self.images, self.thread_count)
        return CropDataset.open_or_create(self.checkpoints.directory / "faces", crops)


def check_effort_and_seed(effort: float, seed: int) -> None:
    """Raise ValueError if either option is out of range."""
    check_number("effort", effort, 0.001, 100)
    check_number("seed", seed, 0, 2**63)


@contextlib.contextmanager
def create_temporary_context(effort: float, *, seed: int = 0, thread_count: int = 1) -> Iterator[TrainingContext]:
    """Yield a context without images, whose checkpoints and models are deleted on exit."""
    with tempfile.TemporaryDirectory() as directory:
        yield TrainingContext(
            images={source_type: [] for source_type in get_args(SourceType)},
            checkpoints=CheckpointStore(Path(directory)),
            output_directory=Path(directory),
            seed=seed,
            effort=effort,
            thread_count=thread_count,
        )
