"""NPD: a soft cascade of ferns proposes boxes, and deep quadratic trees score them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeface import _core
from edgeface.detectors.detections import Detections, NmsConfig
from edgeface.detectors.frame_context import FrameContext
from edgeface.detectors.model_config import ModelConfig, get_model_path, load_arrays, stored_field
from edgeface.detectors.settings import SearchSettings
from edgeface.detectors.stage import Stage
from edgeface.inference.model_files import wrap_model_errors
from edgeface.ops.boxes import compute_face_sizes
from edgeface.utils.parallel import map_in_batches
from edgeface.utils.validation import check_number

LARGE_FACE_FACTOR = 2.2
"""From `min_face` times this up, a preset's `small_face_penalty` does not apply."""
FIRST_LEVEL_FACTOR = 1.16
"""The face height of the first pyramid level over `min_face`. A level also detects slightly smaller faces."""
STANDALONE_MISS_RATE_FACTOR = 3
"""Scales the preset's `miss_rate` for the deep trees, which cannot use the weak proposals that a network can."""
SCORE_SCALE_MISS_RATES = (0.015, 0.09)
"""Proposal scores are -2 or more at the last rejection threshold of the first miss rate, and 0 at the second's."""

OCCLUSION_CASCADE_PREFIX = "hard_"
"""The prefix of the stored arrays of the second cascade, which detects occluded faces."""
OCCLUSION_CASCADE_MISS_RATE = 0.02
OCCLUSION_CASCADE_MIN_FACE_FACTOR = 2.8

TEST_TIME_BOX_OFFSETS = np.array([(0, 0, 0), *itertools.product((-0.03, 0.03), (-0.03, 0.03), (-0.045, 0.045))])
"""(9, 3) offsets of x, y and size, as fractions of the face size. `DeepTrees` averages its score over them."""
DEEP_TREES_BATCH_SIZE = 128
SIZE_FEATURE_RANGE = (30, 90)
"""The face sizes, in pixels, between which the size is a feature of the final score."""


@dataclass(frozen=True, kw_only=True)
class NpdPreset:
    """The operating point of the fern cascade for one value of the `preset` option."""

    miss_rate: float
    """The fraction of hard held-out faces that the rejection thresholds may reject."""
    small_face_penalty: float
    """By how many leaf steps the thresholds rise for each halving of the face size."""
    iou_threshold: float = 0.5
    """Of the NMS on the proposals, unless the model has a higher `min_iou_threshold`."""
    finds_occluded_faces: bool = True
    """Whether the second cascade runs."""


_ACCURATE = NpdPreset(miss_rate=0.022, small_face_penalty=40)
PRESETS = {
    "fast": NpdPreset(miss_rate=0.05, small_face_penalty=30, iou_threshold=0.4, finds_occluded_faces=False),
    "balanced": NpdPreset(miss_rate=0.033, small_face_penalty=40, iou_threshold=0.43),
    "accurate": _ACCURATE,
    "thorough": _ACCURATE,
}


