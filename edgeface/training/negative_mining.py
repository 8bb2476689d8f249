"""Hard negative mining: collecting a detector's false positives on the training images."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

from edgeface.datasets.annotations import AnnotatedImage
from edgeface.detectors.frame_context import FrameContext
from edgeface.detectors.npd import Npd, NpdPreset
from edgeface.detectors.regions import create_full_frame_region
from edgeface.detectors.settings import DetectorOptions, SearchSettings
from edgeface.detectors.stage import Stage
from edgeface.io.frames import load_rgb
from edgeface.ops.boxes import (
    FACE_ASPECT,
    build_boxes_from_centers,
    compute_box_centers,
    compute_box_iou,
    compute_face_sizes,
)
from edgeface.training.context import TrainingContext
from edgeface.training.data.augmentation import AugmentationConfig
from edgeface.training.data.crop_dataset import CropDataset, CropSample, extract_crop
from edgeface.training.data.photometric import augment_lighting, stretch_contrast
from edgeface.training.data.sources import SourceType, is_background
from edgeface.utils.parallel import parallel_map
from edgeface.utils.progress import create_progress_bar

NEGATIVE_CROP_SCALE = 2.0
"""The side of a stored crop, in face sizes."""
NEGATIVE_AUGMENTATION = AugmentationConfig(shift=0.025, zoom=0.06, roll=14, hard_augmentation_scale=0.7)
"""Mild enough for the samples to stay inside the stored crop."""
MAX_NEGATIVES_PER_IMAGE = 12
MAX_PROPOSALS_PER_IMAGE = 150
PARTIAL_FACE_IOU_RANGE = (0.1, 0.3)
MINING_SOURCES: tuple[SourceType, ...] = ("labels", "unlabeled", "negatives", "negatives")
"""The sources in which every face is labeled. Negative images are visited twice in each pass."""
MINING_MIN_FACE = 26
MINING_NPD_PRESET = NpdPreset(miss_rate=0.012, small_face_penalty=20, iou_threshold=0.4)

type ImageMiner[Result] = Callable[[AnnotatedImage, np.ndarray, np.random.Generator], Result]
"""Takes an image's labels, its (H, W, 3) uint8 RGB pixels and a generator."""
type Proposer = Callable[[FrameContext, SearchSettings, AnnotatedImage, np.random.Generator], np.ndarray]
"""Returns (N, 4) xyxy boxes in a frame, in descending order of score."""


def create_mining_settings(context: TrainingContext, min_face_size: float = MINING_MIN_FACE) -> SearchSettings:
    """Return detector settings that load the models written so far, and otherwise the shipped ones."""
    return SearchSettings(DetectorOptions(models=context.output_directory), min_face_size)


def create_mining_npd(context: TrainingContext) -> Npd:
    """Return the `npd` stage with rejection thresholds for high recall."""
    return Npd(create_mining_settings(context), MINING_NPD_PRESET)


def map_mining_images[Result](
    context: TrainingContext, seed_key: object, miner: ImageMiner[Result], pass_count: int
) -> Iterator[Result]:
    """Lazily apply `miner` to the training images in random order, with new lighting augmentation in each pass."""
    images = [image for source_type in MINING_SOURCES for image in context.images[source_type] if not image.held_out]
    order = context.create_rng(seed_key).permutation(len(images))

    def mine_image(index: int) -> Result:
        rng, image = context.create_rng(seed_key, index), images[order[index % len(images)]]
        return miner(image, stretch_contrast(augment_lighting(load_rgb(image.path), rng)), rng)

    return parallel_map(mine_image, range(pass_count * len(images)), context.thread_count)


def create_stage_proposer(
    stage: Stage, filter_boxes: Callable[[FrameContext, np.ndarray], np.ndarray] | None = None
) -> Proposer:
    """Return a proposer of the false positives of `stage`.

    Args:
        filter_boxes: A later stage, which takes a frame and (N, 4) xyxy boxes and returns the boxes that it accepts.
    """

    def propose(
        frame: FrameContext, settings: SearchSettings, image: AnnotatedImage, _rng: np.random.Generator
    ) -> np.ndarray:
        boxes = stage.with_settings(settings).propose(frame, create_full_frame_region(settings)).boxes
        boxes = boxes[is_background(boxes, image)][:MAX_PROPOSALS_PER_IMAGE]
        return filter_boxes(frame, boxes) if filter_boxes else boxes

    return propose


