"""Reader of the official MATLAB label files of the WIDER FACE validation set."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.io import loadmat

from edgeface.datasets.annotations import AnnotatedImage

WIDER_SUBSETS = ("easy", "medium", "hard")
WIDER_ATTRIBUTE_NAMES = {"pose": {0: "typical", 1: "atypical"}, "occlusion": {0: "none", 1: "partial", 2: "heavy"}}
"""The meaning of each attribute's integer values."""


class WiderSample(NamedTuple):
    """One image of WIDER FACE."""

    image: AnnotatedImage
    """The image, in which the faces outside the hard subset are ignored."""
    ignored_by_subset: dict[str, np.ndarray]
    """For each of `WIDER_SUBSETS`, an (N,) bool mask of the faces outside that subset."""


def read_wider(root: Path) -> list[WiderSample]:
    """Read the validation set from `root`, the directory that contains WIDER_val/images and ground_truth."""
    variables = _load_variables(
        root, "face", "event_list", "file_list", "face_bbx_list", "pose_label_list", "occlusion_label_list"
    )
    subset_lists = [_load_variables(root, subset, "gt_list")[0] for subset in WIDER_SUBSETS]
    samples = []
    # Each variable has one cell per event, which in turn has one cell per image.
    for event_name, *event_cells in zip(*variables, *subset_lists):
        event_directory = root / "WIDER_val" / "images" / event_name[0]
        for name, xywh, poses, occlusions, *subset_members in zip(*(cell.ravel() for cell in event_cells)):
            boxes = xywh.astype(np.float32)
            boxes[:, 2:] += boxes[:, :2]
            one_based_indices = np.arange(1, len(boxes) + 1)
            ignored_by_subset = {
                subset: ~np.isin(one_based_indices, members) for subset, members in zip(WIDER_SUBSETS, subset_members)
            }
            image = AnnotatedImage.from_boxes(event_directory / f"{name[0]}.jpg", boxes)
            image.ignored = ignored_by_subset["hard"]
            image.attributes = [
                {"pose": int(pose), "occlusion": int(occlusion)}
                for pose, occlusion in zip(poses.ravel(), occlusions.ravel())
            ]
            samples.append(WiderSample(image, ignored_by_subset))
    return samples


def _load_variables(root: Path, file_tag: str, *names: str) -> list[np.ndarray]:
    path = root / "ground_truth" / f"wider_{file_tag}_val.mat"
    with path.open("rb") as file:
        try:
            variables = loadmat(file)
            return [variables[name].ravel() for name in names]
        except Exception as error:  # `loadmat` raises many exception types for a corrupt file.
            raise ValueError(f"{path} is not a WIDER FACE label file: {error!r}") from error
