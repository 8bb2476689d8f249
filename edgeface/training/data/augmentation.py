"""Geometric augmentation: random poses, truncation and occlusion of stored crops.

This module only samples parameters and transforms the labels. `CropDataset.render` produces the pixels.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgeface.ops.boxes import FACE_ASPECT, build_boxes_from_centers, compute_box_centers, compute_face_sizes

MIRRORED_LANDMARK_ORDER = [1, 0, 2, 4, 3]
"""Mirroring swaps the eyes, and the mouth corners."""

OUTLIER_OFFSET_MIN = (-0.28, -0.28, -0.95)
OUTLIER_OFFSET_MAX = (0.28, 0.28, 0.9)
"""The x and y shift (in face sizes) and zoom (in octaves) of the worst proposals that still match a face."""

OCCLUSION_PROBABILITY = 0.08
ASPECT_CHANGE_PROBABILITY = 0.05
LARGE_ROLL_PROBABILITY = 0.06
HEAVY_TRUNCATION_PROBABILITY = 0.05
"""The four hard augmentations. Each probability is multiplied by `hard_augmentation_scale`."""
LOG_ASPECT_CHANGE_RANGE = (-0.45, 0.75)
"""The logarithm of the factor by which a face is narrowed."""
MAX_LARGE_ROLL = np.radians(72)
MIN_OCCLUDED_FACE_SIZE = 24
MIN_BOX_SIDE = 3
"""In pixels. A narrower or shorter box is not used as a face."""

_LOWER_FACE_MASK, _MASK_AND_HOOD, _SIDE_OCCLUDER = range(3)
_NO_INSET = -9.0


@dataclass(frozen=True, kw_only=True)
class AugmentationConfig:
    """The distribution of augmented samples around a labeled box."""

    shift: float
    """The scale of the translation, in face sizes."""
    zoom: float
    """The scale of the size change, in octaves."""
    roll: float
    """The maximum in-plane rotation, in degrees."""
    uniform: bool = False
    """Whether `shift` and `zoom` are the limits of a uniform distribution, as on a sliding window's grid, instead of
    the scales of a heavy-tailed one."""
    distortion: float = 1.0
    """Multiplies the probabilities of the photometric distortions and of mild truncation."""
    outlier_probability: float = 0.0
    """The probability of an offset between `OUTLIER_OFFSET_MIN` and `OUTLIER_OFFSET_MAX`."""
    base_roll: float = 0.0
    """A rotation that every sample has, in degrees."""
    hard_augmentation_scale: float = 0.0
    """Multiplies the probabilities of occlusion, aspect change, large roll and heavy truncation."""


@dataclass(frozen=True, kw_only=True)
class AugmentedSamples:
    """The rendering parameters and the labels of N samples."""

    image_regions: np.ndarray
    """(N, 4) byte offset, width, height and row stride of the visible part of each stored crop."""
    poses: np.ndarray
    """(N, 5) center x, center y and face size in pixels of the region, roll in radians, and horizontal scale, which is
    negative for a mirrored sample."""
    occluders: np.ndarray
    """(N, 9) coefficients a, b and c of two half-planes a * x + b * y > c that are painted over, then the x, y and
    radius of the circle that bounds them. A row of zeros means no occlusion."""
    boxes: np.ndarray
    """(N, 4) xyxy boxes, relative to the sample's center and in units of its face size."""
    landmarks: np.ndarray
    """(N, 5, 2) landmarks in the coordinates of `boxes`, or NaN."""


