"""Average precision, the landmark error, and `edgeface eval` on a user's dataset."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from edgeface import Faces
from edgeface.cli import main
from edgeface.datasets.annotations import AnnotatedImage, Annotation
from edgeface.evaluation.average_precision import AveragePrecisionBenchmark
from edgeface.evaluation.benchmark import Predictions
from edgeface.utils.system import SAMPLE_IMAGE_PATH


def test_metrics_match_worked_example():
    landmarks = np.array([[2, 2], [6, 2], [4, 4], [2, 6], [6, 6]])
    annotations = [
        Annotation("face", np.array([0, 0, 9, 9]), landmarks=landmarks),
        Annotation("face", np.array([20, 0, 29, 9])),
        Annotation("face", np.array([40, 0, 49, 9])),
        Annotation("face", np.array([60, 0, 69, 9]), ignored=True),
    ]
    benchmark = AveragePrecisionBenchmark([AnnotatedImage.from_annotations(Path("a.jpg"), annotations)])
    # A true positive, an ignored face, a duplicate and a true positive: precision is 1 up to recall 1/3, then 2/3.
    boxes = np.array([[left, 0, left + 9, 9] for left in (0, 60, 1, 20)], float)
    shifted_landmarks = np.tile(landmarks + np.array([0, 1]), (4, 1, 1))
    predictions = Predictions([Faces(boxes, np.array([0.9, 0.8, 0.7, 0.6]), shifted_landmarks)], [(99, 99)], None)

    (match,) = benchmark.match_detections(predictions)
    assert match.true_positive.tolist() == [True, False, False, True]
    assert match.false_positive.tolist() == [False, False, True, False]
    expected = {"AP": 1 / 3 + 2 / 9, "landmark error": 0.25, "landmark faces found": 1}
    assert benchmark.evaluate_predictions(predictions).metrics == pytest.approx(expected)


@pytest.fixture
def eval_command(tmp_path):
    """Arguments that evaluate the sample image, labeled with its face and with a box that contains no face."""
    shutil.copy(SAMPLE_IMAGE_PATH, tmp_path / "a.jpg")
    annotations = [
        {"image_id": 1, "bbox": [182, 68, 85, 106], "attributes": {"pose": 0}},
        {"image_id": 1, "bbox": [5, 5, 9, 9], "attributes": {"pose": 1}},
    ]
    document = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": annotations}
    (tmp_path / "a.json").write_text(json.dumps(document))
    return ["eval", "coco", str(tmp_path / "a.json")]


def test_eval_reports_average_precision_and_proposal_recall(eval_command, capsys):
    assert main([*eval_command, "--recall", "--json"]) == 0
    output, errors = capsys.readouterr()
    report = json.loads(output)
    assert "'unnamed' (2)" in errors
    assert report["results"][0]["AP"] == 0.5
    assert {row["group"]: row["recall"] for row in report["first stage"]["npd+mtcnn"]["recall"]} == {
        "all faces": 0.5,
        "height from 0 px": 0,
        "height from 96 px": 1,
        "pose typical": 1,
        "pose atypical": 0,
    }


def test_eval_replaces_plot_only_with_overwrite(eval_command, tmp_path, capsys):
    plot_path = tmp_path / "a.png"
    plot_path.write_text("existing")
    assert main([*eval_command, "--plot", str(plot_path)]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert plot_path.read_text() == "existing"
    assert main([*eval_command, "--plot", str(plot_path), "--overwrite"]) == 0
    assert plot_path.read_bytes().startswith(b"\x89PNG")


def test_eval_rejects_ellipses_for_other_datasets(eval_command, tmp_path, capsys):
    assert main([*eval_command, "--ellipses", str(tmp_path / "ellipses.txt")]) == 2
    assert "requires the dataset fddb" in capsys.readouterr().err
