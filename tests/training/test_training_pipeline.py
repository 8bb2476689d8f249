"""`edgeface train`, end to end on synthetic images."""

import json
import pickle
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from training_helpers import measure_top1_recall, reduce_batch_sizes, run_train, write_random_backbone

from edgeface import Detector, ModelError, Tracker
from edgeface.datasets.label_discovery import read_labels
from edgeface.detectors.dense_proposal import DenseProposalNet
from edgeface.detectors.frame_context import FrameContext
from edgeface.detectors.regions import create_full_frame_region
from edgeface.detectors.settings import DetectorOptions, SearchSettings
from edgeface.training import engine
from edgeface.training.context import create_temporary_context
from edgeface.training.data.crop_dataset import CropDataset
from edgeface.training.networks import resnet
from edgeface.training.networks.export import load_exported_weights
from edgeface.training.recipes import dense_proposal, hr
from edgeface.utils import progress


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch):
    reduce_batch_sizes(monkeypatch)


def measure_detector_recall(detector_name, model_directory):
    detector = Detector(detector_name, models=model_directory, threshold=0.1)
    return measure_top1_recall(lambda image: detector.detect(image).xyxy)


def test_trained_models_detect_faces_and_resuming_gives_identical_files(synthetic_dataset, tmp_path, monkeypatch):
    reference_directory, resumed_directory = tmp_path / "reference", tmp_path / "resumed"
    assert run_train(synthetic_dataset, reference_directory, "npd+mtcnn+vj+headhunter") == 0
    for detector_name in ("npd", "npd+mtcnn", "vj", "headhunter"):
        assert measure_detector_recall(detector_name, reference_directory) >= 0.8, detector_name

    remaining_calls, render = iter(range(150)), CropDataset.render

    def render_until_interrupted(*args, **kwargs):
        if next(remaining_calls, None) is None:
            raise KeyboardInterrupt
        return render(*args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(engine, "CHECKPOINT_INTERVAL", 7)
        patch.setattr(CropDataset, "render", render_until_interrupted)
        assert run_train(synthetic_dataset, resumed_directory, "npd+mtcnn") == 130
    with pytest.raises(ModelError, match="has not finished"):
        Detector(models=resumed_directory)
    assert run_train(synthetic_dataset, resumed_directory, "npd+mtcnn") == 0
    for path in reference_directory.glob("mtcnn*"):
        assert (resumed_directory / path.name).read_bytes() == path.read_bytes()
    for path in (resumed_directory / "work").glob("*.pickle"):
        assert b"edgeface." not in path.read_bytes(), f"{path.name} refers to a class by its module path"


def test_work_directory_and_models_of_another_run_are_rejected(synthetic_dataset, tmp_path, capsys):
    assert run_train(synthetic_dataset, tmp_path, "vj") == 0
    assert run_train(synthetic_dataset, tmp_path, "vj", "--seed", 1) == 2
    assert "belongs to a run with different" in capsys.readouterr().err
    assert run_train(synthetic_dataset, tmp_path, "vj", "--seed", 1, "--work", tmp_path / "other") == 2
    assert "--overwrite" in capsys.readouterr().err


def test_work_directory_of_format_1_is_rejected_and_left_unchanged(synthetic_dataset, tmp_path, capsys):
    checkpoint_path, checkpoint_bytes = tmp_path / "work" / "inputs.pickle", pickle.dumps("0" * 64)
    checkpoint_path.parent.mkdir()
    checkpoint_path.write_bytes(checkpoint_bytes)
    assert run_train(synthetic_dataset, tmp_path, "npd", "--overwrite") == 2
    assert "written by another version of edgeface" in capsys.readouterr().err
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [checkpoint_path]
    assert checkpoint_path.read_bytes() == checkpoint_bytes


def test_missing_images_are_reported_before_training(synthetic_dataset, tmp_path, capsys):
    shutil.copy(synthetic_dataset / "labels.json", tmp_path)
    (tmp_path / "empty").mkdir()
    assert run_train(tmp_path, tmp_path / "out", "npd") == 2
    assert "120 labeled images are missing" in capsys.readouterr().err


def test_model_trained_without_landmark_labels_returns_no_landmarks(synthetic_dataset, tmp_path):
    labels = json.loads((synthetic_dataset / "labels.json").read_text())
    for annotation in labels["annotations"]:
        del annotation["keypoints"]
    (tmp_path / "boxes.json").write_text(json.dumps(labels))
    assert (
        run_train(synthetic_dataset, tmp_path / "out", "mtcnn", "--labels", tmp_path / "boxes.json", effort=0.003) == 0
    )
    detector, image_path = Detector("mtcnn", models=tmp_path / "out", threshold=0.05), synthetic_dataset / "0.png"
    for faces in (detector.detect(image_path), Tracker(detector).update(image_path)):
        assert len(faces) and faces.landmarks is None and faces.to_list()[0]["landmarks"] is None


def test_dense_proposal_network_learns_to_detect_faces(synthetic_dataset):
    with create_temporary_context(effort=400 / dense_proposal.STEP_COUNT) as context:
        context.images["labels"] = read_labels(synthetic_dataset / "labels.json")
        dense_proposal.train_dense_proposal_network(context)
        stage = DenseProposalNet(
            SearchSettings(DetectorOptions(models=context.output_directory), min_face=9, max_face=55)
        )

    def detect_boxes(image):
        return stage.scan(
            FrameContext(np.asarray(image), stage.settings), create_full_frame_region(stage.settings), -9
        ).boxes

    assert measure_top1_recall(detect_boxes) >= 0.8


@pytest.mark.parametrize(("detector_name", "effort"), [("hog", 0.01), ("fcn", 0.03), ("dpm", 0.012)])
def test_other_detectors_learn_to_detect_faces(synthetic_dataset, tmp_path, detector_name, effort):
    assert run_train(synthetic_dataset, tmp_path, detector_name, effort=effort) == 0
    assert measure_detector_recall(detector_name, tmp_path) >= 0.8


def test_hr_trains_from_a_backbone_file(synthetic_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(resnet, "STAGE_CHANNELS", (16, 32, 64))
    monkeypatch.setattr(hr, "TASK_CONFIG", replace(hr.TASK_CONFIG, face_crop_count=4, random_crop_count=1))
    monkeypatch.setattr(engine, "WARMUP_STEP_COUNT", 10)
    backbone_path, pretrained_backbone = tmp_path / "resnet.safetensors", resnet.ResNetBackbone()
    write_random_backbone(backbone_path)
    pretrained_backbone.load_imagenet_weights(backbone_path)

    assert run_train(synthetic_dataset, tmp_path, "hr", "--backbone", backbone_path, effort=0.03) == 0
    assert measure_detector_recall("hr", tmp_path) >= 0.8
    trained_backbone = load_exported_weights(hr.HybridResolutionNetwork(), tmp_path, "hr").backbone
    stems = [backbone.layers["conv1"].weight.detach().ravel() for backbone in (pretrained_backbone, trained_backbone)]
    assert np.corrcoef(stems)[0, 1] > 0.7


def test_progress_is_logged_with_the_remaining_time(monkeypatch, capsys):
    assert [*progress.create_progress_bar(range(3), "quick")] == [0, 1, 2]
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    assert sum(progress.create_progress_bar(range(3), "slow")) == 3
    errors = capsys.readouterr().err
    assert re.search(r"^slow: 2 of 3, 00:00 spent, 00:00 left$", errors, re.M) and "\r" not in errors
