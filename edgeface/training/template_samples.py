"""Training windows and score calibration for the rigid-template detectors `vj`, `headhunter` and `hog`."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from edgeface import _core
from edgeface.datasets.annotations import AnnotatedImage
from edgeface.detectors.detections import FINAL_NMS, Detections
from edgeface.detectors.frame_context import FrameContext
from edgeface.detectors.model_config import SizePenalty
from edgeface.detectors.regions import create_full_frame_region
from edgeface.detectors.sliding_window import SlidingWindowConfig, SlidingWindowStage
from edgeface.ops.boxes import compute_box_centers, compute_face_sizes
from edgeface.training.calibration import fit_calibration_weights
from edgeface.training.context import TrainingContext
from edgeface.training.data.augmentation import AugmentationConfig
from edgeface.training.data.sampling import sample_stratified, select_highest
from edgeface.training.data.sources import is_background
from edgeface.training.negative_mining import create_mining_settings, map_mining_images, sample_random_boxes

MAX_WINDOWS_PER_IMAGE = 16
NO_SCORE_THRESHOLD = -1e6
CALIBRATION_MIN_FACE_SIZE = 32


@dataclass(frozen=True, kw_only=True)
class PoseRange:
    """The faces that a template is trained on. Yaw is the nose's distance from the box's center, in box widths."""

    min_yaw: float = 0.0
    """If it is positive, the faces are mirrored so that all look to the same side."""
    max_yaw: float
    roll: float = 0.0
    """In degrees."""


def sample_positive_windows(
    context: TrainingContext,
    model_config: SlidingWindowConfig,
    pose_range: PoseRange,
    *,
    max_shift: float,
    held_out: bool,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return `count` uint8 rows of face cells, misaligned by up to `max_shift` pixels and half a pyramid level."""
    dataset, face_size = context.positives, model_config.face_heights[0]
    boxes, nose_x = dataset.records["box"], dataset.records["landmarks"][:, 2, 0]
    yaws = (nose_x - compute_box_centers(boxes)[:, 0]) / (boxes[:, 2] - boxes[:, 0])
    is_in_pose_range = (abs(yaws) >= pose_range.min_yaw) & (abs(yaws) < pose_range.max_yaw)
    split_weights = dataset.compute_sampling_weights(held_out)
    weights = split_weights * is_in_pose_range * (compute_face_sizes(boxes) >= face_size)
    indices = sample_stratified(weights if weights.any() else split_weights, count, rng)

    augmentation = AugmentationConfig(
        shift=max_shift / face_size,
        zoom=np.log2(model_config.scale_factor) / 2,
        roll=12,
        uniform=True,
        distortion=0.25,
        base_roll=pose_range.roll,
    )
    mirror_signs = np.where(yaws[indices] < 0, -1, 1) if pose_range.min_yaw else None
    return dataset.render(
        dataset.sample_augmentations(indices, augmentation, rng, mirror_signs),
        face_size=face_size,
        window=model_config.window_size,
        input_format="cells",
        distortion=augmentation.distortion,
        rng=rng,
    )


def mine_negative_windows(
    context: TrainingContext,
    seed_key: object,
    stage: SlidingWindowStage,
    *,
    score_threshold: float | None,
    image_count: int,
) -> np.ndarray:
    """Return uint8 rows of cells with false positives of `stage`, or random background if `score_threshold` is None."""
    model_config = stage.config

    def mine_image(image: AnnotatedImage, rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        min_face_size = rng.uniform(28, 44) * max(1, max(rgb.shape) / 500)
        settings = create_mining_settings(context, min_face_size)
        frame = FrameContext(rgb, settings)
        if score_threshold is None:
            boxes = sample_random_boxes(rgb.shape, min_face_size, rng)
            boxes = boxes[is_background(boxes, image)]
        else:
            boxes, outputs = stage.scan_windows(frame, create_full_frame_region(settings), score_threshold)
            boxes = boxes[select_highest(outputs[:, 0], 50 * MAX_WINDOWS_PER_IMAGE)]
            boxes = boxes[is_background(boxes, image)][: 3 * MAX_WINDOWS_PER_IMAGE]
        boxes = rng.permutation(boxes)[:MAX_WINDOWS_PER_IMAGE]
        crops = frame.get_pyramid(model_config).extract_network_crops(boxes, model_config.crop_spec, False)
        return crops.reshape(-1, _core.NETWORK_INPUT_CHANNELS * model_config.window_side**2)

    windows_by_image = map_mining_images(context, seed_key, mine_image, pass_count=1)
    return np.concatenate(list(itertools.islice(windows_by_image, image_count)))


def fit_score_calibration(
    context: TrainingContext, stage: SlidingWindowStage, score_threshold: float = NO_SCORE_THRESHOLD
) -> tuple[float, float]:
    """Return the gain and the bias that convert the raw scores of `stage` to logits."""
    config_without_penalty = replace(stage.config, size_penalty=SizePenalty())
    nms_config = FINAL_NMS if stage.nms.mean_shift else stage.nms

    def detect(frame: FrameContext) -> Detections:
        boxes, outputs = stage.scan_windows(frame, create_full_frame_region(stage.settings), score_threshold)
        return config_without_penalty.decode_boxes(boxes, outputs, score_threshold, nms_config)

    gain, bias = fit_calibration_weights(context, detect)
    return max(gain, 0.01), bias
