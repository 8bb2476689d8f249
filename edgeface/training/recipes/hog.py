"""The recipe of `hog`: a linear SVM on HOG features, with rounds of multi-scale hard negative mining."""

from __future__ import annotations

import functools

import numpy as np
from sklearn.linear_model import SGDClassifier

from edgeface import _core, _training
from edgeface.detectors.hog import Hog
from edgeface.detectors.model_config import SizePenalty
from edgeface.detectors.sliding_window import SlidingWindowConfig
from edgeface.inference.model_files import write_arrays
from edgeface.training.calibration import RIGID_TEMPLATE_FALSE_POSITIVES_PER_IMAGE, compute_detector_logit_offset
from edgeface.training.context import TrainingContext
from edgeface.training.data.sampling import select_highest
from edgeface.training.negative_mining import create_mining_settings
from edgeface.training.template_samples import (
    CALIBRATION_MIN_FACE_SIZE,
    PoseRange,
    fit_score_calibration,
    mine_negative_windows,
    sample_positive_windows,
)

MODEL_CONFIG = SlidingWindowConfig(
    face_heights=(28,),
    window_size=(2 * _core.HOG_SPAN, 2 * _core.HOG_SPAN),
    size_penalty=SizePenalty(logit_per_octave=1.0, saturation_size=96.0),
    scale_factor=1.25,
    stride=2,
    tile_multiple=2,
    contrast_stretched=True,
)
POSE_RANGE = PoseRange(max_yaw=0.22)
POSITIVE_COUNT = 20_000
NEGATIVE_COUNT = 45_000
MINED_IMAGES_BY_ROUND = (1000, 1000, 2000, 3000, 4000)
DROPPED_POSITIVE_FRACTION = 0.2
"""Later rounds leave out this fraction of the lowest-scoring faces, which one linear template cannot fit."""
MINING_SCORE_THRESHOLD = -1.0
"""The SVM's margin."""
L2_REGULARIZATION = 1e-3
EPOCH_COUNT = 8


def train_detector(context: TrainingContext) -> None:
    # The SVM is an array of weights, followed by the bias.
    svm, negatives = np.zeros(_core.HOG_FEATURES + 1), None
    for round_index in range(len(MINED_IMAGES_BY_ROUND)):
        train_round = functools.partial(_train_round, context, round_index, svm, negatives)
        svm, negatives = context.checkpoints.load_or_compute(f"hog {round_index}", train_round)

    stage = Hog(create_mining_settings(context, CALIBRATION_MIN_FACE_SIZE), (svm, MODEL_CONFIG))
    gain, bias = fit_score_calibration(context, stage, MINING_SCORE_THRESHOLD)
    svm = np.append(gain * svm[:-1], gain * svm[-1] + bias).astype(np.float32)
    path = context.output_directory / "hog.npz"
    write_arrays(path, {"svm": svm}, MODEL_CONFIG.to_stored())
    svm[-1] -= compute_detector_logit_offset(context, "hog", RIGID_TEMPLATE_FALSE_POSITIVES_PER_IMAGE)
    write_arrays(path, {"svm": svm}, MODEL_CONFIG.to_stored())


def _train_round(
    context: TrainingContext, round_index: int, svm: np.ndarray, previous_negatives: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return a new SVM and the negative windows that it was trained on. The first round has random negatives."""
    positives = sample_positive_windows(
        context,
        MODEL_CONFIG,
        POSE_RANGE,
        max_shift=1.5,
        held_out=False,
        count=context.scale_by_effort(POSITIVE_COUNT, 500),
        rng=context.create_rng("hog", round_index),
    )
    negatives = mine_negative_windows(
        context,
        ("hog", round_index),
        Hog(create_mining_settings(context), (svm, MODEL_CONFIG)),
        score_threshold=None if previous_negatives is None else MINING_SCORE_THRESHOLD,
        image_count=context.scale_by_effort(MINED_IMAGES_BY_ROUND[round_index], 50),
    )
    if previous_negatives is not None:
        positives = _select_top_windows(positives, svm, round(len(positives) * (1 - DROPPED_POSITIVE_FRACTION)))
        candidates = np.concatenate([previous_negatives, negatives])
        negatives = _select_top_windows(candidates, svm, context.scale_by_effort(NEGATIVE_COUNT, 1000))

    features = _training.compute_hog_features(np.concatenate([positives, negatives]))
    mean_features = features.mean(0)
    features -= mean_features
    classifier = SGDClassifier(
        loss="hinge",
        alpha=L2_REGULARIZATION,
        max_iter=EPOCH_COUNT,
        tol=None,
        average=2 * len(features),
        random_state=round_index,
    )
    classifier.fit(features, np.arange(len(features)) < len(positives))
    weights = classifier.coef_[0]
    return np.append(weights, classifier.intercept_[0] - weights @ mean_features), negatives


def _select_top_windows(windows: np.ndarray, svm: np.ndarray, count: int) -> np.ndarray:
    weights = svm[:-1].astype(np.float32)
    scores = np.concatenate([_training.compute_hog_features(batch) @ weights for batch in np.array_split(windows, 64)])
    return windows[select_highest(scores, count)]
