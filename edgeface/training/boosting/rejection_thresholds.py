"""The rejection thresholds of a soft cascade of ferns, calibrated on held-out faces."""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from edgeface import _core
from edgeface.detectors.npd import FernScanConfig
from edgeface.ops.boxes import compute_face_sizes
from edgeface.training.boosting.ferns import Ferns
from edgeface.training.context import TrainingContext
from edgeface.training.data.augmentation import AugmentationConfig
from edgeface.training.data.sampling import sample_stratified

FERNS_PER_GROUP = _core.FERNS_PER_THRESHOLD
"""A rejection threshold is tested after each group."""
HELD_OUT_FACE_COUNT = 20_000
MIN_FACE_SIZE = 20


class ThresholdCalibrator:
    """Holds each held-out face as a scan sees it: in the four nearest windows of the two nearest pyramid levels.

    Args:
        group_count: The number of groups that the complete cascade has.
    """

    def __init__(
        self, context: TrainingContext, model_config: FernScanConfig, group_count: int, hard_augmentation_scale: float
    ) -> None:
        self._group_count = group_count
        rng, dataset, face_size = context.create_rng("judge"), context.positives, model_config.face_heights[0]
        held_out_weights = dataset.compute_sampling_weights(held_out=True)
        weights = held_out_weights * (compute_face_sizes(dataset.records["box"]) >= MIN_FACE_SIZE)
        face_count = context.scale_by_effort(HELD_OUT_FACE_COUNT, 500)
        indices = sample_stratified(weights if weights.any() else held_out_weights, face_count, rng)
        augmentation = AugmentationConfig(
            shift=0, zoom=0, roll=15, distortion=0.3, hard_augmentation_scale=hard_augmentation_scale
        )
        samples = dataset.sample_augmentations(indices, augmentation, rng)

        windows, level_phases = [], rng.random(face_count)
        for level in (0, 1):
            grid_phases = rng.random((face_count, 2))
            for grid_corner in itertools.product((0, 1), repeat=2):
                poses = samples.poses.copy()
                poses[:, 2] *= model_config.scale_factor ** (level_phases - level)
                poses[:, :2] += (grid_phases - grid_corner) * 2 * poses[:, 2:3] / face_size
                features = dataset.render(
                    replace(samples, poses=poses),
                    face_size=face_size,
                    window=model_config.window_size,
                    input_format="npd",
                    distortion=0,
                    # Equal seeds give a face the same occluder in all of its windows.
                    rng=context.create_rng("the same veil in every window"),
                )
                windows.append(features)
        self._windows = np.array(windows)
        """(windows, faces, features)."""

    def remove_detected_faces(self, ferns: Ferns, score_threshold: int) -> None:
        """Keep only the faces that `ferns` score below `score_threshold`, and at least the lowest-scoring one."""
        best_scores = self._score_windows(ferns.build_scorer()).max(0)
        is_kept = (best_scores < score_threshold) | (best_scores == best_scores.min())
        self._windows = np.ascontiguousarray(self._windows[:, is_kept])

    def compute_budget_fraction(self, group_count: int) -> float:
        """Return the fraction of the total miss rate that the first `group_count` groups may use."""
        logarithmic_term = 0.9 * np.log1p(group_count) / np.log1p(self._group_count)
        return float(logarithmic_term + 0.1 * (group_count / self._group_count) ** 2)

    def compute_thresholds(self, ferns: Ferns, miss_rates: np.ndarray | list[float]) -> np.ndarray:
        """Return (len(miss_rates), groups) int16 thresholds. A face is missed when all of its windows are rejected."""
        group_count = len(ferns.splits) // FERNS_PER_GROUP
        thresholds = np.zeros((len(miss_rates), group_count), np.int16)
        scores_by_rate = np.zeros((len(miss_rates), *self._windows.shape[:2]))
        for group in range(group_count):
            scorer = ferns.build_scorer(group * FERNS_PER_GROUP, (group + 1) * FERNS_PER_GROUP)
            scores_by_rate += self._score_windows(scorer)
            for row, (miss_rate, scores) in enumerate(zip(miss_rates, scores_by_rate)):
                best_scores = np.sort(scores.max(0))
                allowed_miss_count = int(miss_rate * self.compute_budget_fraction(group + 1) * len(best_scores))
                thresholds[row, group] = best_scores[max(allowed_miss_count, np.isinf(best_scores).sum())]
                scores[scores < thresholds[row, group]] = -np.inf
        return thresholds

    def _score_windows(self, scorer: _core.Ferns) -> np.ndarray:
        window_count, face_count, feature_count = self._windows.shape
        return scorer.compute_scores(self._windows.reshape(-1, feature_count)).reshape(window_count, face_count)
