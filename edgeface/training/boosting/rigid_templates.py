"""Training rigid templates of boosted rectangle features, for `vj` and `headhunter`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgeface import _core
from edgeface.detectors.boosted_templates import BoostedTemplate, BoostedTemplateStage
from edgeface.detectors.sliding_window import SlidingWindowConfig
from edgeface.inference.model_files import write_arrays
from edgeface.training.boosting.booster import TreeConfig
from edgeface.training.boosting.forest import ForestArrays, count_trees, score_without_rejection, train_forest
from edgeface.training.calibration import RIGID_TEMPLATE_FALSE_POSITIVES_PER_IMAGE, compute_detector_logit_offset
from edgeface.training.context import TrainingContext
from edgeface.training.data.sampling import sample_stratified, select_highest
from edgeface.training.negative_mining import NEGATIVE_AUGMENTATION, create_mining_settings, mine_npd_negatives
from edgeface.training.template_samples import (
    CALIBRATION_MIN_FACE_SIZE,
    NO_SCORE_THRESHOLD,
    PoseRange,
    fit_score_calibration,
    mine_negative_windows,
    sample_positive_windows,
)

FEATURE_COUNT = 4080
FEATURE_ROW_BYTES = 4096
"""The features are followed by zeros, with which a split compares a single feature."""
SAMPLES_PER_CLASS = 50_000
MINED_IMAGES_PER_ROUND = 2500
NPD_NEGATIVE_BATCH_COUNT = 6
"""The number of batches of NPD's false positives from which a round selects hard negatives."""
IDENTITY_CALIBRATION = np.array([1.0, 0.0])

_OFFSET_COLUMN, _WEIGHT_COLUMNS = 1, [6, 11]


@dataclass(frozen=True, kw_only=True)
class TemplateConfig:
    stage_class: type[BoostedTemplateStage]
    model_config: SlidingWindowConfig
    pose_ranges: dict[str, PoseRange]
    """One template is trained for each. The keys are part of the file names."""
    sample_features: Callable[[int, np.random.Generator], np.ndarray]
    """Returns (count, 12) random features: a channel, an offset, and x1, y1, x2, y2 and a weight for two rectangles."""
    tree_depth: int
    round_tree_counts: tuple[int, ...]
    """The total number of trees after each round."""
    learning_rate: float
    miss_rate: float
    min_trees_for_npd_negatives: float = math.inf
    """From this number of trees on, NPD's false positives are candidates for hard negatives too."""


def train_templates(context: TrainingContext, config: TemplateConfig) -> None:
    """Train and calibrate one template for each pose range, and write them to the output directory."""
    detector_name, templates = config.stage_class.model_name, {}
    for pose_name in config.pose_ranges:
        name, trainer = f"{detector_name}-{pose_name}", _TemplateTrainer(context, config, pose_name)
        templates[name] = context.checkpoints.load_or_compute(name, trainer.train)

    def write_templates(logit_offset: float) -> None:
        for name, arrays in templates.items():
            calibrated_arrays = arrays | {"blend": arrays["blend"] - (0, logit_offset)}
            write_arrays(context.output_directory / f"{name}.npz", calibrated_arrays, config.model_config.to_stored())

    write_templates(0)
    write_templates(compute_detector_logit_offset(context, detector_name, RIGID_TEMPLATE_FALSE_POSITIVES_PER_IMAGE))


