"""The recall of a cascade's first stage, which bounds the recall of the whole cascade."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from edgeface.datasets.annotations import AnnotatedImage
from edgeface.datasets.wider import WIDER_ATTRIBUTE_NAMES
from edgeface.detector import Detector, get_cascade
from edgeface.detectors.frame_context import FrameContext
from edgeface.evaluation.benchmark import Benchmark
from edgeface.faces import Faces
from edgeface.ops.boxes import compute_box_iou

PROPOSAL_IOU_THRESHOLD = 0.35
"""Above this IoU with a face, the next stage's box regression can correct a proposal."""
HEIGHT_BIN_EDGES = (0, 16, 24, 32, 48, 96, 192)
"""The lower edges of the face height bins, in pixels."""


class _FaceGroup(NamedTuple):
    """A row of the recall table. The fields are in sort order."""

    attribute: str
    rank: int
    label: str


def compute_proposal_recall(benchmark: Benchmark, detector: Detector) -> dict[str, Any]:
    """Measure the first stage's recall by face height and, if the labels have them, by pose and occlusion.

    Returns:
        A JSON-serializable report with the keys "proposals per image", "ms" and "recall". The last is a list of rows
        with the keys "group", "faces" and "recall".
    """
    cascade = get_cascade(detector)

    def generate_proposals(pixels: np.ndarray) -> Faces:
        proposals = cascade.first_stage.propose(FrameContext(pixels, cascade.settings), cascade.full_frame_region)
        return Faces(proposals.boxes, proposals.scores)

    predictions = benchmark.run_detector(generate_proposals, "first stage")
    hits_by_group: dict[_FaceGroup, list[bool]] = defaultdict(list)
    for image, proposals in zip(benchmark.images, predictions.faces):
        is_proposed = compute_box_iou(image.boxes, proposals.xyxy).max(axis=1, initial=0) > PROPOSAL_IOU_THRESHOLD
        for face_index in np.flatnonzero(~image.ignored).tolist():
            for group in _iter_face_groups(image, face_index):
                hits_by_group[group].append(is_proposed[face_index])
    return {
        "proposals per image": float(np.mean([len(proposals) for proposals in predictions.faces])),
        "ms": predictions.mean_latency_ms,
        "recall": [
            {"group": f"{group.attribute} {group.label}", "faces": len(hits), "recall": float(np.mean(hits))}
            for group, hits in sorted(hits_by_group.items())
        ],
    }


def _iter_face_groups(image: AnnotatedImage, face_index: int) -> Iterator[_FaceGroup]:
    yield _FaceGroup("all", 0, "faces")
    _, top, _, bottom = image.boxes[face_index]
    bin_edge = max((edge for edge in HEIGHT_BIN_EDGES if edge <= bottom - top), default=0)
    yield _FaceGroup("height", bin_edge, f"from {bin_edge} px")
    attributes = image.attributes[face_index] if image.attributes else {}
    for attribute, value_names in WIDER_ATTRIBUTE_NAMES.items():
        if (value := attributes.get(attribute)) is not None:
            yield _FaceGroup(attribute, 0, str(value_names.get(value, value) if isinstance(value, int) else value))
