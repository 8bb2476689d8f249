"""YuNet with test-time augmentation, as the teacher that generates pseudo-labels."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image

from edgeface import _core
from edgeface.datasets.annotations import AnnotatedImage
from edgeface.ops.boxes import compute_box_iou
from edgeface.training.data.augmentation import MIRRORED_LANDMARK_ORDER
from edgeface.training.data.pseudo_labels import TEACHER_SCORE_KEY
from edgeface.yunet import YuNet

MIN_LABEL_SCORE = 0.62
"""A face becomes a label if the mean of its two best scores reaches this value."""
MIN_IGNORED_SCORE = 0.2
"""Between this score and `MIN_LABEL_SCORE`, a face becomes an ignored region."""
TEST_TIME_AUGMENTATIONS = ((1.0, False), (0.72, True), (0.36, False))
"""The scale of each inference pass, and whether it is mirrored. The last is for faces that fill the image."""
LONG_SIDE_RANGE = (416, 1024)
"""The range to which an image's long side is resized at a scale of 1, in pixels."""
MATCH_IOU_THRESHOLD = 0.5


class Teacher:
    def __init__(self, model_path: Path) -> None:
        self._yunet = YuNet(model_path, threshold=0.3, overlap=0.35)

    def label_image(self, path: Path, rgb: np.ndarray) -> AnnotatedImage:
        """Return the pseudo-labels of an (H, W, 3) uint8 image: the weighted mean of the detections of all passes."""
        image = Image.fromarray(rgb)
        long_side = float(np.clip(max(image.size), *LONG_SIDE_RANGE))
        passes = [self._detect(image, long_side * scale, mirror) for scale, mirror in TEST_TIME_AUGMENTATIONS]
        boxes, scores, landmarks = (np.concatenate(arrays) for arrays in zip(*passes))

        cluster_boxes = boxes[_core.nms(boxes, scores, MATCH_IOU_THRESHOLD)]
        member_scores = (compute_box_iou(cluster_boxes, boxes) > MATCH_IOU_THRESHOLD) * scores
        cluster_scores = np.sort(member_scores, 1)[:, -2:].sum(1) / 2
        is_kept = cluster_scores > MIN_IGNORED_SCORE
        weights = member_scores[is_kept] ** 4
        weights /= weights.sum(1, keepdims=True)
        return AnnotatedImage(
            path,
            boxes=(weights @ boxes).clip(0, np.array(image.size * 2, np.float32)),
            ignored=cluster_scores[is_kept] < MIN_LABEL_SCORE,
            landmarks=np.tensordot(weights, landmarks, 1),
            attributes=[{TEACHER_SCORE_KEY: score} for score in cluster_scores[is_kept].tolist()],
        )

    def _detect(self, image: Image.Image, long_side: float, mirror: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Run YuNet on a resized copy. Return boxes, scores and landmarks in the coordinates of `image`."""
        width, height = (max(1, round(length * long_side / max(image.size))) for length in image.size)
        pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2))
        boxes, scores, landmarks = self._yunet.find(pixels[:, ::-1] if mirror else pixels)
        if mirror:
            boxes[:, [2, 0]] = width - boxes[:, [0, 2]]
            landmarks[..., 0] = width - landmarks[..., 0]
            landmarks = landmarks[:, MIRRORED_LANDMARK_ORDER]
        scales = np.divide(image.size, (width, height), dtype=np.float32)
        return boxes * np.tile(scales, 2), scores, landmarks * scales