def sample_intervals(
    count: int, axis_length: int, max_length: np.ndarray | int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (count,) starts and log-uniform lengths of integer intervals that fit within `axis_length`."""
    lengths = np.exp(rng.random(count) * np.log(np.add(max_length, 1))).astype(int)
    return rng.integers(axis_length - lengths + 1), lengths


class _TemplateTrainer:
    def __init__(self, context: TrainingContext, config: TemplateConfig, pose_name: str) -> None:
        self._context, self._config, self._model_config = context, config, config.model_config
        self._name, self._pose_range = f"{config.stage_class.model_name} {pose_name}", config.pose_ranges[pose_name]
        self._samples_per_class = context.scale_by_effort(SAMPLES_PER_CLASS, 1000)

    def train(self) -> dict[str, np.ndarray]:
        context, config = self._context, self._config
        self._initialize_features(context.create_rng(self._name))
        tree_config = TreeConfig(
            column_count=1,
            row_count=1,
            plane_families=(0,) * FEATURE_COUNT,
            depth=config.tree_depth,
            oblivious=False,
            candidate_count=max(context.scale_by_effort(6000), 300),
            sample_count=context.scale_by_effort(4096, 512),
        )
        total_count = context.scale_by_effort(config.round_tree_counts[-1], 16)
        forest = train_forest(
            context,
            self._name,
            tree_config,
            round_tree_counts=sorted({min(count, total_count) for count in config.round_tree_counts}),
            learning_rate=config.learning_rate,
            sample_positives=self._sample_positives,
            mine_negatives=self._mine_negatives,
            miss_rate=config.miss_rate,
            drop_missed_positives=True,
        )
        gain, bias = fit_score_calibration(context, self._build_stage(forest))
        return {**forest, "features": self._features, "blend": np.array([gain, bias])}

    def _initialize_features(self, rng: np.random.Generator) -> None:
        """Sample the features, and scale each so that its values on faces span 80% of the quantization levels."""
        self._features = self._config.sample_features(FEATURE_COUNT, rng).astype(np.float32)
        values = self._evaluate_features(self._sample_positive_windows(False, 2000, rng))
        lows, highs = np.quantile(values, (0.005, 0.995), axis=0)
        scales = 0.8 * _core.RECT_LEVELS / np.maximum(highs - lows, 1e-3)
        self._features[:, _WEIGHT_COLUMNS] *= scales[:, None]
        self._features[:, _OFFSET_COLUMN] = 0.1 * _core.RECT_LEVELS - lows * scales

    def _build_stage(self, forest: ForestArrays) -> BoostedTemplateStage:
        stage_class = self._config.stage_class
        arrays = {**forest, "features": self._features, "blend": IDENTITY_CALIBRATION}
        template = BoostedTemplate(stage_class.uses_haar_features, self._model_config.window_side, arrays)
        settings = create_mining_settings(self._context, CALIBRATION_MIN_FACE_SIZE)
        return stage_class(settings, ([template], self._model_config))

    def _evaluate_features(self, windows: np.ndarray) -> np.ndarray:
        features = _core.RectangleFeatures(
            self._config.stage_class.uses_haar_features, self._model_config.window_side, self._features
        )
        return features.compute_values(windows)

    def _compute_feature_rows(self, windows: np.ndarray) -> np.ndarray:
        rows = np.zeros((len(windows), FEATURE_ROW_BYTES), np.uint8)
        for start in range(0, len(windows), 256):
            batch = slice(start, start + 256)
            rows[batch, :FEATURE_COUNT] = self._evaluate_features(windows[batch]).clip(0, _core.RECT_LEVELS - 1)
        return rows

    def _sample_positive_windows(self, held_out: bool, count: int, rng: np.random.Generator) -> np.ndarray:
        return sample_positive_windows(
            self._context, self._model_config, self._pose_range, max_shift=1, held_out=held_out, count=count, rng=rng
        )

    def _sample_positives(self, held_out: bool, rng: np.random.Generator) -> np.ndarray:
        count = self._samples_per_class // 5 if held_out else self._samples_per_class
        return self._compute_feature_rows(self._sample_positive_windows(held_out, count, rng))

    def _select_hardest(self, forest: ForestArrays, windows: np.ndarray, count: int) -> np.ndarray:
        return windows[select_highest(score_without_rejection(forest, self._compute_feature_rows(windows)), count)]

    def _sample_npd_negatives(self, forest: ForestArrays, rng: np.random.Generator) -> np.ndarray:
        """Return hard windows among NPD's false positives, which are already mined and include many hands and ears."""
        dataset = mine_npd_negatives(self._context)
        indices = sample_stratified(dataset.compute_sampling_weights(), self._samples_per_class, rng)
        windows = dataset.render(
            dataset.sample_augmentations(indices, NEGATIVE_AUGMENTATION, rng),
            face_size=self._model_config.face_heights[0],
            window=self._model_config.window_size,
            input_format="cells",
            distortion=0.1,
            rng=rng,
        )
        return self._select_hardest(forest, windows, self._samples_per_class // 8)

    def _mine_negatives(self, forest: ForestArrays, rng: np.random.Generator) -> np.ndarray:
        """Return the features of the hardest among the previous round's negatives and the new false positives."""
        context, tree_count, checkpoint_name = self._context, count_trees(forest), f"{self._name} negatives"
        checkpoint = context.checkpoints.load(checkpoint_name)
        if checkpoint and checkpoint["tree_count"] == tree_count:
            return self._compute_feature_rows(checkpoint["windows"])
        false_positives = mine_negative_windows(
            context,
            (self._name, tree_count),
            self._build_stage(forest),
            score_threshold=NO_SCORE_THRESHOLD if tree_count else None,
            image_count=context.scale_by_effort(MINED_IMAGES_PER_ROUND, 50),
        )
        candidates = [false_positives, checkpoint["windows"]] if checkpoint else [false_positives]
        if tree_count >= self._config.min_trees_for_npd_negatives:
            candidates += [self._sample_npd_negatives(forest, rng) for _ in range(NPD_NEGATIVE_BATCH_COUNT)]
        windows = self._select_hardest(forest, np.concatenate(candidates), self._samples_per_class)
        context.checkpoints.save(checkpoint_name, {"tree_count": tree_count, "windows": windows})
        return self._compute_feature_rows(windows)
