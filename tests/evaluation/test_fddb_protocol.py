"""The FDDB protocol and its ellipse geometry."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeface import Faces
from edgeface.cli import main
from edgeface.datasets.fddb import read_ellipse_list
from edgeface.evaluation.benchmark import Predictions
from edgeface.evaluation.ellipses import compute_pixel_iou
from edgeface.evaluation.fddb import FddbBenchmark


def create_benchmark(root, ellipse_list):
    (root / "FDDB-folds").mkdir()
    (root / "FDDB-folds" / "FDDB-fold-01-ellipseList.txt").write_bytes(ellipse_list.encode())
    return FddbBenchmark(root, [1])


def test_true_positive_rates_match_worked_example(tmp_path):
    benchmark = create_benchmark(tmp_path, "\ufeffa\r\n2\r\n\r\n60 40 1.5708 100 100 1\r\n30 30 0 300 100 1\r\n\r\n")
    # An ellipse has an IoU of pi / 4 with its bounding box. A false positive ranks first, and the circle is missed.
    faces = Faces(np.array([[0, 0, 9, 9], [60, 40, 140, 160]], float), np.array([0.9, 0.8]))
    metrics = benchmark.evaluate_predictions(Predictions([faces], [(400, 400)], None)).metrics
    assert metrics["discrete TPR at 0 FP"] == 0
    assert metrics["discrete TPR at 1000 FP"] == 0.5
    assert metrics["continuous TPR at 1000 FP"] == pytest.approx(np.pi / 8, abs=0.003)


def test_truncated_ellipse_list_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="at a: the file is truncated"):
        create_benchmark(tmp_path, "a\n2\n60 40 0 100 100 1\n")


def test_ellipse_conversion_matches_worked_example(tmp_path):
    benchmark = create_benchmark(tmp_path, "a\n1\n60.5 44.4 1.570796 100 100 1\nb\n0\n")
    faces = Faces(np.array([[60.0, 50, 140, 150]]), np.array([0.9]))
    predictions = Predictions([faces, faces[:0]], [(400, 400)] * 2, None)
    metrics = benchmark.evaluate_predictions(predictions, as_ellipses=True).metrics
    assert metrics["continuous TPR at 1000 FP"] == pytest.approx(1, abs=0.002)
    benchmark.write_ellipses(tmp_path / "output.txt", predictions)
    assert (tmp_path / "output.txt").read_text() == "a\n1\n60.5 44.4 1.57079633 100 100 0.9\nb\n0\n"


@given(st.integers(0, 1000))
def test_pixel_iou_matches_rasterized_masks(seed):
    ellipses = np.random.default_rng(seed).uniform((5, 5, -2, 0, 0), (40, 40, 2, 70, 50), (4, 5))
    major, minor, angle, center_x, center_y = ellipses.T[..., None, None]
    x, y = np.arange(70) - center_x.round(), np.arange(50)[:, None] - center_y.round()
    along_major, along_minor = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    masks = (along_major / (major // 1 + 0.5)) ** 2 + (along_minor / (minor // 1 + 0.5)) ** 2 <= 1
    expected = (masks[:, None] & masks).sum((2, 3)) / (masks[:, None] | masks).sum((2, 3))
    np.testing.assert_allclose(compute_pixel_iou(ellipses, ellipses, (50, 70)), expected)


def test_eval_writes_ellipses_and_does_not_overwrite_them(shared, tmp_path, capsys):
    path = tmp_path / "ellipses.txt"
    command = ["eval", "fddb", str(shared / "data/fddb"), "--every", "50", "--json", "--ellipses", str(path)]
    assert main(command) == 0
    box_row, ellipse_row = json.loads(capsys.readouterr().out)["results"]
    assert ellipse_row["continuous TPR at 1000 FP"] > box_row["continuous TPR at 1000 FP"]
    assert len(list(read_ellipse_list(path))) == 57
    assert main(command) == 2
    assert "exists" in capsys.readouterr().err
