"""Merging a teacher's pseudo-labels with the given labels, and converting its scores to soft labels."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np

from edgeface.datasets.annotations import AnnotatedImage
from edgeface.io.frames import load_rgb
from edgeface.ops.boxes import compute_box_iou
from edgeface.training.data.crop_dataset import MIN_CONFIDENT_LABEL
from edgeface.training.data.sources import PSEUDO_LABELED_SOURCES, ImagesBySource, SourceType
from edgeface.utils.parallel import parallel_map
from edgeface.utils.progress import create_progress_bar

TEACHER_SCORE_KEY = "teacher"
"""The attribute of a pseudo-labeled face that holds the teacher's score."""
SOFT_LABEL_BY_TEACHER_SCORE = {0.36: 0.3, 0.62: 0.66, 0.8: 1.0}
"""The teacher's precision at three scores, measured on labeled images. Lower scores are not trained on."""

MIN_MISSED_FACE_SCORE = 0.35
"""A teacher's detection above this score that matches no label becomes an ignored region."""
MIN_MISSED_FACE_SCORE_IN_NEGATIVES = 0.8
"""In negative images most of the teacher's detections are animals, which are useful negatives."""
MAX_MISSED_FACE_IOU = 0.3
MIN_REPLACEMENT_IOU = 0.4
DUPLICATE_IOU = 0.2


def generate_pseudo_labels(
    images: ImagesBySource, label_image: Callable[[Path, np.ndarray], AnnotatedImage], thread_count: int
) -> ImagesBySource:
    """Run a teacher on every image, and merge its detections with the image's labels.

    Args:
        label_image: Returns the teacher's labels, given an image's path and its (H, W, 3) uint8 RGB pixels.
    """
    labeled_images: ImagesBySource = {}
    for source_type, group in images.items():
        predictions = parallel_map(lambda image: label_image(image.path, load_rgb(image.path)), group, thread_count)
        pairs = zip(create_progress_bar(group, f"pseudo-labeling: {source_type}"), predictions)
        labeled_images[source_type] = [_merge_labels(source_type, image, prediction) for image, prediction in pairs]
    return labeled_images


def compute_soft_labels(source_type: SourceType, image: AnnotatedImage) -> np.ndarray:
    """Return the (N,) probabilities that the image's boxes are faces, with 0 for boxes that are not trained on."""
    if source_type not in PSEUDO_LABELED_SOURCES:
        return 1.0 - image.ignored
    scores, precisions = zip(*SOFT_LABEL_BY_TEACHER_SCORE.items())
    soft_labels = np.interp(_get_teacher_scores(image), scores, precisions, left=0)
    if source_type == "portraits" and soft_labels.any():  # A portrait is known to contain a face.
        soft_labels[soft_labels.argmax()] = 1
    # A low-confidence box that overlaps a better one is usually a duplicate.
    overlaps = compute_box_iou(image.boxes, image.boxes) > DUPLICATE_IOU
    overlaps_better_box = (overlaps & (soft_labels > soft_labels[:, None])).any(1)
    return soft_labels * ~(overlaps_better_box & (soft_labels < MIN_CONFIDENT_LABEL))


def _get_teacher_scores(image: AnnotatedImage) -> np.ndarray:
    return np.array([attributes[TEACHER_SCORE_KEY] for attributes in image.attributes])


def _merge_labels(source_type: SourceType, image: AnnotatedImage, prediction: AnnotatedImage) -> AnnotatedImage:
    if source_type in PSEUDO_LABELED_SOURCES:
        return prediction
    ious = compute_box_iou(image.boxes, prediction.boxes)
    if source_type == "landmarks":
        if not ious.size:
            return AnnotatedImage(image.path)
        ignored = image.ignored | (ious.max(1) < MIN_REPLACEMENT_IOU)
        image = AnnotatedImage(image.path, prediction.boxes[ious.argmax(1)], ignored, image.landmarks)
        ious = compute_box_iou(image.boxes, prediction.boxes)
    # An unmatched detection may be a face that the labels lack, so it must not become a negative.
    min_score = MIN_MISSED_FACE_SCORE_IN_NEGATIVES if source_type == "negatives" else MIN_MISSED_FACE_SCORE
    is_missed = (_get_teacher_scores(prediction) > min_score) & (ious.max(0, initial=0) < MAX_MISSED_FACE_IOU)
    return AnnotatedImage(
        image.path,
        np.concatenate([image.boxes, prediction.boxes[is_missed]]),
        np.concatenate([image.ignored, np.ones(is_missed.sum(), bool)]),
        np.concatenate([image.landmarks, prediction.landmarks[is_missed]]),
    )
