"""Training one soft cascade of ferns, with hard negative mining, and its bounding-box regression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from edgeface import _core
from edgeface.datasets.annotations import AnnotatedImage
from edgeface.detectors.npd import FernScanConfig
from edgeface.ops.boxes import compute_box_centers, compute_face_sizes
from edgeface.training.boosting.booster import FeatureMatrix, TreeConfig, fit_regression_fern
from edgeface.training.boosting.ferns import Ferns, extend_ferns
from edgeface.training.boosting.rejection_thresholds import FERNS_PER_GROUP, ThresholdCalibrator
from edgeface.training.context import TrainingContext
from edgeface.training.data.augmentation import AugmentationConfig
from edgeface.training.data.sampling import sample_stratified
from edgeface.training.data.sources import is_background
from edgeface.training.negative_mining import map_mining_images
from edgeface.utils.progress import create_progress_bar

NPD_PLANE_FAMILIES = (0, 0, 0, 0, 1, 1, 1, 1, 2, 2)
"""The families of NPD's feature planes: log luma, log gradient energy and chroma."""
MISS_RATES = np.array((0.005, 0.01, 0.015, 0.02, 0.03, 0.045, 0.06, 0.09, 0.13, 0.2), np.float32)
"""The model stores one row of rejection thresholds for each of these miss rates."""
MAX_WINDOWS_PER_IMAGE = 120


@dataclass(frozen=True, kw_only=True)
class FernCascadeConfig:
    name: str
    """Names the checkpoint and seeds the sampling."""
    model_config: FernScanConfig
    round_fern_counts: tuple[int, ...]
    """The total number of ferns after each round. Each round has new positives and negatives."""
    samples_per_class: int
    regression_fern_count: int
    """For each of x, y and log size."""
    training_miss_rate: float
    """The miss rate of the thresholds with which negatives are mined."""
    hard_augmentation_scale: float = 0
    miss_rate_scale: float = 1
    """Multiplies `MISS_RATES`."""


class PreviousCascade(NamedTuple):
    """A trained cascade. The faces that it scores above `score_threshold` are left out of the next one's training."""

    ferns: Ferns
    score_threshold: int


