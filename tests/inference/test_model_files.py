"""Reading, writing and validating model files."""

import shutil

import numpy as np
import onnx
import pytest
from conftest import assert_faces_equal

from edgeface import Detector, ModelError
from edgeface.inference.model_files import get_shipped_model_directory, read_arrays, read_onnx, write_arrays, write_onnx

TREE_FILE_NAMES = ("npd-head.npz", "npd-deep.npz")
NETWORK_FILE_NAMES = tuple(f"mtcnn-{name}.int8.onnx" for name in ("refine", "output", "propose", "gate"))
REFINE_FILE_NAME = "mtcnn-refine.int8.onnx"
CORRUPTIONS = {
    "empty": lambda contents: b"",
    "truncated trailer": lambda contents: contents[:-60],
    "truncated body": lambda contents: contents[: len(contents) // 2],
    "flipped bit": lambda contents: contents[:9000] + bytes([contents[9000] ^ 4]) + contents[9001:],
}


def copy_shipped_models(detector_name, directory):
    for path in get_shipped_model_directory().glob(f"{detector_name}[.-]*"):
        shutil.copy(path, directory)


@pytest.fixture
def model_directory(tmp_path):
    """A copy of the shipped models of `npd` and `mtcnn`."""
    for detector_name in ("npd", "mtcnn"):
        copy_shipped_models(detector_name, tmp_path)
    return tmp_path


def load_detectors(model_directory):
    return [Detector(spec, models=model_directory) for spec in ("npd+mtcnn", "npd", "mtcnn")]


def compute_directory_bytes(directory):
    return sum(path.stat().st_size for path in directory.iterdir())


def test_shipped_models_are_within_their_size_limits(model_directory):
    assert 0 < compute_directory_bytes(model_directory) < 2_000_000
    assert compute_directory_bytes(get_shipped_model_directory()) < 13_000_000


def test_detector_missing_from_the_directory_uses_shipped_models(model_directory, sample_image, faces):
    for path in model_directory.glob("npd*"):
        path.unlink()
    assert_faces_equal(Detector(models=model_directory).detect(sample_image), faces)


@pytest.mark.parametrize("file_name", TREE_FILE_NAMES + NETWORK_FILE_NAMES)
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_file_is_rejected(model_directory, file_name, corruption):
    path = model_directory / file_name
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    with pytest.raises(ModelError, match=file_name):
        load_detectors(model_directory)


@pytest.mark.parametrize("file_name", TREE_FILE_NAMES + NETWORK_FILE_NAMES)
def test_missing_file_is_reported(model_directory, file_name):
    (model_directory / file_name).unlink()
    with pytest.raises(ModelError, match=file_name):
        load_detectors(model_directory)


@pytest.mark.parametrize(
    ("source_name", "target_name"), [TREE_FILE_NAMES, NETWORK_FILE_NAMES[:2], ("npd-deep.npz", REFINE_FILE_NAME)]
)
def test_copy_of_another_model_is_rejected(model_directory, source_name, target_name):
    shutil.copy(model_directory / source_name, model_directory / target_name)
    with pytest.raises(ModelError, match=target_name):
        load_detectors(model_directory)


@pytest.mark.parametrize("file_name", TREE_FILE_NAMES)
@pytest.mark.parametrize(
    ("key", "modify_array"),
    [
        ("tests", lambda splits: np.array(splits.tolist()) + 5000),
        ("leaves", lambda leaves: leaves[1:]),
        ("cuts", lambda thresholds: thresholds[..., 1:]),
    ],
)
def test_inconsistent_tree_arrays_are_rejected(model_directory, file_name, key, modify_array):
    arrays, settings = read_arrays(path := model_directory / file_name)
    write_arrays(path, arrays | {key: modify_array(arrays[key])}, settings)
    with pytest.raises(ModelError, match=file_name):
        load_detectors(model_directory)


def test_newer_format_is_rejected(model_directory):
    path = model_directory / REFINE_FILE_NAME
    path.write_bytes(path.read_bytes().replace(b'"format": 2', b'"format": 3'))
    with pytest.raises(ModelError, match=r"format 3.*upgrade"):
        load_detectors(model_directory)


def test_checksum_covers_the_settings(model_directory):
    path = model_directory / REFINE_FILE_NAME
    path.write_bytes(path.read_bytes().replace(b'"faces": [20]', b'"faces": [21]'))
    with pytest.raises(ModelError, match="checksum"):
        load_detectors(model_directory)


@pytest.mark.parametrize("length", [0, 90, 200, 20_000])
def test_settings_of_any_length_round_trip_in_a_valid_onnx_file(model_directory, length):
    model, _ = read_onnx(path := model_directory / REFINE_FILE_NAME)
    write_onnx(path, model, settings := {"note": "x" * length})
    onnx.checker.check_model(onnx.load(path))
    assert read_onnx(path) == (model, settings)


@pytest.mark.parametrize(
    "overrides", [{"aspect": 0.7}, {"size_penalty": [1, 200, 20]}, {"ratio": 1.3}, {"faces": [27]}], ids=str
)
@pytest.mark.parametrize(
    ("spec", "file_name", "read_model", "write_model"),
    [("dpm", "dpm.int8.onnx", read_onnx, write_onnx), ("hog", "hog.npz", read_arrays, write_arrays)],
)
def test_detection_uses_the_stored_settings(
    tmp_path, sample_image, spec, file_name, read_model, write_model, overrides
):
    copy_shipped_models(spec, tmp_path)
    model, settings = read_model(path := tmp_path / file_name)
    write_model(path, model, settings | overrides)
    shipped_faces = Detector(spec, min_face=60).detect(sample_image)
    assert Detector(spec, models=tmp_path, min_face=60).detect(sample_image).to_list() != shipped_faces.to_list()
    write_model(path, model, settings | {"ratio": 1})
    with pytest.raises(ModelError, match="ratio"):
        Detector(spec, models=tmp_path)
