"""Fine-tuning `npd+mtcnn` on a directory of images, and accepting the result only if it is better on held-out ones."""

from __future__ import annotations

import logging
import math
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgeface.datasets.annotations import AnnotatedImage
from edgeface.datasets.label_discovery import LabelsNotFoundError, read_labels
from edgeface.detector import Detector
from edgeface.evaluation.comparison import compute_metrics, is_improvement
from edgeface.io.directories import find_image_files
from edgeface.io.images import ImageFile
from edgeface.training.context import check_effort_and_seed, create_temporary_context
from edgeface.training.data.pseudo_labels import generate_pseudo_labels
from edgeface.training.data.sources import SourceType
from edgeface.training.data.teacher import Teacher
from edgeface.training.pipeline import copy_models, list_model_files
from edgeface.training.recipes.tuning import TUNED_DETECTORS, tune_models
from edgeface.utils.atomic_write import check_overwrite_allowed

logger = logging.getLogger(__name__)

MIN_IMAGE_COUNT = 20
MAX_IMAGE_COUNT = 2000
MAX_TOTAL_PIXELS = 2_500_000_000
SPLIT_SEGMENT_COUNT = 25
"""The images are divided into this many consecutive segments, of which every fifth is held out."""


@dataclass(frozen=True, kw_only=True)
class TuningOptions:
    """At most one of `labels_path`, `teacher_path` and `negatives_only` may be set."""

    image_directory: Path
    output_directory: Path
    labels_path: Path | None = None
    """A COCO JSON file. By default the labels are discovered in `image_directory`."""
    teacher_path: Path | None = None
    """A YuNet ONNX model that generates pseudo-labels for unlabeled images."""
    negatives_only: bool = False
    """Whether the images are known to contain no faces."""
    classes: list[str] = field(default_factory=list)
    """The categories that are faces. By default they are recognized by name."""
    preset: str = "balanced"
    min_face_size: float | None = None
    """With `preset`, the detector options that the tuned models will be used with."""
    overwrite: bool = False
    effort: float = 1.0
    """Multiplies the number of optimizer steps."""
    seed: int = 0
    thread_count: int = 1

    def __post_init__(self) -> None:
        check_effort_and_seed(self.effort, self.seed)
        if sum(map(bool, (self.labels_path, self.teacher_path, self.negatives_only))) > 1:
            raise ValueError("labels_path, teacher_path and negatives_only are mutually exclusive")


@dataclass(frozen=True, kw_only=True)
class TuningResult:
    accepted: bool
    """Whether the tuned models were better, and were therefore written to the output directory."""
    held_out_image_count: int
    shipped_metrics: dict[str, float]
    tuned_metrics: dict[str, float]


def tune_detector(options: TuningOptions) -> TuningResult:
    """Fine-tune the shipped models, and write them to the output directory if they are better on held-out images.

    Raises:
        FileExistsError: The output directory has models, and `options.overwrite` is not set.
        ValueError: There are too few images, or their labels do not match the options.
    """
    for path in list_model_files(options.output_directory, TUNED_DETECTORS):
        check_overwrite_allowed(path, options.overwrite)
    options.output_directory.mkdir(parents=True, exist_ok=True)
    shipped_detector = Detector(preset=options.preset, min_face=options.min_face_size)
    source_type, images = _load_images(options)
    training_split, held_out_split = split_images(images)
    logger.info(f"tuning on {len(training_split)} images, with {len(held_out_split)} held out")
    shipped_metrics = compute_metrics(shipped_detector, held_out_split)

    with create_temporary_context(options.effort, seed=options.seed, thread_count=options.thread_count) as context:
        context.images[source_type] = training_split
        tune_models(context, shipped_detector)
        tuned_detector = Detector(
            preset=options.preset, min_face=options.min_face_size, models=context.output_directory
        )
        tuned_metrics = compute_metrics(tuned_detector, held_out_split)
        accepted = is_improvement(tuned_metrics, shipped_metrics)
        if accepted:
            copy_models(context.output_directory, options.output_directory, TUNED_DETECTORS)
    return TuningResult(
        accepted=accepted,
        held_out_image_count=len(held_out_split),
        shipped_metrics=shipped_metrics,
        tuned_metrics=tuned_metrics,
    )


def subsample_images(images: list[AnnotatedImage]) -> list[AnnotatedImage]:
    """Select evenly spaced images within `MAX_IMAGE_COUNT` and about `MAX_TOTAL_PIXELS`.

    It reads the images' headers, so it raises an error for a missing or corrupt file.
    """
    selected_images = images[:: math.ceil(len(images) / MAX_IMAGE_COUNT) or 1]
    total_pixels = sum(_count_pixels(image.path) for image in selected_images)
    selected_images = selected_images[:: math.ceil(total_pixels / MAX_TOTAL_PIXELS) or 1]
    if len(selected_images) < len(images):
        logger.info(f"using {len(selected_images)} of the {len(images)} images")
    return selected_images


def split_images(images: list[AnnotatedImage]) -> tuple[list[AnnotatedImage], list[AnnotatedImage]]:
    """Return the training split and the held-out split.

    Consecutive images are held out together, because neighboring video frames are nearly identical.
    """
    if len(images) < MIN_IMAGE_COUNT:
        raise ValueError(f"tuning needs at least {MIN_IMAGE_COUNT} images, got {len(images)}")
    training_split, held_out_split = [], []
    for index, image in enumerate(images):
        segment_index = index * SPLIT_SEGMENT_COUNT // len(images)
        if segment_index % 5 == 2:
            held_out_split.append(image)
        else:
            training_split.append(replace(image, force_training_split=True))
    if _contains_face(training_split) != _contains_face(held_out_split):
        raise ValueError("too few images contain a face for both a training and a held-out split: add more")
    return training_split, held_out_split


def _contains_face(images: list[AnnotatedImage]) -> bool:
    return any(not image.ignored.all() for image in images)


def _count_pixels(path: Path) -> int:
    with ImageFile(path) as file:
        return math.prod(file.get_upright_size())


def _load_images(options: TuningOptions) -> tuple[SourceType, list[AnnotatedImage]]:
    directory, expects_labels = options.image_directory, not (options.teacher_path or options.negatives_only)
    try:
        labeled_images = read_labels(options.labels_path or directory, directory, options.classes)
    except LabelsNotFoundError as error:
        if expects_labels:
            raise ValueError(f"{error}: pass --labels, a --teacher, or --empty if the images have no faces") from error
    else:
        if not expects_labels:
            raise ValueError(f"{directory} has labels, but --teacher and --empty are for unlabeled images")
        return "labels", subsample_images(labeled_images)

    images = subsample_images([AnnotatedImage(path) for path in find_image_files(directory)])
    if options.teacher_path is None:
        return "negatives", images
    label_image = Teacher(options.teacher_path).label_image
    return "unlabeled", generate_pseudo_labels({"unlabeled": images}, label_image, options.thread_count)["unlabeled"]
