"""Runs YuNet, the baseline of edgeface's benchmarks and the teacher of its training. No weights are shipped."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from edgeface import _core
from edgeface.inference.model_files import wrap_model_errors
from edgeface.inference.runtimes import load_external_model
from edgeface.ops.boxes import build_boxes_from_centers

STRIDES = (8, 16, 32)


class YuNet:
    """A published YuNet ONNX model with a free input size. It can be a stage of a `Detector`.

    Args:
        model: The path of the ONNX file.
        threshold: The minimum score.
        overlap: The IoU threshold of its NMS.
    """

    def __init__(self, model: str | Path, threshold: float = 0.15, overlap: float = 0.45) -> None:
        with wrap_model_errors(Path(model), "get it from ShiqiYu/libfacedetection.train"):
            self._run_model = load_external_model(Path(model).read_bytes())
        self._score_threshold, self._iou_threshold = threshold, overlap

    def __call__(self, rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N, 4) xyxy boxes and (N,) scores of a (height, width, 3) uint8 RGB image."""
        boxes, scores, _ = self.find(rgb)
        return boxes, scores

    def find(self, rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the (N, 4) xyxy boxes, (N,) scores and (N, 5, 2) landmarks of a (height, width, 3) uint8 RGB image."""
        height, width = rgb.shape[:2]
        padded_height, padded_width = (size + -size % max(STRIDES) for size in (height, width))
        blob = np.zeros((1, 3, padded_height, padded_width), np.float32)
        blob[0, :, :height, :width] = rgb.transpose(2, 0, 1)[::-1]
        return decode_outputs(self._run_model(blob), padded_width, self._score_threshold, self._iou_threshold)


def decode_outputs(
    outputs: dict[str, np.ndarray], input_width: int, score_threshold: float, iou_threshold: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Decode YuNet's named outputs and apply NMS.

    Returns:
        (N, 4) xyxy boxes in pixels, (N,) scores, and (N, 5, 2) landmarks, or (N, 0, 2) without the `kps` heads.
    """
    levels = []
    for stride in STRIDES:
        class_scores, objectness, box_deltas = (outputs[f"{head}_{stride}"][0] for head in ("cls", "obj", "bbox"))
        level_scores = np.sqrt(class_scores * objectness).ravel()
        indices = np.flatnonzero(level_scores > score_threshold)
        rows, columns = np.divmod(indices, input_width // stride)
        anchors = np.stack([columns, rows], 1)
        level_boxes = build_boxes_from_centers(anchors + box_deltas[indices, :2], np.exp(box_deltas[indices, 2:]))
        offsets = outputs.get(f"kps_{stride}", box_deltas[None, :, :0])[0, indices]
        level_landmarks = anchors[:, None] + offsets.reshape(len(indices), offsets.shape[1] // 2, 2)
        levels.append((level_boxes * stride, level_scores[indices], level_landmarks * stride))
    boxes, scores, landmarks = (np.concatenate(column).astype(np.float32) for column in zip(*levels))
    kept_indices = _core.nms(boxes, scores, iou_threshold)
    return boxes[kept_indices], scores[kept_indices], landmarks[kept_indices]
