"""The recipe that fine-tunes the shipped `npd+mtcnn` on a small set of images."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from PIL import Image

from edgeface.datasets.annotations import AnnotatedImage
from edgeface.detector import Detector, get_cascade
from edgeface.detectors.dense_proposal import DenseProposalNet
from edgeface.inference.model_files import get_shipped_model_directory
from edgeface.io.frames import load_rgb
from edgeface.ops.boxes import compute_box_iou, compute_face_sizes
from edgeface.training.context import TrainingContext
from edgeface.training.data.crop_dataset import CropDataset, extract_crop
from edgeface.training.data.face_crops import FACE_CROP_SCALE
from edgeface.training.data.sources import ImagesBySource
from edgeface.training.engine import Task, train_network
from edgeface.training.negative_mining import (
    create_mining_npd,
    create_mining_settings,
    create_stage_proposer,
    mine_hard_negatives,
    mine_random_negatives,
)
from edgeface.training.networks.crop_network import export_crop_network
from edgeface.training.networks.export import CALIBRATION_SEED_KEY, load_exported_weights
from edgeface.training.networks.layers import Network
from edgeface.training.networks.rehearsal import RehearsalTask
from edgeface.training.pipeline import copy_models
from edgeface.training.recipes import dense_proposal
from edgeface.training.recipes.mtcnn import OUTPUT_NETWORK
from edgeface.utils.parallel import parallel_map
from edgeface.utils.progress import create_progress_bar
from edgeface.utils.system import SAMPLE_IMAGE_PATH

TUNED_DETECTORS = ["npd", "mtcnn"]
MIN_PROPOSAL_RECALL = 0.97
"""If the shipped proposal stages have a lower recall, the dense proposal network is tuned and used in every preset."""
PROPOSAL_IOU_THRESHOLD = 0.3

DENSE_MODEL_CONFIG = replace(
    dense_proposal.MODEL_CONFIG, face_heights=(15, dense_proposal.TEMPLATE_FACE_SIZE, 56), always_enabled=True
)
DENSE_STEP_COUNT, DENSE_LEARNING_RATE = 1000, 0.001

OUTPUT_TASK_CONFIG = replace(
    OUTPUT_NETWORK.task_config,
    augmentation=replace(OUTPUT_NETWORK.task_config.augmentation, distortion=0.5, hard_augmentation_scale=0.5),
    batch_size_scale=0.25,
)
OUTPUT_STEP_COUNT, OUTPUT_LEARNING_RATE = 1200, 0.0004
CALIBRATION_BATCH_COUNT = 4
TARGET_MINED_IMAGE_COUNT = 600
"""A smaller set of images is mined in more passes."""
SAMPLE_IMAGE_PASS_COUNT = 40


def tune_models(context: TrainingContext, detector: Detector) -> None:
    """Write the models of `TUNED_DETECTORS`, fine-tuned on the context's images, to its output directory.

    Args:
        detector: A detector with the shipped models, and with the options that the tuned models will be used with.
    """
    copy_models(get_shipped_model_directory(), context.output_directory, TUNED_DETECTORS)
    if _measure_proposal_recall(context, detector) < MIN_PROPOSAL_RECALL:
        _tune_dense_proposal_network(context)
    _tune_output_network(context)


def _get_images_with_faces(context: TrainingContext) -> list[AnnotatedImage]:
    return context.images["labels"] + context.images["unlabeled"]


def _measure_proposal_recall(context: TrainingContext, detector: Detector) -> float:
    """Return the fraction of the faces that reach the output network. It is 1 if there are no faces."""

    def match_faces(image: AnnotatedImage) -> np.ndarray:
        rgb = load_rgb(image.path)
        cascade = get_cascade(detector).adapt_to_frame(len(rgb))
        faces = image.boxes[~image.ignored & (compute_face_sizes(image.boxes) >= cascade.settings.min_face)]
        proposals = cascade.detect_frame(rgb, -math.inf).boxes
        return compute_box_iou(faces, proposals).max(1, initial=0) > PROPOSAL_IOU_THRESHOLD

    images = _get_images_with_faces(context)
    matches = parallel_map(match_faces, images, context.thread_count)
    return float(np.concatenate([[True], *create_progress_bar(matches, "measuring recall", len(images))]).mean())


def _tune_dense_proposal_network(context: TrainingContext) -> None:
    task, name = dense_proposal.DenseProposalTask(context), dense_proposal.MODEL_NAME
    network = load_exported_weights(dense_proposal.DenseProposalNetwork(), context.output_directory, name)
    _tune_network(context, "tuning the scout", network, task, DENSE_STEP_COUNT, DENSE_LEARNING_RATE)
    task.export(network, name, DENSE_MODEL_CONFIG)


def _tune_output_network(context: TrainingContext) -> None:
    sample_box = Detector().detect(SAMPLE_IMAGE_PATH)[0].xyxy
    with Image.open(SAMPLE_IMAGE_PATH) as sample_image:
        sample_crop = extract_crop(sample_image, sample_box, FACE_CROP_SCALE)
    reference_faces = CropDataset.open_or_create(context.checkpoints.directory / "sample", [sample_crop])
    negatives = _mine_negatives(context, sample_box)
    positives = context.positives if _get_images_with_faces(context) else reference_faces

    network = load_exported_weights(OUTPUT_NETWORK.build_network(), context.output_directory, OUTPUT_NETWORK.name)
    task = RehearsalTask(
        OUTPUT_TASK_CONFIG, positives, negatives, original_network=network, reference_faces=reference_faces
    )
    _tune_network(context, "tuning the output net", network, task, OUTPUT_STEP_COUNT, OUTPUT_LEARNING_RATE)
    batches = [
        task.sample_batch(step, context.create_rng(CALIBRATION_SEED_KEY, step))
        for step in range(CALIBRATION_BATCH_COUNT)
    ]
    calibration_cells = np.concatenate([batch[key] for batch in batches for key in ("cells", "rehearsal_cells")])
    export_crop_network(context, OUTPUT_NETWORK, network, calibration_cells)


def _mine_negatives(context: TrainingContext, sample_box: np.ndarray) -> list[CropDataset]:
    settings = create_mining_settings(context)
    fern_proposer, dense_proposer = (
        create_stage_proposer(create_mining_npd(context)),
        create_stage_proposer(DenseProposalNet(settings)),
    )
    pass_count = max(TARGET_MINED_IMAGE_COUNT // sum(map(len, context.images.values())), 2)
    # The given images may lack ordinary background clutter, so the sample image is mined too.
    sample_images: ImagesBySource = {source_type: [] for source_type in context.images}
    sample_images["labels"] = [AnnotatedImage.from_boxes(SAMPLE_IMAGE_PATH, sample_box[None])]
    sample_context = replace(context, images=sample_images)
    return [
        mine_hard_negatives(context, "Npd", fern_proposer, pass_count=pass_count),
        mine_hard_negatives(context, "Scout", dense_proposer, pass_count=pass_count),
        mine_random_negatives(context),
        mine_hard_negatives(sample_context, "clutter", dense_proposer, pass_count=SAMPLE_IMAGE_PASS_COUNT),
    ]


def _tune_network(
    context: TrainingContext, name: str, network: Network, task: Task, step_count: int, learning_rate: float
) -> None:
    # PyTorch's threads busy-wait for each other. Next to another busy process, two are much slower than one.
    single_thread_context = replace(context, thread_count=1)
    step_count = context.scale_by_effort(step_count, 10)
    train_network(single_thread_context, name, lambda: network, task, step_count, learning_rate=learning_rate)
