"""Agreement of the FDDB and WIDER FACE metrics with an independent implementation."""

import importlib

import numpy as np
import pytest

from edgeface import Detector, Faces
from edgeface.datasets.wider import WIDER_SUBSETS
from edgeface.evaluation.benchmark import Predictions
from edgeface.evaluation.wider import WiderFaceBenchmark


@pytest.fixture
def reference_scorer(shared, monkeypatch):
    monkeypatch.syspath_prepend(shared / "check")
    return importlib.import_module("score")


def convert_to_reference_format(image_names, predictions):
    return {
        name: np.column_stack([faces.xyxy, faces.confidence]) for name, faces in zip(image_names, predictions.faces)
    }


def test_fddb_matches_reference_scorer(fddb, shared, reference_scorer):
    predictions = fddb.run_detector(Detector(threshold=0.02).detect, "")
    ground_truth = reference_scorer.read_fddb(shared / "data/fddb/FDDB-folds", (1, 2))
    detections = convert_to_reference_format(ground_truth, predictions)
    image_shapes = dict(zip(ground_truth, predictions.image_shapes))
    expected = reference_scorer.fddb_tpr(ground_truth, detections, image_shapes, (57, 1000))
    metrics = fddb.evaluate_predictions(predictions).metrics
    assert [metrics[f"discrete TPR at {limit} FP"] for limit in (57, 1000)] == pytest.approx(expected, abs=0.005)


def test_wider_face_matches_reference_scorer(shared, reference_scorer, tmp_path):
    (tmp_path / "ground_truth").symlink_to(shared / "data/labels/wider")
    benchmark, rng = WiderFaceBenchmark(tmp_path), np.random.default_rng(0)
    predictions = Predictions([], [], None)
    for image in benchmark.images:
        boxes = np.tile(image.boxes, (2, 1))
        heights = (boxes[:, 3:] - boxes[:, 1:2]).clip(1)
        jittered_boxes = boxes + rng.normal(0, 0.12, boxes.shape) * heights
        predictions.faces.append(Faces(rng.permutation(jittered_boxes), np.sort(rng.random(len(boxes)))[::-1]))
    metrics = benchmark.evaluate_predictions(predictions).metrics
    for subset in WIDER_SUBSETS:
        ground_truth = reference_scorer.read_wider(tmp_path / "ground_truth", subset)
        detections = convert_to_reference_format(ground_truth, predictions)
        expected = reference_scorer.average_precision(ground_truth, detections)
        assert 0.2 < expected < 0.9
        assert metrics[f"{subset} AP"] == pytest.approx(expected, abs=0.001)
