"""The positive samples: a crop of each labeled face, with its sampling weight."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
from PIL import Image

from edgeface.datasets.annotations import AnnotatedImage
from edgeface.io.frames import load_rgb
from edgeface.ops.boxes import build_boxes_from_centers, compute_box_centers, compute_face_sizes
from edgeface.training.data.augmentation import MIN_BOX_SIDE
from edgeface.training.data.crop_dataset import CropSample, extract_crop
from edgeface.training.data.photometric import stretch_contrast
from edgeface.training.data.pseudo_labels import compute_soft_labels
from edgeface.training.data.sources import ImagesBySource, SourceType
from edgeface.utils.parallel import parallel_map
from edgeface.utils.progress import create_progress_bar

FACE_CROP_SCALE = 2.8
"""The side of a stored crop, in face sizes."""
MIN_FACE_SIZE = 9
WEIGHT_BY_SOURCE: dict[SourceType, float] = {"labels": 1.5, "landmarks": 1.0, "unlabeled": 1.0, "portraits": 0.8}
WEIGHT_BY_FACE_SIZE = {9: 0.08, 14: 0.2, 20: 0.55, 32: 1.0}
WEIGHT_BY_BRIGHTNESS = {55: 1.8, 95: 1.0}
"""Faces with dark skin or in poor light are underrepresented and have the lowest recall."""
LANDMARK_WEIGHT_BY_SOURCE: dict[SourceType, float] = {
    "labels": 0.5,
    "landmarks": 4.0,
    "unlabeled": 0.15,
    "portraits": 0.15,
}
MIN_SOFT_LABEL_FOR_LANDMARKS = 0.9


def iter_face_crops(images: ImagesBySource, thread_count: int) -> Iterator[CropSample]:
    """Yield a crop for each face of `images` that is used for training, including the held-out faces."""
    items = [
        (source_type, image)
        for source_type in WEIGHT_BY_SOURCE
        for image in images[source_type]
        if compute_soft_labels(source_type, image).any()
    ]
    crops_by_image = parallel_map(lambda item: _extract_face_crops(*item), items, thread_count)
    yield from itertools.chain.from_iterable(create_progress_bar(crops_by_image, "cropping faces", len(items)))


def _extract_face_crops(source_type: SourceType, image: AnnotatedImage) -> list[CropSample]:
    pil_image = Image.fromarray(stretch_contrast(load_rgb(image.path)))
    crops = []
    for box, landmarks, soft_label in zip(image.boxes, image.landmarks, compute_soft_labels(source_type, image)):
        box = box.clip(0, pil_image.size * 2)
        face_size = float(compute_face_sizes(box))
        if not soft_label or face_size < MIN_FACE_SIZE or (box[2:] - box[:2]).min() < MIN_BOX_SIDE:
            continue
        # Some labels have the eyes swapped, or the landmarks of a neighboring face.
        has_swapped_eyes = landmarks[0, 0] > landmarks[1, 0]
        has_distant_landmark = (abs(landmarks - compute_box_centers(box)) > 0.7 * face_size).any()
        valid_landmarks = np.nan if has_swapped_eyes or has_distant_landmark else landmarks
        pixels, record = crop = extract_crop(pil_image, box, FACE_CROP_SCALE, valid_landmarks)
        record["sampling_weight"] = WEIGHT_BY_SOURCE[source_type] * _interpolate(WEIGHT_BY_FACE_SIZE, face_size)
        record["sampling_weight"] *= _interpolate(WEIGHT_BY_BRIGHTNESS, _measure_brightness(pixels, record["box"]))
        record["landmark_weight"] = LANDMARK_WEIGHT_BY_SOURCE[source_type] * (soft_label > MIN_SOFT_LABEL_FOR_LANDMARKS)
        record["soft_label"] = soft_label
        record["held_out"] = image.held_out
        crops.append(crop)
    return crops


def _interpolate(weights: dict[int, float], position: float) -> np.float64:
    return np.interp(position, list(weights), list(weights.values()))


def _measure_brightness(pixels: np.ndarray, box: np.ndarray) -> float:
    """Return the mean value of the central half of an xyxy box."""
    central_box = build_boxes_from_centers(compute_box_centers(box), (box[2:] - box[:2]) / 2)
    left, top, right, bottom = central_box.astype(int).tolist()
    return float(pixels[top : bottom + 1, left : right + 1].mean())
