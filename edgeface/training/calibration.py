"""Confidence calibration on the held-out images."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from sklearn.linear_model import LogisticRegression

from edgeface.datasets.annotations import AnnotatedImage
from edgeface.detector import Detector, get_cascade
from edgeface.detectors.detections import Detections
from edgeface.detectors.frame_context import FrameContext
from edgeface.io.frames import load_rgb
from edgeface.ops.boxes import compute_box_iou
from edgeface.training.context import TrainingContext
from edgeface.training.data.sources import SourceType, is_background
from edgeface.training.negative_mining import create_mining_settings
from edgeface.utils.parallel import parallel_map
from edgeface.utils.progress import create_progress_bar

FALSE_POSITIVES_PER_IMAGE = 0.006
"""The target rate in negative images, at a confidence threshold of 0.5."""
RIGID_TEMPLATE_FALSE_POSITIVES_PER_IMAGE = 0.03
"""At the lower rate, a rigid template would have a very low recall."""
MAX_IMAGE_COUNT = 1500
MATCH_IOU_THRESHOLD = 0.5

type DetectFunction = Callable[[FrameContext], Detections]


def compute_logit_offset(
    context: TrainingContext, detect: DetectFunction, false_positives_per_image: float = FALSE_POSITIVES_PER_IMAGE
) -> float:
    """Return the non-negative offset to subtract from the logits of `detect` to meet a false-positive rate.

    Every detection in a held-out negative image counts, including those that the teacher agrees with: most of those
    are animals.
    """
    results = _detect_in_held_out_images(context, detect, ["negatives"])
    scores = np.sort(np.concatenate([detections.scores for _, detections in results]))[::-1]
    allowed_count = int(false_positives_per_image * len(results))
    if allowed_count >= len(scores):
        return 0
    return max(float(scores[allowed_count]) + 1e-3, 0)


def compute_detector_logit_offset(
    context: TrainingContext, detector_name: str, false_positives_per_image: float = FALSE_POSITIVES_PER_IMAGE
) -> float:
    """Apply `compute_logit_offset` to a detector whose models are in the context's output directory."""
    cascade = get_cascade(Detector(detector_name, models=context.output_directory))
    return compute_logit_offset(
        context, lambda frame: cascade.detect_in_regions(frame, cascade.full_frame_region, 0), false_positives_per_image
    )


def fit_calibration_weights(context: TrainingContext, detect: DetectFunction) -> np.ndarray:
    """Fit a logistic regression that predicts from a detection's scores whether it is a face.

    Args:
        detect: Returns detections with (N,) or (N, K) scores.

    Returns:
        (K + 1,) weights, of which the last is the bias.
    """
    feature_rows, label_rows = [], []
    for image, detections in _detect_in_held_out_images(context, detect, ["labels", "unlabeled", "negatives"]):
        ious = compute_box_iou(detections.boxes, image.boxes[~image.ignored]).max(1, initial=0)
        is_face = ious > MATCH_IOU_THRESHOLD
        is_unambiguous = is_face | is_background(detections.boxes, image)
        # The bias is a feature, so that it is regularized too: a few images may give no false positive at all.
        feature_rows.append(np.column_stack([detections.scores, np.ones(len(is_face))])[is_unambiguous])
        label_rows.append(is_face[is_unambiguous])
    features, labels = np.concatenate(feature_rows), np.concatenate(label_rows)
    # scikit-learn requires both classes. Rows of zeros supply them without affecting the weights.
    features, labels = np.vstack([features, np.zeros((2, features.shape[1]))]), np.append(labels, [False, True])
    return LogisticRegression(fit_intercept=False, solver="newton-cholesky").fit(features, labels).coef_[0]


def _detect_in_held_out_images(
    context: TrainingContext, detect: DetectFunction, source_types: list[SourceType]
) -> list[tuple[AnnotatedImage, Detections]]:
    all_images = [image for source_type in source_types for image in context.images[source_type]]
    images = [image for image in all_images if image.held_out] or all_images
    images = images[:: math.ceil(len(images) / MAX_IMAGE_COUNT)]
    settings = create_mining_settings(context)
    detections = parallel_map(
        lambda image: detect(FrameContext(load_rgb(image.path), settings)), images, context.thread_count
    )
    return list(zip(create_progress_bar(images, "calibrating"), detections))
