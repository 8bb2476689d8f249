"""Extension of face boxes to the parts of the head that they omit on profiles and rolled faces."""

from __future__ import annotations

import numpy as np

from edgeface.ops.boxes import compute_box_centers, compute_face_sizes

FOREHEAD_DISTANCE, CHIN_DISTANCE = 1.0, 0.7
"""From the eyes to the hairline and from the mouth to the chin, relative to the distance from the eyes to the mouth."""
MASK_SCALE = 1.4
"""The size of a default mask relative to its box."""
MIN_YAW, FULL_YAW = 0.12, 0.4
"""The nose's offset from the face's midline, in eye-to-mouth distances, at which a face starts to be a profile and
at which it is one."""
EAR_EXTENSION = 0.25
"""How far the box of a profile is extended toward the back of the head, in face sizes."""


def compute_head_boxes(boxes: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Return (N, 4) xyxy boxes that contain `boxes`, and whose default masks cover the forehead, ears and chin.

    Args:
        boxes: (N, 4) xyxy face boxes.
        landmarks: (N, 5, 2) x, y of the eyes, the nose and the mouth corners. A face with NaN keeps its box.
    """
    eyes, nose, mouth = landmarks[:, :2].mean(1), landmarks[:, 2], landmarks[:, 3:].mean(1)
    up = eyes - mouth
    length = np.maximum(np.linalg.norm(up, axis=1, keepdims=True), 1e-3)
    sideways = up[:, ::-1] * (-1, 1) / length
    yaw = ((nose - (eyes + mouth) / 2) * sideways).sum(1, keepdims=True) / length
    profile_weight = ((abs(yaw) - MIN_YAW) / (FULL_YAW - MIN_YAW)).clip(0, 1)
    sizes = compute_face_sizes(boxes)[:, None]
    ear_offset = -np.sign(yaw) * sideways * profile_weight * EAR_EXTENSION * sizes

    # The mask reaches beyond the box, so the box need only contain these points scaled toward its center.
    centers = compute_box_centers(boxes)[:, None]
    tips = np.stack([eyes + FOREHEAD_DISTANCE * up, mouth - CHIN_DISTANCE * up], 1)
    tips = centers + (tips - centers) / MASK_SCALE
    points = np.concatenate([tips, boxes.reshape(-1, 2, 2), boxes.reshape(-1, 2, 2) + ear_offset[:, None]], 1)
    head_boxes = np.hstack([np.nanmin(points, 1), np.nanmax(points, 1)])
    return head_boxes.clip(boxes - EAR_EXTENSION * sizes, boxes + EAR_EXTENSION * sizes)
