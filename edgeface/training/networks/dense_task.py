"""The training pipeline of the dense detectors, `hr` and the dense proposal network.

Both train on large crops of whole images, which may contain many faces. They share the dataset, the sampling, the
augmentation and the export, and differ in how they assign faces to outputs.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from PIL import Image

from edgeface.datasets.annotations import AnnotatedImage
from edgeface.detectors.model_config import ModelConfig
from edgeface.io.frames import load_rgb
from edgeface.ops.boxes import FACE_ASPECT, build_boxes_from_centers, compute_box_centers, compute_face_sizes
from edgeface.training.context import TrainingContext
from edgeface.training.data.augmentation import (
    MIN_BOX_SIDE,
    AugmentationConfig,
    AugmentedSamples,
    build_rotation_matrices,
    compute_region_origins,
    compute_rotated_box_sizes,
    sample_augmentations,
)
from edgeface.training.data.crop_dataset import MIN_STORED_FACE_SIZE, CropDataset, CropSample, extract_crop
from edgeface.training.data.photometric import stretch_contrast
from edgeface.training.data.pseudo_labels import compute_soft_labels
from edgeface.training.data.sampling import sample_stratified
from edgeface.training.data.sources import SourceType
from edgeface.training.engine import Task
from edgeface.training.networks.export import CALIBRATION_SEED_KEY, export_network
from edgeface.training.networks.layers import INPUT_CHANNELS, Network
from edgeface.training.networks.losses import encode_boxes
from edgeface.utils.parallel import parallel_map
from edgeface.utils.progress import create_progress_bar

MAX_FACES_PER_CROP = 64
"""In a crop with more faces, no position counts as background."""
MIN_VISIBLE_FRACTION = 0.4
MIN_TARGET_FACE_SIZE = 6
"""A face that is less visible or smaller than these limits in a crop is ignored."""
PADDING_TARGET = (100, 100, 0, 0, 0)
"""Fills the unused rows of a crop's targets: an ignored face far outside the crop."""


@dataclass(frozen=True, kw_only=True)
class DenseTaskConfig:
    crop_side: int
    """In cells of 2x2 pixels. It is therefore also the distance from a crop's center to its edge, in pixels."""
    face_crop_count: int
    """The number of crops in a batch that are placed near a face."""
    random_crop_count: int
    """The number of crops in a batch that are placed at random."""
    reference_face_size: float
    """The unit of the target box deltas, in pixels."""
    min_face_size: float
    max_face_size: float
    """The range of sizes at which the sampled face is rendered, in pixels."""
    max_upscale: float
    """The factor by which a stored image may be enlarged, unless `min_face_size` requires more."""
    augmentation: AugmentationConfig
    face_source_fractions: dict[SourceType, float]
    random_source_fractions: dict[SourceType, float]
    """The fractions of the face crops, and of the random crops, that come from each source."""


