"""Prediction and selection of detector pairs."""

import json
import shutil

import numpy as np
import pytest

from edgeface.cli import main
from edgeface.evaluation.pairs import MatchedBoxes, PairPrediction, predict_pair
from edgeface.pipelines.pair_selection import PairSelectionOptions, recommend_pair
from edgeface.utils.system import SAMPLE_IMAGE_PATH


def build_boxes(*left_edges):
    return np.array([[left, 0, left + 10, 10] for left in left_edges], float).reshape(-1, 4)


def test_pair_prediction_matches_worked_example():
    # Offsets of 5 and 6 pixels give IoUs of 1/3 and 1/4, on either side of the threshold of 0.3.
    first = MatchedBoxes([build_boxes(0, 20)] * 2, [build_boxes(100, 120, 140), build_boxes(100, 120)], face_count=5)
    second = MatchedBoxes([build_boxes(1, 21), build_boxes(0)], [build_boxes(105, 126), build_boxes()], face_count=5)
    expected = PairPrediction(correlation=3 / 4, diversity=4 / 5, recall=3 / 5, precision=3 / 4)
    assert predict_pair(first, second) == pytest.approx(expected)
    assert predict_pair(second, first) == pytest.approx(expected._replace(correlation=1, diversity=1 / 2))
    assert expected.f1_score == pytest.approx(2 / 3)


@pytest.mark.parametrize(("latency_budget_ms", "expected"), [(None, "runner-up"), (5, "fastest"), (0.5, None)])
def test_fastest_accurate_pair_within_budget_is_recommended(latency_budget_ms, expected):
    accuracy = {"best": 0.95, "runner-up": 0.947, "fastest": 0.9, "untimed": 0.95}
    assert recommend_pair(accuracy, {"best": 50, "runner-up": 10, "fastest": 1}, latency_budget_ms) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"detector_specs": ["npd"]}, "two or more"),
        ({"detector_specs": ["npd", "npd"]}, "different"),
        ({"detector_specs": ["npd+mtcnn", "hr"]}, "single detectors"),
        ({"detector_specs": ["npd", "hr"], "max_evaluated_pairs": -1}, "--run"),
        ({"detector_specs": ["npd", "hr"], "latency_budget_ms": float("nan")}, "--budget"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        PairSelectionOptions(**options)


@pytest.fixture
def pairs_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLE_IMAGE_PATH, "a.jpg")
    document = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "annotations": [{"image_id": 1, "bbox": [182, 68, 85, 106]}],
    }
    (tmp_path / "a.json").write_text(json.dumps(document))
    return ["pairs", "coco", "a.json"]


def test_pairs_recommends_the_measured_pair(pairs_command, capsys, tmp_path):
    assert main([*pairs_command, "--detector", "npd", "mtcnn", "--run", "1", "--json", "--plot", "curves.svg"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [row["pair"] for row in report["pairs"] if row.get("AP") == 1] == [report["recommended"]]
    assert (tmp_path / "curves.svg").exists()


def test_pairs_reports_an_unattainable_budget(pairs_command, capsys):
    assert main([*pairs_command, "--detector", "npd", "mtcnn", "--budget", "1e-6"]) == 0
    assert "No timed pair fits" in capsys.readouterr().out


def test_pairs_reads_saved_detections(pairs_command, capsys, tmp_path):
    """old.jsonl has the format of the first release, which must remain readable."""
    face = '{"xyxy": [180.0, 70.0, 265.0, 175.0], "confidence": 0.99, "landmarks": null}'
    false_positive = '{"xyxy": [1, 1, 9, 9], "confidence": 0.5, "landmarks": null}'
    line = f'{{"source": "moved\\\\a.jpg", "width": 512, "height": 512, "faces": [{false_positive}, {face}]}}'
    (tmp_path / "old.jsonl").write_text(f"\ufeff{line}\r\n\r\n")
    assert main(["detect", "a.jpg"]) == 0
    (tmp_path / "new.jsonl").write_text(capsys.readouterr().out)

    assert main([*pairs_command, "--saved", "old.jsonl", "new.jsonl", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [row["false positives"] for row in report["detectors"]] == [1, 0]
    assert (report["pairs"][0]["correlation"], report["pairs"][0]["diversity"], report["basis"]) == (1, 1, "predicted")

    (tmp_path / "new.jsonl").write_text("")
    assert main([*pairs_command, "--saved", "old.jsonl", "new.jsonl"]) == 2
    assert "no line for 1" in capsys.readouterr().err