def sample_augmentations(
    records: np.ndarray, config: AugmentationConfig, rng: np.random.Generator, mirror_signs: np.ndarray | None = None
) -> AugmentedSamples:
    """Sample one augmentation for each record.

    Args:
        records: (N,) records of a `CropDataset`.
        mirror_signs: (N,) values, -1 to mirror a sample and 1 not to. By default they are random.
    """
    regions, boxes = _sample_truncations(records["image_region"], records["box"], config, rng)
    offsets = _sample_offsets(len(records), config, rng)
    shifts, zooms = offsets[:, :2], offsets[:, 2]
    angles, x_scales = _sample_orientations(len(records), config, rng, mirror_signs)

    box_sizes = compute_rotated_box_sizes(boxes, angles, x_scales)
    face_sizes = (box_sizes[:, 1] + box_sizes[:, 0] / FACE_ASPECT) / 2 * 2**zooms
    sample_to_image = build_rotation_matrices(angles, x_scales) * face_sizes[:, None, None]
    centers = compute_box_centers(boxes) - (sample_to_image @ shifts[..., None])[..., 0]

    origins = compute_region_origins(records["image_region"], regions)
    image_landmarks = records["landmarks"] - origins[:, None]
    occlusion_probability = OCCLUSION_PROBABILITY * config.hard_augmentation_scale
    occluders = _sample_occluders(records["box"] - np.tile(origins, 2), image_landmarks, occlusion_probability, rng)

    landmarks = (image_landmarks - centers[:, None]) @ np.linalg.inv(sample_to_image).transpose(0, 2, 1)
    is_mirrored = x_scales < 0
    landmarks[is_mirrored] = landmarks[is_mirrored][:, MIRRORED_LANDMARK_ORDER]
    return AugmentedSamples(
        image_regions=regions,
        poses=np.column_stack([centers, face_sizes, angles, x_scales]),
        occluders=occluders,
        boxes=build_boxes_from_centers(shifts, box_sizes / face_sizes[:, None]),
        landmarks=landmarks,
    )


def build_rotation_matrices(angles: np.ndarray, x_scales: np.ndarray) -> np.ndarray:
    """Return (N, 2, 2) matrices that map a direction in a sample to its source image. `angles` are in radians."""
    cos, sin = np.cos(angles), np.sin(angles)
    return np.stack([cos * x_scales, -sin, sin * x_scales, cos], 1).reshape(-1, 2, 2)


def compute_rotated_box_sizes(boxes: np.ndarray, angles: np.ndarray, x_scales: np.ndarray) -> np.ndarray:
    """Return the (N, 2) widths and heights of the ellipses inscribed in (N, 4) xyxy boxes, after a rotation."""
    widths, heights = (boxes[:, 2:] - boxes[:, :2]).T
    cos, sin = np.cos(angles), np.sin(angles)
    return np.stack([np.hypot(widths * cos, heights * sin) / abs(x_scales), np.hypot(widths * sin, heights * cos)], 1)