def sample_random_boxes(image_shape: tuple[int, ...], min_face_size: float, rng: np.random.Generator) -> np.ndarray:
    """Return (N, 4) random xyxy boxes in an image. Small boxes are more frequent, as in a sliding-window scan."""
    height, width = image_shape[:2]
    face_sizes = min_face_size * 2 ** rng.exponential(0.8, (MAX_NEGATIVES_PER_IMAGE, 1))
    face_sizes = np.minimum(face_sizes, min(height, width))
    centers = rng.random((MAX_NEGATIVES_PER_IMAGE, 2)) * (width, height)
    return build_boxes_from_centers(centers, face_sizes * (FACE_ASPECT, 1))


def mine_hard_negatives(
    context: TrainingContext,
    name: str,
    proposer: Proposer,
    *,
    pass_count: int = 1,
    max_count: int = 400_000,
    small_face_probability: float = 0.12,
) -> CropDataset:
    """Store the crops of the proposer's boxes that are not faces, or open the dataset if it exists.

    Args:
        name: Names the dataset and seeds the mining.
        pass_count: Passes over the images. Several passes are for rare false positives, so the result may be empty.
        max_count: The maximum number of crops at an effort of 1.
        small_face_probability: The fraction of the images in which the minimum face size is below 22 pixels. False
            positives of that size are blurred.
    """

    def mine_image(image: AnnotatedImage, rgb: np.ndarray, rng: np.random.Generator) -> list[CropSample]:
        min_face_size = rng.uniform(9, 22) if rng.random() < small_face_probability else rng.uniform(24, 32)
        settings = create_mining_settings(context, min_face_size)
        boxes = proposer(FrameContext(rgb, settings), settings, image, rng)
        boxes = boxes[is_background(boxes, image)]
        perturbed_ranks = np.arange(1, len(boxes) + 1) * rng.random(len(boxes))
        return _extract_negative_crops(rgb, boxes[np.argsort(perturbed_ranks)[:MAX_NEGATIVES_PER_IMAGE]])

    return _build_dataset(context, name, mine_image, pass_count, max_count)


def mine_random_negatives(context: TrainingContext) -> CropDataset:
    """Return a dataset of random background boxes."""

    def propose(
        frame: FrameContext, settings: SearchSettings, _image: AnnotatedImage, rng: np.random.Generator
    ) -> np.ndarray:
        return sample_random_boxes(frame.pixels.shape, settings.min_face, rng)

    return mine_hard_negatives(context, "anywhere", propose, max_count=100_000)


def mine_npd_negatives(context: TrainingContext) -> CropDataset:
    """Return a dataset of the false positives of NPD's fern cascade."""
    return mine_hard_negatives(context, "proposals", create_stage_proposer(create_mining_npd(context)))


def mine_partial_faces(context: TrainingContext, max_count: int) -> CropDataset:
    """Return a dataset of boxes whose IoU with a face is in `PARTIAL_FACE_IOU_RANGE`."""
    min_iou, max_iou = PARTIAL_FACE_IOU_RANGE

    def mine_image(image: AnnotatedImage, rgb: np.ndarray, rng: np.random.Generator) -> list[CropSample]:
        faces = image.boxes[~image.ignored & (compute_face_sizes(image.boxes) >= 20)]
        faces = rng.permutation(faces)[:3].repeat(8, 0)
        face_sizes = compute_face_sizes(faces)[:, None] * 2 ** rng.uniform(-1.4, 1.4, (len(faces), 1))
        centers = compute_box_centers(faces) + rng.normal(0, 0.35, (len(faces), 2)) * face_sizes
        boxes = build_boxes_from_centers(centers, face_sizes * (FACE_ASPECT, 1))
        ious = compute_box_iou(boxes, image.boxes).max(1, initial=0)
        return _extract_negative_crops(rgb, boxes[(ious >= min_iou) & (ious <= max_iou)])

    return _build_dataset(context, "near faces", mine_image, 1, max_count)


def _extract_negative_crops(rgb: np.ndarray, boxes: np.ndarray) -> list[CropSample]:
    image = Image.fromarray(rgb)
    return [extract_crop(image, box, NEGATIVE_CROP_SCALE) for box in boxes]


def _build_dataset(
    context: TrainingContext, name: str, miner: ImageMiner[list[CropSample]], pass_count: int, max_count: int
) -> CropDataset:
    def iter_crops() -> Iterator[CropSample]:
        crop_count = context.scale_by_effort(max_count, 1000)
        crops = itertools.chain.from_iterable(map_mining_images(context, name, miner, pass_count))
        yield from create_progress_bar(itertools.islice(crops, crop_count), f"mining negatives ({name})", crop_count)

    return CropDataset.open_or_create(context.checkpoints.directory / name, iter_crops(), allow_empty=pass_count > 1)