class DenseTask(Task):
    """Samples the batches of a dense detector. Subclasses assign the targets and compute the losses."""

    def __init__(self, context: TrainingContext, config: DenseTaskConfig) -> None:
        super().__init__()
        self._context, self._config = context, config
        items = [
            (source_type, image)
            for source_type, group in context.images.items()
            for image in group
            if not image.held_out
        ]
        images, source_types = [image for _, image in items], np.array([source_type for source_type, _ in items])
        crops = parallel_map(_downscale_image, images, context.thread_count)
        self._dataset = CropDataset.open_or_create(
            context.checkpoints.directory / "images", create_progress_bar(crops, "storing images", len(images))
        )
        image_sizes, image_scales = self._dataset.records["image_region"][:, 1:3], self._dataset.records["box"][:, 3:]

        # The faces of all images are indexed as one array, in pixels of the stored images.
        face_counts = np.array([len(image.boxes) for image in images])
        self._face_starts = np.cumsum([0, *face_counts])
        self._image_indices = image_indices = np.arange(len(images)).repeat(face_counts)
        boxes = np.concatenate([image.boxes for image in images]) * image_scales[image_indices]
        self._boxes = boxes = boxes.clip(0, np.tile(image_sizes[image_indices], 2))
        self._soft_labels = np.concatenate([compute_soft_labels(source_type, image) for source_type, image in items])
        self._soft_labels *= (boxes[:, 2:] - boxes[:, :2]).min(1) >= MIN_BOX_SIDE

        # A crop of a crowd contains many faces at once, so each of them is sampled less often.
        is_large_enough = compute_face_sizes(boxes) >= 8
        face_weights = self._soft_labels**2 * is_large_enough * face_counts[image_indices] ** -0.4
        self._face_weights = _normalize_by_source(
            face_weights, source_types[image_indices], config.face_source_fractions
        )
        self._image_weights = _normalize_by_source(
            np.sqrt(image_sizes.prod(1)), source_types, config.random_source_fractions
        )

    def sample_batch(self, step: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return N crops and their faces.

        Returns:
            "cells": (N, crop_side, crop_side, 8) uint8 inputs.
            "targets": (N, MAX_FACES_PER_CROP + 1, 5) box deltas from the crop's center, and the soft label, which is 0
                for an ignored face.
            "is_fully_labeled": (N,) whether "targets" has all faces of the crop.
        """
        config, side = self._config, self._config.crop_side
        face_indices = sample_stratified(self._face_weights, config.face_crop_count, rng)
        random_image_indices = sample_stratified(self._image_weights, config.random_crop_count, rng)
        image_indices = np.concatenate([self._image_indices[face_indices], random_image_indices])
        records = self._dataset.records[image_indices]
        random_boxes = self._sample_random_boxes(records["image_region"][len(face_indices) :, 1:3], rng)
        records["box"] = np.concatenate([self._boxes[face_indices], random_boxes])
        samples = sample_augmentations(records, config.augmentation, rng)

        face_sizes = self._sample_face_sizes(samples.poses[:, 2], records["image_region"][:, 1:3], rng)
        face_sizes[len(face_indices) :] = config.reference_face_size
        scales = (samples.poses[:, 2] / face_sizes)[:, None]  # Image pixels for each pixel of the crop.
        # Move the crop away from the face, but not far into the padding beyond the image's border.
        centers = samples.poses[:, :2] + rng.uniform(-0.85, 0.85, (len(records), 2)) * side * scales
        region_sizes = samples.image_regions[:, 1:3]
        margins = np.minimum(0.4 * region_sizes, 0.5 * side * scales)
        samples.poses[:, :2] = centers.clip(margins, region_sizes - margins)

        cells = self._dataset.render(
            samples,
            face_size=face_sizes,
            window=(side, side),
            input_format="cells",
            distortion=config.augmentation.distortion,
            rng=rng,
        )
        return {
            "cells": cells.reshape(-1, side, side, INPUT_CHANNELS),
            **self._build_targets(image_indices, samples, scales),
        }

    def export(self, network: Network, name: str, model_config: ModelConfig) -> None:
        """Write a trained network to the context's output directory, with int8 ranges measured on one batch."""
        export_network(
            network,
            self._context.output_directory,
            name,
            model_config=model_config,
            calibration_cells=self.sample_batch(0, self._context.create_rng(CALIBRATION_SEED_KEY))["cells"],
            fully_convolutional=True,
        )

    def _sample_random_boxes(self, image_sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the boxes that set the position and the scale of the random crops."""
        max_scales = np.maximum(image_sizes.min(1, keepdims=True) / self._config.crop_side, 1)
        face_sizes = 0.8 * self._config.reference_face_size * max_scales ** rng.random((len(image_sizes), 1)) ** 1.5
        centers = rng.uniform(0.1, 0.9, image_sizes.shape) * image_sizes
        return build_boxes_from_centers(centers, face_sizes * (FACE_ASPECT, 1))

    def _sample_face_sizes(
        self, stored_sizes: np.ndarray, image_sizes: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the sizes at which to render the faces. The distribution is approximately log-uniform."""
        config = self._config
        max_sizes = (config.max_upscale * stored_sizes).clip(config.min_face_size, config.max_face_size)
        # The image must not be downscaled to a small part of the crop.
        min_sizes = 1.5 * config.crop_side * stored_sizes / image_sizes.max(1)
        min_sizes = np.minimum(min_sizes, 0.6 * max_sizes).clip(config.min_face_size)
        return min_sizes * (max_sizes / min_sizes) ** rng.random(len(stored_sizes)) ** 1.15

    def _build_targets(
        self, image_indices: np.ndarray, samples: AugmentedSamples, scales: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Transform all faces of each crop's image to the coordinates of the crop."""
        crop_count, half_side, starts = len(image_indices), self._config.crop_side, self._face_starts
        face_indices = np.concatenate([np.arange(starts[index], starts[index + 1]) for index in image_indices])
        crop_indices = np.arange(crop_count).repeat(np.diff(starts)[image_indices])

        origins = compute_region_origins(self._dataset.records["image_region"][image_indices], samples.image_regions)
        full_boxes = self._boxes[face_indices] - np.tile(origins, 2)[crop_indices]
        boxes = full_boxes.clip(0, np.tile(samples.image_regions[crop_indices, 1:3], 2))
        visible_fractions = (boxes[:, 2:] - boxes[:, :2]) / np.maximum(full_boxes[:, 2:] - full_boxes[:, :2], 1)

        angles, x_scales = samples.poses[:, 3:].T
        image_to_crop = np.linalg.inv(build_rotation_matrices(angles, x_scales))[crop_indices]
        center_offsets = compute_box_centers(boxes) - samples.poses[crop_indices, :2]
        centers = (image_to_crop @ center_offsets[..., None])[..., 0] / scales[crop_indices]
        box_sizes = compute_rotated_box_sizes(boxes, angles[crop_indices], x_scales[crop_indices])
        box_sizes = box_sizes / scales[crop_indices]

        is_target = (
            (visible_fractions.prod(1) > MIN_VISIBLE_FRACTION)
            & (abs(centers) < half_side).all(1)
            & (compute_face_sizes(build_boxes_from_centers(centers, box_sizes)) >= MIN_TARGET_FACE_SIZE)
        )
        soft_labels = self._soft_labels[face_indices] * is_target
        is_in_crop = (abs(centers) < half_side + box_sizes / 2).all(1) & (visible_fractions > 0).all(1)
        crop_boxes = build_boxes_from_centers(centers[is_in_crop], box_sizes[is_in_crop].clip(1))
        box_deltas = encode_boxes(crop_boxes / self._config.reference_face_size)

        crop_indices = crop_indices[is_in_crop]
        rows = np.arange(len(crop_indices)) - np.searchsorted(crop_indices, crop_indices)
        targets = np.tile(np.array(PADDING_TARGET, np.float32), (crop_count, MAX_FACES_PER_CROP + 1, 1))
        targets[crop_indices, rows.clip(0, MAX_FACES_PER_CROP)] = np.column_stack([box_deltas, soft_labels[is_in_crop]])
        is_fully_labeled = np.bincount(crop_indices, minlength=crop_count) <= MAX_FACES_PER_CROP
        return {"targets": targets, "is_fully_labeled": is_fully_labeled}


def _downscale_image(image: AnnotatedImage) -> CropSample:
    """Downscale a whole image as far as its small faces allow. The record's box is one pixel of the original."""
    pil_image = Image.fromarray(stretch_contrast(load_rgb(image.path)))
    face_sizes = compute_face_sizes(image.boxes[~image.ignored])
    small_face_size = np.quantile(face_sizes, 0.2) if len(face_sizes) else 0
    box_side = max(small_face_size, MIN_STORED_FACE_SIZE * max(max(pil_image.size) / 1024, 1))
    crop = extract_crop(pil_image, np.array([0, 0, box_side, box_side]), crop_scale=2 * max(pil_image.size))
    crop.record["box"][:] /= box_side
    return crop


def _normalize_by_source(
    weights: np.ndarray, source_types: np.ndarray, fractions: dict[SourceType, float]
) -> np.ndarray:
    """Scale `weights` so that each source's sum is its fraction."""
    normalized_weights = np.zeros(len(weights))
    for source_type, fraction in fractions.items():
        source_weights = weights * (source_types == source_type)
        normalized_weights += fraction * source_weights / max(source_weights.sum(), 1e-9)
    return normalized_weights