def compute_region_origins(outer_regions: np.ndarray, inner_regions: np.ndarray) -> np.ndarray:
    """Return the (N, 2) x and y at which each inner image region starts in its outer one, in pixels."""
    tops, left_bytes = np.divmod(inner_regions[:, 0] - outer_regions[:, 0], outer_regions[:, 3])
    return np.stack([left_bytes // 3, tops], 1)


def _sample_offsets(count: int, config: AugmentationConfig, rng: np.random.Generator) -> np.ndarray:
    """Return (count, 3) x shifts, y shifts and zooms."""
    offsets = rng.uniform(-1, 1, (count, 3)) if config.uniform else rng.standard_t(5, (count, 3)).clip(-4, 4)
    offsets *= (config.shift, config.shift, config.zoom)
    is_outlier = rng.random(count) < config.outlier_probability
    offsets[is_outlier] = rng.uniform(OUTLIER_OFFSET_MIN, OUTLIER_OFFSET_MAX, (is_outlier.sum(), 3))
    return offsets


def _sample_orientations(
    count: int, config: AugmentationConfig, rng: np.random.Generator, mirror_signs: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the roll angles in radians, and the signed horizontal scales."""
    uses_full_range = rng.random(count) < 0.22
    angles = np.radians(config.roll) * np.where(uses_full_range, rng.uniform(-1, 1, count), rng.normal(0, 0.15, count))
    has_large_roll = rng.random(count) < LARGE_ROLL_PROBABILITY * config.hard_augmentation_scale
    angles = np.where(has_large_roll, rng.uniform(-1, 1, count) * MAX_LARGE_ROLL, angles)

    has_aspect_change = rng.random(count) < ASPECT_CHANGE_PROBABILITY * config.hard_augmentation_scale
    log_scales = np.where(has_aspect_change, rng.uniform(*LOG_ASPECT_CHANGE_RANGE, count), rng.normal(0, 0.04, count))
    if mirror_signs is None:
        mirror_signs = rng.choice([-1, 1], count)
    return angles + np.radians(config.base_roll) * mirror_signs, np.exp(log_scales) * mirror_signs


def _sample_occluders(
    boxes: np.ndarray, landmarks: np.ndarray, probability: float, rng: np.random.Generator
) -> np.ndarray:
    """Occlude some large faces below the eyes, below and above the eyes, or on one side."""
    count, face_sizes, centers = len(boxes), compute_face_sizes(boxes), compute_box_centers(boxes)
    eye_centers = landmarks[:, :2].mean(1)
    eye_centers = np.where(np.isfinite(eye_centers), eye_centers, centers - face_sizes[:, None] * (0, 0.1))

    occluder_types = rng.choice([_LOWER_FACE_MASK, _MASK_AND_HOOD, _SIDE_OCCLUDER], count, p=(0.25, 0.4, 0.35))
    is_side_occluder, has_no_hood = occluder_types == _SIDE_OCCLUDER, occluder_types != _MASK_AND_HOOD
    tilts = rng.normal(0, 0.12, (count, 2))
    first_angles = np.where(is_side_occluder, rng.choice([0, np.pi], count), np.pi / 2)
    angles = np.column_stack([first_angles, np.full(count, -np.pi / 2)]) + tilts
    eye_distances = rng.uniform((0.08, 0.1), (0.22, 0.25), (count, 2)) - np.outer(is_side_occluder, (0.06, 0))

    normals = np.stack([np.cos(angles), np.sin(angles)], 2)
    plane_offsets = (normals * eye_centers[:, None]).sum(2) + eye_distances * face_sizes[:, None]
    half_planes = np.dstack([normals, plane_offsets])
    half_planes[has_no_hood, 1] = half_planes[has_no_hood, 0]
    radii = face_sizes * rng.uniform(0.55, 1.5, count)
    is_occluded = (rng.random(count) < probability) & (face_sizes >= MIN_OCCLUDED_FACE_SIZE)
    return np.column_stack([half_planes.reshape(count, 6), centers, radii]) * is_occluded[:, None]


def _sample_insets(count: int, config: AugmentationConfig, rng: np.random.Generator) -> np.ndarray:
    """Return how far the image's left, top, right and bottom edges move into each box, as fractions of its size."""
    insets = np.full((count, 4), _NO_INSET)
    random_values = rng.random(count)

    mild_indices = np.flatnonzero(random_values < 0.06 * config.distortion)
    insets[mild_indices, rng.integers(4, size=len(mild_indices))] = rng.uniform(0, 0.42, len(mild_indices))

    heavy_indices = np.flatnonzero(rng.random(count) < HEAVY_TRUNCATION_PROBABILITY * config.hard_augmentation_scale)
    sides = rng.choice(4, len(heavy_indices), p=(0.2, 0.15, 0.2, 0.45))
    insets[heavy_indices, sides] = rng.uniform(0.25, np.where(sides == 1, 0.45, 0.6))

    is_tight_crop = random_values > 1 - 0.03 * config.distortion
    insets[is_tight_crop] = rng.uniform(-0.2, 0.14, (is_tight_crop.sum(), 4))
    return insets


def _sample_truncations(
    regions: np.ndarray, boxes: np.ndarray, config: AugmentationConfig, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Move the edges of some image regions into the face or next to it. Return the regions and the visible boxes."""
    insets = _sample_insets(len(boxes), config, rng)
    edges = boxes + insets * np.tile(boxes[:, 2:] - boxes[:, :2], 2) * (1, 1, -1, -1)
    edges = np.rint(edges).clip(0, np.tile(regions[:, 1:3], 2)).astype(np.int64)
    origins, region_sizes, row_strides = edges[:, :2], edges[:, 2:] - edges[:, :2], regions[:, 3]
    byte_offsets = regions[:, 0] + origins[:, 1] * row_strides + 3 * origins[:, 0]
    truncated_regions = np.column_stack([byte_offsets, region_sizes, row_strides])
    visible_boxes = (boxes - np.tile(origins, 2)).clip(0, np.tile(region_sizes, 2))

    is_large_enough = (visible_boxes[:, 2:] - visible_boxes[:, :2] >= MIN_BOX_SIDE).all(1, keepdims=True)
    is_truncated = is_large_enough & (insets > _NO_INSET).any(1, keepdims=True)
    return np.where(is_truncated, truncated_regions, regions), np.where(is_truncated, visible_boxes, boxes)