@dataclass(frozen=True, kw_only=True)
class FernScanConfig(ModelConfig):
    """The configuration of `npd-head`."""

    scale_factor: float = stored_field("ratio", default=math.sqrt(2))
    """The ratio between the scales of two adjacent pyramid levels."""
    min_iou_threshold: float = stored_field("overlap", default=0.0)
    """The IoU up to which two proposals stay separate in every preset."""
    edge_bonus: int = stored_field("edge_bonus", default=0)
    """By how many leaf steps the thresholds fall for a face that the bottom of the frame truncates.

    It counts twice for a face that is taller than the frame."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("ratio", self.scale_factor, 1.05, 8)
        check_number("overlap", self.min_iou_threshold, 0, 1)
        check_number("edge_bonus", self.edge_bonus, 0, 1000, int)
        if (*self.face_heights, *self.window_size) != _core.FERN_WINDOW:
            raise ValueError(f"its face height and window must be {_core.FERN_WINDOW}, which the core scans")


class DeepTrees:
    """The boosted quadratic trees of the NPD paper, from the `arrays` and the `config` of `npd-deep`."""

    def __init__(self, arrays: dict[str, np.ndarray], config: ModelConfig) -> None:
        self._config = config
        splits = np.stack([arrays["tests"][name] for name in ("a", "b", "low", "span")], -1)
        self._forest = _core.Forest(splits, arrays["leaves"], arrays["cuts"], _core.get_patch_size(*config.window_size))
        half_size = np.array([config.face_aspect, 1]) / 2
        translations, growth = TEST_TIME_BOX_OFFSETS[:, [0, 1, 0, 1]], TEST_TIME_BOX_OFFSETS[:, 2:]
        self._box_offsets = (translations + growth * (*-half_size, *half_size)).astype(np.float32)

    def compute_scores(
        self, frame: FrameContext, boxes: np.ndarray, face_sizes: np.ndarray, threads: int
    ) -> np.ndarray:
        """Return the (N,) scores of (N, 4) xyxy `boxes` with these (N,) `face_sizes`; -inf for a rejected box."""
        pyramid = frame.get_pyramid(self._config)

        def score_batch(offset_boxes: np.ndarray) -> np.ndarray:
            patches = pyramid.extract_npd_patches(offset_boxes, self._config.crop_spec)
            return self._forest.compute_scores(patches).reshape(-1, len(TEST_TIME_BOX_OFFSETS)).mean(1)

        offset_boxes = boxes[:, None] + self._box_offsets * face_sizes[:, None, None]
        return map_in_batches(score_batch, offset_boxes, DEEP_TREES_BATCH_SIZE, threads)


class Npd(Stage):
    """As the first of several stages it runs only the ferns. `preset` replaces the one that the options name."""

    nms = NmsConfig(iou_threshold=0.2, iomin_threshold=0.4)
    min_face_factor = 1.0
    """The scan starts at `min_face` times this. A later stage that detects the smaller faces itself may raise it."""

    def __init__(self, settings: SearchSettings, preset: NpdPreset | None = None) -> None:
        super().__init__(settings)
        self._preset = preset or PRESETS[settings.options.preset]
        path = get_model_path("npd-head.npz", settings.options)
        arrays, self.config = load_arrays(path, FernScanConfig)
        with wrap_model_errors(path):
            self._standalone_proposer, self._cascade_proposer = self._create_proposers(arrays)

    def prepare(self, previous_stages: Sequence[Stage], is_last: bool) -> None:
        if is_last or previous_stages:
            path = get_model_path("npd-deep.npz", self.settings.options)
            arrays, config = load_arrays(path, ModelConfig)
            with wrap_model_errors(path):
                self._deep_trees = DeepTrees(arrays, config)
                self._calibration_weights = arrays["blend"].reshape(4)

    def build_pyramid(self, frame: FrameContext) -> None:
        frame.get_pyramid(self.config)

    def propose(self, frame: FrameContext, regions: np.ndarray) -> Detections:
        return self._run_proposer(self._cascade_proposer, frame, regions)

    def scan(self, frame: FrameContext, regions: np.ndarray, logit_threshold: float) -> Detections:
        candidates = self.compute_score_features(frame, regions, self._deep_trees)
        return self.calibrate_scores(candidates, self._calibration_weights, logit_threshold)

    def compute_score_features(self, frame: FrameContext, regions: np.ndarray, deep_trees: DeepTrees) -> Detections:
        """Return the proposals that pass `deep_trees`, with (N, 3) scores: the ferns', the trees' and log2 size."""
        boxes, fern_scores, _ = self._run_proposer(self._standalone_proposer, frame, regions)
        face_sizes = compute_face_sizes(boxes, self.config.face_aspect)
        tree_scores = deep_trees.compute_scores(frame, boxes, face_sizes, self.settings.options.threads)
        features = np.column_stack([fern_scores, tree_scores, np.log2(face_sizes.clip(*SIZE_FEATURE_RANGE))])
        return Detections(boxes, features).take(np.isfinite(tree_scores))

    def calibrate_scores(self, candidates: Detections, weights: np.ndarray, logit_threshold: float) -> Detections:
        """Convert the result of `compute_score_features` to logits with three `weights` and a bias, and apply NMS."""
        logits = candidates.scores @ weights[:-1] + weights[-1]
        return Detections(candidates.boxes, logits).take(logits >= logit_threshold).apply_nms(self.nms)

    def _run_proposer(self, proposer: _core.FernProposer, frame: FrameContext, regions: np.ndarray) -> Detections:
        min_face = self.settings.min_face * self.min_face_factor
        pyramid = frame.get_pyramid(self.config)
        return Detections(*proposer.propose(pyramid, regions, min_face, self.settings.options.threads))

    def _create_proposers(self, arrays: dict[str, np.ndarray]) -> tuple[_core.FernProposer, _core.FernProposer]:
        """Return one for the deep trees, which were fitted to the ferns' raw scores, and one for other stages."""
        preset = self._preset
        standalone_pass = self._create_pass(
            arrays, miss_rate=STANDALONE_MISS_RATE_FACTOR * preset.miss_rate, normalize_scores=False
        )
        passes = [self._create_pass(arrays, miss_rate=preset.miss_rate, edge_bonus=self.config.edge_bonus)]
        if preset.finds_occluded_faces and OCCLUSION_CASCADE_PREFIX + "tests" in arrays:
            occlusion_pass = self._create_pass(
                arrays,
                miss_rate=OCCLUSION_CASCADE_MISS_RATE,
                prefix=OCCLUSION_CASCADE_PREFIX,
                min_face_factor=OCCLUSION_CASCADE_MIN_FACE_FACTOR,
            )
            passes.append(occlusion_pass)
        iou_threshold = max(preset.iou_threshold, self.config.min_iou_threshold)
        return _core.FernProposer([standalone_pass], iou_threshold), _core.FernProposer(passes, iou_threshold)

    def _create_pass(
        self,
        arrays: dict[str, np.ndarray],
        *,
        miss_rate: float,
        prefix: str = "",
        min_face_factor: float = 1,
        edge_bonus: int = 0,
        normalize_scores: bool = True,
    ) -> _core.ScanPass:
        splits, threshold_table = arrays[prefix + "tests"], arrays[prefix + "cuts"]
        if threshold_table.shape[1] * _core.FERNS_PER_THRESHOLD != len(splits):
            raise ValueError("the number of its rejection thresholds does not match the number of its ferns")
        ferns = _core.Ferns(splits, arrays[prefix + "leaves"])
        x_ferns, y_ferns, size_ferns = map(_core.Ferns, arrays[prefix + "shift_tests"], arrays[prefix + "shift_leaves"])
        scanner = _core.FernScanner(ferns, x_ferns, y_ferns, size_ferns, self.config.face_aspect)
        schedule = _core.ScaleSchedule(
            FIRST_LEVEL_FACTOR * min_face_factor,
            self.config.scale_factor,
            LARGE_FACE_FACTOR,
            self._preset.small_face_penalty,
            edge_bonus,
        )
        # The table has a row of thresholds for each stored miss rate.
        miss_rates = arrays["misses"]
        thresholds = [int(np.interp(miss_rate, miss_rates, column)) for column in threshold_table.T]
        score_offset, score_unit = 0, 1
        if normalize_scores:
            low_score, score_offset = (
                np.interp(SCORE_SCALE_MISS_RATES, miss_rates, threshold_table[:, -1]) / _core.SCORE_UNIT
            )
            score_unit = max((score_offset - low_score) / 2, 1)
        return _core.ScanPass(scanner, schedule, thresholds, score_offset, score_unit)
