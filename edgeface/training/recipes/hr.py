"""The recipe of `hr`: an ImageNet ResNet-18, fine-tuned as a dense detector with one anchor for each face size."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from edgeface.detectors.hr import FIRST_OUTPUT_CENTER
from edgeface.detectors.sliding_window import SlidingWindowConfig
from edgeface.ops.boxes import (
    FACE_ASPECT,
    build_boxes_from_centers,
    compute_box_centers,
    compute_box_iou,
    compute_face_sizes,
)
from edgeface.training.calibration import compute_detector_logit_offset
from edgeface.training.context import TrainingContext
from edgeface.training.data.augmentation import AugmentationConfig
from edgeface.training.data.crop_dataset import MIN_CONFIDENT_LABEL
from edgeface.training.engine import Batch, Losses, train_network
from edgeface.training.networks import resnet
from edgeface.training.networks.dense_task import DenseTask, DenseTaskConfig
from edgeface.training.networks.export import add_to_head_bias
from edgeface.training.networks.layers import OUTPUTS_PER_BOX, ConvLayer, ConvSpec, Head, Network, Ops
from edgeface.training.networks.losses import decode_boxes, encode_boxes

MODEL_NAME = "hr"
ANCHOR_SIZES = (18, 25, 36, 51, 72)
MODEL_CONFIG = SlidingWindowConfig(
    face_heights=ANCHOR_SIZES, window_size=(32, 32), scale_factor=2, stride=4, tile_multiple=8, contrast_stretched=True
)
TASK_CONFIG = DenseTaskConfig(
    crop_side=64,
    face_crop_count=24,
    random_crop_count=6,
    reference_face_size=36,
    min_face_size=15,
    max_face_size=84,
    max_upscale=2.4,
    augmentation=AugmentationConfig(shift=0, zoom=0, roll=0, distortion=0.35),
    face_source_fractions={"labels": 0.47, "unlabeled": 0.53},
    random_source_fractions={"labels": 0.25, "unlabeled": 0.25, "negatives": 0.5},
)
STEP_COUNT, LEARNING_RATE = 4300, 0.0015
RESTART_STEP_COUNT, RESTART_LEARNING_RATE = 2600, 0.001
"""A warm restart: a second schedule that starts from the weights of the first."""
LOGIT_TEMPERATURE = 2
"""The exported logits are divided by it, because training on only the hardest negatives makes them overconfident."""
LOGIT_OUTPUTS = slice(None, None, OUTPUTS_PER_BOX)

MIN_POSITIVE_IOU = 0.5
MIN_BEST_ANCHOR_IOU = 0.25
"""A face's best anchor is positive from this IoU on."""
MAX_NEGATIVE_IOU = 0.35
NEGATIVES_PER_POSITIVE = 8
MIN_LOSS_NORMALIZER = 16
BOX_LOSS_WEIGHT = 2
POSITIVE, NEGATIVE, IGNORED = 1, 0, -1


