"""`edgeface tune`, on images unlike those that the shipped models were trained on."""

import shutil

import numpy as np
import pytest
from conftest import generate_synthetic_image
from PIL import Image, ImageOps
from training_helpers import measure_top1_recall, reduce_batch_sizes

from edgeface import Detector
from edgeface.cli import main
from edgeface.pipelines.tuning import TuningOptions
from edgeface.training.data import teacher
from edgeface.training.recipes import tuning

INVERTED_SKIN_COLOR = (35, 85, 115)


def run_tune(image_directory, output_directory, *extra_arguments, effort=0.1):
    return main(["tune", *map(str, (image_directory, "--out", output_directory, "--effort", effort, *extra_arguments))])


def write_inverted_images(source_directory, output_directory):
    output_directory.mkdir()
    for path in source_directory.glob("*.png"):
        with Image.open(path) as image:
            ImageOps.invert(image).save(output_directory / path.name)
    return output_directory


def parse_average_precisions(output):
    """Return the AP of the shipped models and of the tuned models."""
    return [float(row.split("|")[2]) for row in output.splitlines()[4:6]]


class SkinColorDetector:
    """Replaces YuNet, which does not detect the synthetic faces. It returns the bounding box of their color."""

    def __init__(self, *_args, **_kwargs):
        pass

    def find(self, rgb):
        is_skin = (rgb == INVERTED_SKIN_COLOR).all(2)
        columns, rows = (np.flatnonzero(is_skin.sum(axis) > 3) for axis in (0, 1))
        boxes = np.array([[columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]], np.float32)
        return boxes, np.array([0.9], np.float32), np.full((1, 5, 2), np.nan, np.float32)


@pytest.fixture(scope="module")
def empty_scene_directory(tmp_path_factory):
    """Frames of a fixed camera in changing light. The scene has no person, but has a face-like pattern."""
    directory, rng = tmp_path_factory.mktemp("empty scene"), np.random.default_rng(0)
    scene = [generate_synthetic_image(rng)[0] for _ in range(2)][-1]
    for index in range(30):
        pixels = np.array(scene) * rng.uniform(0.6, 1) + rng.normal(0, 3, (128, 128, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(directory / f"{index}.png")
    return directory


def test_tuning_improves_new_images_and_preserves_ordinary_ones(
    synthetic_dataset, tmp_path, capsys, sample_image, faces, fddb
):
    image_directory = write_inverted_images(synthetic_dataset, tmp_path / "inverted")
    shutil.copy(synthetic_dataset / "labels.json", image_directory)
    assert run_tune(image_directory, tmp_path, effort=0.2) == 0
    shipped_ap, tuned_ap = parse_average_precisions(capsys.readouterr().out)
    assert tuned_ap > max(shipped_ap + 0.1, 0.8)

    tuned_faces = Detector(models=tmp_path).detect(sample_image)
    np.testing.assert_allclose(tuned_faces.landmarks, faces.landmarks, atol=3)
    np.testing.assert_allclose(tuned_faces.confidence, faces.confidence, atol=0.02)

    def measure_fddb_tpr(model_directory):
        predictions = fddb.run_detector(Detector(models=model_directory, threshold=0.02).detect, "")
        return fddb.evaluate_predictions(predictions).metrics["discrete TPR at 57 FP"]

    assert measure_fddb_tpr(tmp_path) >= measure_fddb_tpr(None) - 0.01
    assert run_tune(synthetic_dataset, tmp_path) == 2
    assert "--overwrite" in capsys.readouterr().err


def test_tuning_on_pseudo_labels_writes_better_models(synthetic_dataset, tmp_path, monkeypatch, capsys):
    reduce_batch_sizes(monkeypatch)
    monkeypatch.setattr(teacher, "YuNet", SkinColorDetector)
    monkeypatch.setattr(tuning, "OUTPUT_LEARNING_RATE", 0.002)
    image_directory = write_inverted_images(synthetic_dataset, tmp_path / "inverted")
    assert run_tune(image_directory, tmp_path, "--teacher", "teacher.onnx", effort=0.12) == 0
    assert "against the teacher's pseudo-labels" in capsys.readouterr().out

    def measure_recall(model_directory):
        detector = Detector(models=model_directory, threshold=0.1)
        return measure_top1_recall(lambda image: detector.detect(ImageOps.invert(image)).xyxy)

    assert measure_recall(tmp_path) > measure_recall(None) + 0.5


def test_yunet_teacher_writes_no_models_if_ap_is_already_1(shared, sample_image, tmp_path, capsys):
    image_directory, teacher_path = tmp_path / "images", shared / "check" / "yunet_n.onnx"
    image_directory.mkdir()
    for index in range(20):
        Image.fromarray(sample_image[: 260 + index, 100:400]).rotate(index).save(image_directory / f"{index}.png")
    assert run_tune(image_directory, tmp_path / "out", "--teacher", teacher_path, effort=0.01) == 1
    output = capsys.readouterr().out
    assert "On 5 held-out images, against the teacher's pseudo-labels" in output
    assert parse_average_precisions(output)[0] == 1


def test_tuning_on_empty_scenes_removes_false_positives(empty_scene_directory, tmp_path, sample_image, capsys):
    assert run_tune(empty_scene_directory, tmp_path) == 2
    assert "--empty" in capsys.readouterr().err
    assert Detector().detect(empty_scene_directory / "0.png")
    assert run_tune(empty_scene_directory, tmp_path, "--empty") == 0
    tuned_detector = Detector(models=tmp_path)
    assert not tuned_detector.detect(empty_scene_directory / "0.png")
    assert tuned_detector.detect(sample_image).confidence.item() > 0.9


def test_worse_models_are_not_written(synthetic_dataset, tmp_path, monkeypatch, capsys):
    def suppress_all_detections(_context, _name, build_network, *_args, **_kwargs):
        build_network().head.bias.data[0] -= 30

    monkeypatch.setattr(tuning, "train_network", suppress_all_detections)
    assert run_tune(synthetic_dataset, tmp_path) == 1
    assert "not better" in capsys.readouterr().err
    assert not [*tmp_path.iterdir()]


def test_too_few_images_are_rejected(synthetic_dataset, tmp_path, capsys):
    shutil.copy(synthetic_dataset / "0.png", tmp_path)
    assert run_tune(tmp_path, tmp_path / "out", "--empty") == 2
    assert "at least 20" in capsys.readouterr().err


def test_conflicting_label_sources_are_rejected(synthetic_dataset, tmp_path, capsys):
    assert run_tune(synthetic_dataset, tmp_path, "--empty") == 2
    assert "has labels" in capsys.readouterr().err
    with pytest.raises(ValueError, match="mutually exclusive"):
        TuningOptions(
            image_directory=synthetic_dataset,
            output_directory=tmp_path,
            teacher_path=synthetic_dataset,
            negatives_only=True,
        )
