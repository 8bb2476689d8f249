"""Conversion of a dataset's keypoints to the five landmarks: two eyes, the nose tip and two mouth corners."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence

import numpy as np

from edgeface.datasets.annotations import LANDMARK_COUNT

type KeypointGroups = Sequence[Sequence[int]]
"""For each landmark, the indices of the keypoints whose mean it is. An empty group means that it is not labeled."""

GROUPS_BY_KEYPOINT_COUNT: dict[int, KeypointGroups] = {
    5: ([0], [1], [2], [3], [4]),
    68: (range(36, 42), range(42, 48), [30], [48], [54]),  # The iBUG 300-W layout.
}
"""The layouts that are assumed for keypoints without descriptive names."""
MIRRORED_LANDMARK_PAIRS = ((0, 1), (3, 4))

# These patterns match lowercase names whose words are separated by spaces.
EYE_PATTERN = re.compile(r"eye(?! ?(brow|lid|lash))|pupil|^[lr]e$")
NOSE_PATTERN = re.compile(r"nose")
MOUTH_PATTERN = re.compile(r"mouth|\blips?\b|^[lr]m$")
OTHER_PART_PATTERN = re.compile(r"ears?\b|chin|brow|jaw|cheek|head|neck|shoulder")
OFF_CORNER_PATTERN = re.compile(r"top|bottom|upper|lower|cent(er|re)|mid")
LEFT_PATTERN = re.compile(r"left|\bl(e|m|eye|mouth)?\b")
RIGHT_PATTERN = re.compile(r"right|\br(e|m|eye|mouth)?\b")

logger = logging.getLogger(__name__)


def extract_landmarks(keypoints: np.ndarray, names: Sequence[str] = ()) -> np.ndarray:
    """Select the five landmarks from the keypoints of all objects of one category.

    Descriptive names identify the keypoints. Otherwise `GROUPS_BY_KEYPOINT_COUNT` does.

    Args:
        keypoints: (N, K, 2) x and y coordinates, with NaN where a keypoint is not labeled.
        names: The K keypoint names, or an empty sequence.

    Returns:
        (N, 5, 2) landmarks as in `AnnotatedImage.landmarks`, with NaN for those that the keypoints do not include.
    """
    keypoint_count = keypoints.shape[1]
    normalized_names = [_normalize_name(name) for name in names]
    part_patterns = (EYE_PATTERN, NOSE_PATTERN, MOUTH_PATTERN, OTHER_PART_PATTERN)
    has_descriptive_names = any(pattern.search(name) for pattern in part_patterns for name in normalized_names)
    if has_descriptive_names:
        groups = _group_by_name(normalized_names)
    else:
        groups = GROUPS_BY_KEYPOINT_COUNT.get(keypoint_count, [[]] * LANDMARK_COUNT)
    if not all(groups):
        description = ", ".join(names) or "unnamed"
        logger.warning(
            f"the {keypoint_count} keypoints ({description}) identify only {sum(map(bool, groups))} of the "
            f"{LANDMARK_COUNT} landmarks (eyes, nose and mouth corners): the others are treated as unlabeled"
        )
    landmarks = np.full((len(keypoints), LANDMARK_COUNT, 2), np.nan, np.float32)
    for index, group in enumerate(groups):
        if len(group) == 1:
            landmarks[:, index] = keypoints[:, group[0]]
        elif group:
            landmarks[:, index] = keypoints[:, list(group)].mean(axis=1)
    if has_descriptive_names and not any("image" in name for name in normalized_names):
        _put_image_left_first(landmarks)
    return landmarks


def _normalize_name(name: str) -> str:
    """Convert "leftEye", "left_eye" and "Left-Eye-1" to "left eye"."""
    separated = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[a-z]+", separated.lower()))


def _group_by_name(names: Sequence[str]) -> KeypointGroups:
    def find_matches(pattern: re.Pattern[str]) -> dict[int, str]:
        return {index: name for index, name in enumerate(names) if pattern.search(name)}

    noses = find_matches(NOSE_PATTERN)
    nose_tip = [index for index, name in noses.items() if len(noses) == 1 or name == "nose" or "tip" in name]
    mouths = find_matches(MOUTH_PATTERN)
    mouth_corners = {index: name for index, name in mouths.items() if not OFF_CORNER_PATTERN.search(name)}
    return (*_split_by_side(find_matches(EYE_PATTERN)), nose_tip, *_split_by_side(mouth_corners))


def _split_by_side(names: dict[int, str]) -> tuple[list[int], list[int]]:
    """Return the indices of the left and the right keypoints. Two that name no side are taken in order."""
    left, right = [], []
    for index, name in names.items():
        # The first side in a name is the part's: "left eye right corner" belongs to the left eye.
        left_match, right_match = LEFT_PATTERN.search(name), RIGHT_PATTERN.search(name)
        if left_match and not (right_match and right_match.start() < left_match.start()):
            left.append(index)
        elif right_match:
            right.append(index)
    if len(names) == 2 and not left and not right:
        return [min(names)], [max(names)]
    return left, right


def _put_image_left_first(landmarks: np.ndarray) -> None:
    """Swap each mirrored pair in place if it is reversed in most faces.

    "Left" means the subject's left in some datasets and the image's left in others.
    """
    for first, second in MIRRORED_LANDMARK_PAIRS:
        x_order = np.sign(landmarks[:, second, 0] - landmarks[:, first, 0])
        if np.nansum(x_order) < 0:
            landmarks[:, [first, second]] = landmarks[:, [second, first]]
