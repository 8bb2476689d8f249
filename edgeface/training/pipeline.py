"""A complete training run: validation, resuming, the recipes, and publishing the model files."""

from __future__ import annotations

import hashlib
import importlib
import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

from edgeface.datasets.annotations import AnnotatedImage
from edgeface.detectors import REGISTRY
from edgeface.inference.model_files import get_unfinished_marker_path
from edgeface.training.context import CheckpointStore, TrainingContext, check_effort_and_seed
from edgeface.training.data.pseudo_labels import generate_pseudo_labels
from edgeface.training.data.sources import DataSources, ImagesBySource, load_sources
from edgeface.training.data.teacher import Teacher
from edgeface.utils.atomic_write import write_atomically
from edgeface.utils.validation import check_choice

logger = logging.getLogger(__name__)

WORK_DIRECTORY_FORMAT = 2
"""Increment it when the content of a checkpoint or of a stored dataset changes."""


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    output_directory: Path
    work_directory: Path
    """Holds the crops and checkpoints. Checkpoints are pickles, so the directory must be trusted."""
    seed: int = 0
    effort: float = 1.0
    """Multiplies the numbers of trees, samples and optimizer steps."""
    thread_count: int = 1
    overwrite: bool = False
    """Whether to replace models in `output_directory` that another run wrote."""
    backbone_path: Path | None = None
    """A ResNet-18 safetensors file for `hr`. By default it is downloaded."""

    def __post_init__(self) -> None:
        check_effort_and_seed(self.effort, self.seed)


def train_detectors(detector_names: list[str], sources: DataSources, options: TrainingOptions) -> None:
    """Train the named detectors, and copy each one's models to the output directory when they are complete.

    Calling it again with the same arguments resumes an interrupted run.

    Raises:
        ValueError: An argument is invalid, or the work directory belongs to another run or version.
        FileExistsError: The output directory has models from another run, and `options.overwrite` is not set.
    """
    for name in detector_names:
        check_choice("detector", name, REGISTRY)
    # The order is the registry's, because later detectors train on the false positives of earlier ones.
    recipes = {
        name: importlib.import_module(f"edgeface.training.recipes.{name}")
        for name in REGISTRY
        if name in detector_names
    }
    images = load_sources(sources)
    checkpoints = CheckpointStore(options.work_directory)
    staging_directory = options.work_directory / "models"
    fingerprint = _compute_fingerprint(images, sources.teacher, options)
    _check_can_resume(checkpoints, fingerprint)
    if not options.overwrite:
        _check_no_foreign_models(options.output_directory, staging_directory, list(recipes))

    checkpoints.save("inputs", {"format": WORK_DIRECTORY_FORMAT, "fingerprint": fingerprint})
    _mark_unfinished(options.output_directory, list(recipes))
    if sources.teacher:
        images = _load_or_generate_pseudo_labels(images, sources.teacher, checkpoints, options.thread_count)
    context = TrainingContext(
        images=images,
        checkpoints=checkpoints,
        output_directory=staging_directory,
        seed=options.seed,
        effort=options.effort,
        thread_count=options.thread_count,
        backbone_path=options.backbone_path,
    )
    for position, (name, recipe) in enumerate(recipes.items(), 1):
        if not (checkpoints.load(f"{name} done") and list_model_files(staging_directory, [name])):
            logger.info(f"training {name}, {position} of {len(recipes)}")
            recipe.train_detector(context)
            checkpoints.save(f"{name} done", True)
        copy_models(staging_directory, options.output_directory, [name])


def list_model_files(directory: Path, detector_names: list[str]) -> list[Path]:
    """Return the paths in `directory` that are model files of the named detectors."""
    return [path for name in detector_names for path in directory.glob(f"{name}[.-]*")]


def copy_models(source_directory: Path, output_directory: Path, detector_names: list[str]) -> None:
    """Copy the named detectors' model files. Until all are copied, marker files prevent them from being loaded."""
    _mark_unfinished(output_directory, detector_names)
    for path in list_model_files(source_directory, detector_names):
        with write_atomically(output_directory / path.name) as temporary_path:
            shutil.copyfile(path, temporary_path)
    for name in detector_names:
        get_unfinished_marker_path(output_directory, name).unlink()


def _mark_unfinished(output_directory: Path, detector_names: list[str]) -> None:
    for name in detector_names:
        with write_atomically(get_unfinished_marker_path(output_directory, name)) as temporary_path:
            temporary_path.write_text(f"The models of {name} are incomplete. Run the same command again.\n")


def _compute_fingerprint(images: ImagesBySource, teacher_path: Path | None, options: TrainingOptions) -> str:
    """Hash the inputs that determine the content of the work directory."""
    digest = hashlib.sha256(repr((options.seed, float(options.effort))).encode())
    if teacher_path:
        digest.update(teacher_path.read_bytes())
    for source_type, group in images.items():
        for image in group:
            digest.update(repr((source_type, image.path.name, image.path.stat().st_size)).encode())
            digest.update(b"".join(array.tobytes() for array in (image.boxes, image.ignored, image.landmarks)))
    return digest.hexdigest()


def _check_can_resume(checkpoints: CheckpointStore, fingerprint: str) -> None:
    stored_inputs = checkpoints.load("inputs")
    if stored_inputs is None:
        return
    # Format 1 stores only the fingerprint, as a string.
    if not isinstance(stored_inputs, dict) or stored_inputs["format"] != WORK_DIRECTORY_FORMAT:
        raise ValueError(
            f"the work directory {checkpoints.directory} was written by another version of edgeface: "
            "finish the run with that version, or restart it by deleting the directory or passing another --work"
        )
    if stored_inputs["fingerprint"] != fingerprint:
        raise ValueError(
            f"the work directory {checkpoints.directory} belongs to a run with different images, labels, teacher, "
            "seed or effort: delete it, or pass another --work"
        )


def _check_no_foreign_models(output_directory: Path, staging_directory: Path, detector_names: list[str]) -> None:
    for path in list_model_files(output_directory, detector_names):
        staged_path = staging_directory / path.name
        if not staged_path.is_file() or staged_path.read_bytes() != path.read_bytes():
            raise FileExistsError(f"{path} is from another run: choose another output directory, or pass --overwrite")


def _load_or_generate_pseudo_labels(
    images: ImagesBySource, teacher_path: Path, checkpoints: CheckpointStore, thread_count: int
) -> ImagesBySource:
    """The checkpoint holds no paths, so the data directory may move before a run is resumed."""

    def generate_labels() -> dict[str, list[tuple]]:
        labeled_images = generate_pseudo_labels(images, Teacher(teacher_path).label_image, thread_count)
        return {
            source_type: [(image.boxes, image.ignored, image.landmarks, image.attributes) for image in group]
            for source_type, group in labeled_images.items()
        }

    labels = checkpoints.load_or_compute("pseudo-labels", generate_labels)
    return {
        source_type: [AnnotatedImage(image.path, *fields) for image, fields in zip(group, labels[source_type])]
        for source_type, group in images.items()
    }
