"""Accuracy thresholds. Those on FDDB need the evaluation data, and those on collages need only the checkout."""

import re
from typing import NamedTuple

import numpy as np
import pytest
from conftest import FACE, ROOT, needs_onnxruntime
from matplotlib.cbook import get_sample_data
from PIL import Image
from sklearn.datasets import load_sample_images

from edgeface import Detector
from edgeface.detectors import REGISTRY
from edgeface.detectors.settings import PRESET_MIN_FACE
from edgeface.evaluation.benchmark import EVALUATION_THRESHOLD
from edgeface.evaluation.fddb import FddbBenchmark
from edgeface.ops.boxes import build_boxes_from_centers, compute_box_centers, compute_box_iou

TPR_TOLERANCE = 0.005
TWO_FOLD_TPR = {
    "npd": 0.799,
    "mtcnn": 0.91,
    "headhunter": 0.842,
    "hr": 0.87,
    "vj": 0.715,
    "hog": 0.735,
    "fcn": 0.89,
    "dpm": 0.905,
}
"""TPR at 57 false positives, from `edgeface eval fddb FDDB --folds 1 2 --min-face 36`."""
FORMAT_1_TWO_FOLD_TPR = 0.926
"""That of `npd+mtcnn` with default settings, in the release that wrote format 1."""
COLLAGE_TRUE_POSITIVES = {
    "npd+mtcnn": 48,
    "npd": 39,
    "mtcnn": 48,
    "headhunter": 48,
    "hr": 45,
    "vj": 34,
    "hog": 35,
    "fcn": 48,
    "dpm": 48,
}
"""How many of the collages' 48 faces each detector finds. None has a false positive there."""
COLLAGE_CELL_SIDE = 212
HEAD_CROP_SCALE = 1.8
"""The side of a pasted portrait over the height of its face."""


class DocumentedResult(NamedTuple):
    """A row of the FDDB table in docs/accuracy.md."""

    spec: str
    preset: str
    backend: str
    precision: str
    discrete_tpr: str


def read_documented_results():
    """Return every row of the table. A row that cannot be parsed fails its test instead of being skipped."""
    page = (ROOT / "docs/accuracy.md").read_text()
    header = r"^\| Detector \| Preset \| Backend \| Precision \| Discrete TPR .*\n\|[-:| ]+\n"
    table = re.search(header + r"((?:\|.*\n)+)", page, re.MULTILINE)
    lines = table[1].splitlines() if table else []
    return [DocumentedResult(*(cell.strip(" `") for cell in line.split("|")[1:6])) for line in lines]


DOCUMENTED_RESULTS = read_documented_results()


def compute_tpr(benchmark, false_positive_limit, spec, **options):
    detector = Detector(spec, threshold=EVALUATION_THRESHOLD, **options)
    metrics = benchmark.evaluate_predictions(benchmark.run_detector(detector.detect, spec)).metrics
    return metrics[f"discrete TPR at {false_positive_limit} FP"]


@pytest.fixture(scope="module")
def full_fddb(shared):
    return FddbBenchmark(shared / "data" / "fddb")


def test_every_detector_has_accuracy_thresholds():
    assert REGISTRY.keys() == TWO_FOLD_TPR.keys() == COLLAGE_TRUE_POSITIVES.keys() - {"npd+mtcnn"}


def test_documented_fddb_table_covers_every_preset():
    assert {row.preset for row in DOCUMENTED_RESULTS if row.spec == "npd+mtcnn"} == PRESET_MIN_FACE.keys()


@pytest.mark.parametrize(
    DocumentedResult._fields,
    [
        pytest.param(*row, marks=[needs_onnxruntime] if row.backend == "onnxruntime" else [])
        for row in DOCUMENTED_RESULTS
    ],
)
def test_fddb_tpr_matches_the_docs(full_fddb, spec, preset, backend, precision, discrete_tpr):
    tpr = compute_tpr(full_fddb, 284, spec, preset=preset, backend=backend, precision=precision)
    assert tpr >= float(discrete_tpr) - TPR_TOLERANCE


@pytest.mark.parametrize("spec", REGISTRY)
def test_two_fold_tpr_reaches_its_threshold(fddb, spec):
    assert compute_tpr(fddb, 57, spec, min_face=36, threads=2) >= TWO_FOLD_TPR[spec] - TPR_TOLERANCE


@pytest.mark.parametrize("detector_names", [("npd", "mtcnn"), ("npd",), ("mtcnn",)], ids="+".join)
def test_format_1_models_keep_their_tpr_alone_or_with_shipped_models(fddb, tmp_path, detector_names):
    for name in detector_names:
        for path in (ROOT / "tests" / "fixtures" / "format_1").glob(f"{name}-*"):
            (tmp_path / path.name).symlink_to(path)
    assert compute_tpr(fddb, 57, "npd+mtcnn", models=tmp_path) >= FORMAT_1_TWO_FOLD_TPR - TPR_TOLERANCE


def render_head(portrait, box, face_height, rng):
    """Return a square crop around the face at the xyxy `box`, with a random roll, gamma and brightness."""
    center = compute_box_centers(box)
    rotated = portrait.rotate(rng.uniform(-22, 22), Image.Resampling.BILINEAR, center=tuple(center))
    crop_box = build_boxes_from_centers(center, np.full(2, HEAD_CROP_SCALE * (box[3] - box[1])))
    head = rotated.crop(crop_box.tolist()).resize((round(HEAD_CROP_SCALE * face_height),) * 2, Image.Resampling.LANCZOS)
    tone_curve = np.linspace(0, 1, 256) ** rng.uniform(0.7, 1.6) * rng.uniform(120, 255)
    return head.point(tone_curve.astype(int).tolist() * 3)


@pytest.fixture(scope="module")
def collages(sample_image):
    """Frames and their xyxy boxes: two public-domain portraits, pasted on scikit-learn's images without faces."""
    rng, frames_and_boxes = np.random.default_rng(0), []
    grace_hopper = Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False))
    portraits = [(Image.fromarray(sample_image), FACE[0]), (grace_hopper, np.array([172, 115, 352, 332]))]
    for background in load_sample_images().images * 4:
        frame, boxes = Image.fromarray(background), []
        for grid_position in np.ndindex(3, 2):
            portrait, box = portraits[rng.integers(2)]
            face_height = rng.uniform(40, 100)
            top_left = np.multiply(grid_position, COLLAGE_CELL_SIDE) + 15
            frame.paste(render_head(portrait, box, face_height, rng), top_left.tolist())
            center = top_left + HEAD_CROP_SCALE / 2 * face_height
            boxes.append(build_boxes_from_centers(center, face_height * np.array([0.8, 1])))
        frames_and_boxes.append((np.array(frame), np.array(boxes)))
    return frames_and_boxes


@pytest.mark.parametrize("spec", COLLAGE_TRUE_POSITIVES)
def test_collage_detections_reach_their_thresholds(collages, spec):
    detector, true_positive_count, detection_count = Detector(spec, min_face=32), 0, 0
    for frame, boxes in collages:
        faces = detector.detect(frame)
        true_positive_count += (compute_box_iou(boxes, faces.xyxy) > 0.55).any(1).sum()
        detection_count += len(faces)
    assert true_positive_count >= COLLAGE_TRUE_POSITIVES[spec] - 1
    assert detection_count - true_positive_count <= 1