class HybridResolutionNetwork(Network):
    """Adds the backbone's feature maps of strides 8 and 16, and predicts a logit and box deltas for each anchor."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = resnet.ResNetBackbone()
        _, fine_channels, coarse_channels = resnet.STAGE_CHANNELS
        self._neck_layers = (
            ConvLayer(fine_channels, ConvSpec(fine_channels, kernel_size=1)),
            ConvLayer(coarse_channels, ConvSpec(fine_channels, kernel_size=1)),
            ConvLayer(fine_channels, ConvSpec(fine_channels, padding=1)),
        )
        self.hidden_layers = nn.ModuleList([*self.backbone.layers.values(), *self._neck_layers])
        self.head = Head(fine_channels, OUTPUTS_PER_BOX, len(ANCHOR_SIZES))
        self.head.bias.data[LOGIT_OUTPUTS] = -5

    def build_graph(self, ops: Ops, x: Any) -> Any:
        fine, coarse = self.backbone.build_graph(ops, x)
        fine_projection, coarse_projection, fusion_layer = self._neck_layers
        fine = ops.conv(fine_projection, fine, relu=False)
        coarse = ops.upsample_2x(ops.conv(coarse_projection, coarse, relu=False))
        return ops.head(self.head, ops.conv(fusion_layer, ops.add_relu(fine, coarse)))


class AnchorTask(DenseTask):
    """Assigns faces to anchors by IoU, and trains on the hardest negative anchors only, as the paper does."""

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context, TASK_CONFIG)
        side = self._config.crop_side
        coordinates = 2 * (np.arange(0, side, MODEL_CONFIG.stride) + FIRST_OUTPUT_CENTER) - side
        y, x, sizes = (grid.ravel() for grid in np.meshgrid(coordinates, coordinates, ANCHOR_SIZES, indexing="ij"))
        self.anchors = build_boxes_from_centers(np.stack([x, y], 1), sizes[:, None] * (FACE_ASPECT, 1))
        """(A, 4) xyxy boxes in the order of the network's outputs, in pixels from the crop's center."""

    def sample_batch(self, step: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Add (N, A) "anchor_labels" and (N, A, 4) "anchor_deltas" to the batch."""
        batch = super().sample_batch(step, rng)
        assignments = map(self._assign_anchors, batch["targets"], batch["is_fully_labeled"])
        labels, box_deltas = map(np.array, zip(*assignments))
        return batch | {"anchor_labels": labels, "anchor_deltas": box_deltas}

    def compute_losses(
        self, network: Network, dtype: torch.dtype, batch: Batch, step: int
    ) -> tuple[torch.Tensor, Losses]:
        labels = batch["anchor_labels"]
        outputs = network(batch["cells"], dtype).reshape(len(labels), -1, OUTPUTS_PER_BOX)
        logits, box_deltas, is_positive = outputs[..., 0], outputs[..., 1:], labels == POSITIVE
        normalizer = max(int(is_positive.sum()), MIN_LOSS_NORMALIZER)
        negative_logits = logits[labels == NEGATIVE]
        hardest_logits = negative_logits.topk(min(NEGATIVES_PER_POSITIVE * normalizer, len(negative_logits))).values
        classification_loss = functional.softplus(torch.cat([-logits[is_positive], hardest_logits])).sum()
        box_loss = functional.smooth_l1_loss(
            box_deltas[is_positive], batch["anchor_deltas"][is_positive], beta=0.05, reduction="sum"
        )
        return outputs, {
            "classification": classification_loss / normalizer,
            "box": BOX_LOSS_WEIGHT * box_loss / normalizer,
        }

    def _assign_anchors(self, targets: np.ndarray, is_fully_labeled: bool) -> tuple[np.ndarray, np.ndarray]:
        boxes = decode_boxes(targets[:, :4]) * self._config.reference_face_size
        ious = compute_box_iou(self.anchors, boxes)
        face_indices, best_ious = ious.argmax(1), ious.max(1)
        is_best_anchor = (best_ious == ious.max(0)[face_indices]) & (best_ious > MIN_BEST_ANCHOR_IOU)
        is_confident_face = targets[face_indices, 4] >= MIN_CONFIDENT_LABEL
        is_positive = ((best_ious >= MIN_POSITIVE_IOU) | is_best_anchor) & is_confident_face
        is_negative = (best_ious <= MAX_NEGATIVE_IOU) & is_fully_labeled
        labels = np.select([is_positive, is_negative], [POSITIVE, NEGATIVE], IGNORED)

        anchors = self.anchors[is_positive]
        centered_boxes = boxes[face_indices[is_positive]] - np.tile(compute_box_centers(anchors), 2)
        box_deltas = np.zeros((len(self.anchors), 4), np.float32)
        box_deltas[is_positive] = encode_boxes(centered_boxes / compute_face_sizes(anchors)[:, None])
        return labels, box_deltas


def train_detector(context: TrainingContext) -> None:
    def build_pretrained_network() -> Network:
        network = HybridResolutionNetwork()
        network.backbone.load_imagenet_weights(context.backbone_path)
        return network

    task = AnchorTask(context)
    step_count, restart_step_count = (context.scale_by_effort(count, 10) for count in (STEP_COUNT, RESTART_STEP_COUNT))
    network = train_network(context, "hr", build_pretrained_network, task, step_count, learning_rate=LEARNING_RATE)
    train_network(context, "hr again", lambda: network, task, restart_step_count, learning_rate=RESTART_LEARNING_RATE)
    network.head.output_scales[LOGIT_OUTPUTS] /= LOGIT_TEMPERATURE
    task.export(network, MODEL_NAME, MODEL_CONFIG)
    add_to_head_bias(context.output_directory, MODEL_NAME, LOGIT_OUTPUTS, -compute_detector_logit_offset(context, "hr"))