class FernCascadeTrainer:
    def __init__(
        self, context: TrainingContext, config: FernCascadeConfig, previous: PreviousCascade | None = None
    ) -> None:
        self._context, self._config, self._previous = context, config, previous
        self._model_config = config.model_config
        self._samples_per_class = context.scale_by_effort(config.samples_per_class, 1000)
        column_count, row_count = config.model_config.window_size
        self._tree_config = TreeConfig(
            column_count=column_count,
            row_count=row_count,
            plane_families=NPD_PLANE_FAMILIES,
            depth=_core.FERN_DEPTH,
            oblivious=True,
            candidate_count=max(context.scale_by_effort(10_000), 200),
            sample_count=context.scale_by_effort(49_152, 512),
        )

    def train(self) -> dict[str, np.ndarray]:
        """Return the cascade's arrays under the keys of the model file, resuming after the last completed round."""
        context, config = self._context, self._config
        total_count = context.scale_by_effort(config.round_fern_counts[-1], FERNS_PER_GROUP)
        fern_counts = sorted({min(count, total_count) for count in config.round_fern_counts})
        calibrator = ThresholdCalibrator(
            context, config.model_config, fern_counts[-1] // FERNS_PER_GROUP, config.hard_augmentation_scale
        )
        if self._previous:
            calibrator.remove_detected_faces(*self._previous)
        ferns = Ferns(*context.checkpoints.load(config.name) or ())
        with create_progress_bar(None, config.name, fern_counts[-1], len(ferns.splits)) as progress_bar:
            for fern_count in fern_counts:
                if fern_count <= len(ferns.splits):
                    continue
                rng = context.create_rng(config.name, fern_count)
                (thresholds,) = calibrator.compute_thresholds(ferns, [config.training_miss_rate])
                positives, _ = self._sample_positives(max_shift=1.1, max_zoom=0.26, rng=rng)
                negatives = self._mine_negatives(ferns, thresholds, progress_bar)
                if not len(negatives):
                    break
                # The thresholds reject the lowest-scoring faces anyway, so those are not trained on.
                budget_fraction = calibrator.compute_budget_fraction(len(thresholds))
                dropped_count = int(len(positives) * 2 * budget_fraction * config.training_miss_rate)
                positives = positives[np.argsort(ferns.compute_scores(positives), kind="stable")[dropped_count:]]
                ferns = extend_ferns(
                    ferns,
                    fern_count,
                    positives=positives,
                    negatives=negatives,
                    config=self._tree_config,
                    rng=rng,
                    progress_bar=progress_bar,
                )
                context.checkpoints.save(config.name, tuple(ferns))
        return {
            "tests": ferns.splits.astype(np.int16),
            "leaves": ferns.leaves,
            "cuts": calibrator.compute_thresholds(ferns, np.minimum(config.miss_rate_scale * MISS_RATES, 0.9)),
            **self._train_box_regression(ferns),
        }

    def _sample_positives(
        self, *, max_shift: float, max_zoom: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return features and boxes of faces, misaligned by up to `max_shift` pixels and `max_zoom` octaves."""
        dataset, face_size = self._context.positives, self._model_config.face_heights[0]
        augmentation = AugmentationConfig(
            shift=max_shift / face_size,
            zoom=max_zoom,
            roll=30,
            uniform=True,
            distortion=0.3,
            hard_augmentation_scale=self._config.hard_augmentation_scale,
        )
        # Very small faces have too little detail for this window.
        size_weights = np.interp(compute_face_sizes(dataset.records["box"]), (12, 24), (0.1, 1.0))
        count = self._samples_per_class * (2 if self._previous else 1)
        indices = sample_stratified(dataset.compute_sampling_weights() * size_weights, count, rng)
        samples = dataset.sample_augmentations(indices, augmentation, rng)
        features = dataset.render(
            samples,
            face_size=face_size,
            window=self._model_config.window_size,
            input_format="npd",
            distortion=augmentation.distortion,
            rng=rng,
        )
        if not self._previous:
            return features, samples.boxes
        scores = self._previous.ferns.compute_scores(features)
        is_missed = scores <= max(self._previous.score_threshold, np.quantile(scores, 0.1))
        return features[is_missed], samples.boxes[is_missed]

    def _mine_negatives(self, ferns: Ferns, thresholds: np.ndarray, progress_bar: tqdm) -> np.ndarray:
        """Return features of background windows that pass `ferns`. Only a second cascade may run out of them."""
        no_ferns = Ferns().build_scorer()
        scanner = _core.FernScanner(ferns.build_scorer(), no_ferns, no_ferns, no_ferns, self._model_config.face_aspect)
        # The first ferns pass so many windows that a small region of each image is enough.
        region_side = 60 + 10 * len(ferns.splits)

        def mine_image(image: AnnotatedImage, rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            min_face_size = 14 * 2 ** rng.uniform(0, 1) * max(1, max(rgb.shape) / 700)
            origin = rng.uniform(0, np.maximum(np.subtract(rgb.shape[1::-1], region_side), 0))
            region = np.array([[*origin, *(origin + region_side), 0, 1e6]])
            schedule = _core.ScaleSchedule(min_face_size, self._model_config.scale_factor)
            boxes, _, features = scanner.scan_windows(_core.Pyramid(rgb, 0), region, schedule, thresholds)
            indices = rng.permutation(len(boxes))[:MAX_WINDOWS_PER_IMAGE]
            return features[indices[is_background(boxes[indices], image)]]

        features_by_image, negative_count = [], 0
        seed_key = (self._config.name, len(thresholds))
        for features in map_mining_images(self._context, seed_key, mine_image, pass_count=2):
            features_by_image.append(features)
            negative_count += len(features)
            if negative_count >= self._samples_per_class:
                break
        if not negative_count and not (self._previous and len(thresholds)):
            raise ValueError("the cascade has no false positives left to train on: add --negatives, or lower --effort")
        progress_bar.set_postfix(negatives_per_image=round(negative_count / len(features_by_image), 1))
        return np.concatenate(features_by_image)

    def _train_box_regression(self, ferns: Ferns) -> dict[str, np.ndarray]:
        """Train ferns that predict a face's x, y and log size relative to its window."""
        rng = self._context.create_rng(self._config.name, "shifts")
        fern_count = self._context.scale_by_effort(self._config.regression_fern_count, FERNS_PER_GROUP)
        features, boxes = self._sample_positives(max_shift=2.4, max_zoom=0.5, rng=rng)
        scores = ferns.compute_scores(features)
        is_likely_to_pass = scores >= np.quantile(scores, 0.5 if self._previous else 0.3)
        matrix = FeatureMatrix(features[is_likely_to_pass], self._tree_config)
        targets = np.column_stack([compute_box_centers(boxes), np.log(compute_face_sizes(boxes))])[is_likely_to_pass]
        sample_count = self._tree_config.sample_count // 4
        regressors = [
            [fit_regression_fern(matrix, residuals, sample_count, _core.BOX_DELTA_UNIT, rng) for _ in range(fern_count)]
            for residuals in create_progress_bar(targets.T.copy(), "box regression")
        ]
        return {
            "shift_tests": np.array([[splits for splits, _ in regressor] for regressor in regressors], np.int16),
            "shift_leaves": np.array([[leaves for _, leaves in regressor] for regressor in regressors], np.int8),
        }
