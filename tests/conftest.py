"""Fixtures and constants that the whole suite shares."""

import hashlib
import importlib.util
import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image, ImageDraw

import edgeface
from edgeface.cli import main
from edgeface.inference.model_files import get_shipped_model_directory
from edgeface.utils.system import SAMPLE_IMAGE_PATH

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).resolve().parents[1]
FACE = np.array([[182, 68, 267, 174]], np.float32)
"""The (1, 4) xyxy box of the face in the sample image."""
LANDMARKS = np.array([[[204, 101], [247, 104], [224, 127], [202, 140], [245, 143]]])
"""Its (1, 5, 2) landmarks."""
SYNTHETIC_LANDMARKS = np.array([[0.3, 0.38], [0.7, 0.38], [0.5, 0.58], [0.35, 0.78], [0.65, 0.78]])
"""The landmarks of a synthetic face, as fractions of its box."""
SYNTHETIC_IMAGE_SIDE = 128

needs_onnxruntime = pytest.mark.skipif(
    sys.version_info >= (3, 15) and not importlib.util.find_spec("onnxruntime"), reason="needs ONNX Runtime"
)
RUNTIMES = [pytest.param("onnxruntime", marks=needs_onnxruntime), "openvino"]
"""The backends that also run fp32 models."""
BACKENDS = ["native", *RUNTIMES]


def compute_sorted_digests(paths):
    return sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in paths)


def list_model_files(directory):
    return [*directory.glob("*.npz"), *directory.glob("*.onnx")]


def pytest_sessionstart():
    """Reject a stale installation: the Python code comes from the checkout, but the core and the models do not."""
    core_sources = [path for path in ROOT.glob("csrc/*/*.[ch]pp") if path.parent.name != "tests"]
    source_digests = compute_sorted_digests([ROOT / "CMakeLists.txt", *core_sources])
    expected_digest = hashlib.sha256(";".join(source_digests).encode()).hexdigest()
    if getattr(edgeface._core, "SOURCE_DIGEST", None) != expected_digest:
        pytest.exit("the installed core was built from other sources than csrc/: run `pip install .` again", 1)
    checkout_models, installed_models = map(list_model_files, (ROOT / "models", get_shipped_model_directory()))
    if compute_sorted_digests(checkout_models) != compute_sorted_digests(installed_models):
        pytest.exit("the installed models are not those in models/: run `pip install .` again", 1)


def run_python(*arguments, env=None, prefix=(), **options):
    """Run this interpreter, after the command `prefix` and with the variables `env` added, and capture its output."""
    command = [*prefix, sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=280, **options)


def resize_image(pixels, factor):
    """Return `pixels` resized by `factor`."""
    image = Image.fromarray(pixels)
    return np.array(image.resize((round(image.width * factor), round(image.height * factor)), Image.Resampling.LANCZOS))


def assert_faces_equal(actual_faces, expected_faces):
    """Assert that the boxes, confidences and landmarks are exactly equal."""
    for column in ("xyxy", "confidence", "landmarks"):
        np.testing.assert_array_equal(getattr(actual_faces, column), getattr(expected_faces, column))


def skip_unless_ci(reason):
    """Skip a test whose input is missing. CI must have every input, so there the test fails."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def sample_image():
    """The read-only (512, 512, 3) RGB pixels of the sample image."""
    pixels = np.array(Image.open(SAMPLE_IMAGE_PATH))
    pixels.flags.writeable = False
    return pixels


@pytest.fixture(scope="session")
def detector():
    return edgeface.Detector()


@pytest.fixture(scope="session")
def faces(detector, sample_image):
    """The default detector's result for the sample image."""
    sample_faces = detector.detect(sample_image)
    assert len(sample_faces) == 1
    return sample_faces


@pytest.fixture
def detect(capsys, tmp_path, monkeypatch):
    """A function that runs `edgeface detect` in `tmp_path`, and returns its exit status, JSON records and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_detect_command(*arguments):
        status = main(["detect", *map(str, arguments)])
        stdout, stderr = capsys.readouterr()
        return status, [json.loads(line) for line in stdout.splitlines()], stderr

    return run_detect_command


@pytest.fixture(scope="session")
def shared():
    """The directory of the evaluation data and the reference scorers."""
    directory = Path(os.environ.get("EDGEFACE_SHARED", ROOT.parent / "shared"))
    if not directory.is_dir():
        skip_unless_ci(f"no evaluation data in {directory}")
    return directory


@pytest.fixture(scope="session")
def fddb(shared):
    """Folds 1 and 2 of FDDB."""
    from edgeface.evaluation.fddb import FddbBenchmark

    return FddbBenchmark(shared / "data" / "fddb", folds=(1, 2))


def extract_released_models(commit, tmp_path_factory):
    """Return a directory with all models of `commit`. tests/fixtures has those of the default detector without git."""
    archive = subprocess.run(["git", "archive", f"{commit}:models"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        skip_unless_ci(f"needs commit {commit} of the repository: run `git fetch --unshallow`")
    directory = tmp_path_factory.mktemp(f"models of {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar_file:
        tar_file.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="session")
def format_1(tmp_path_factory):
    """The directory of all models of the release that wrote format 1."""
    return extract_released_models("5ecccac", tmp_path_factory)


@pytest.fixture(scope="session")
def format_2(tmp_path_factory):
    """The directory of all models of release 0.2.0, which wrote format 2."""
    return extract_released_models("e8c3abf", tmp_path_factory)


def generate_synthetic_image(rng, face=True):
    """Return a synthetic PIL image of an oval on clutter, the oval's xyxy box and its (5, 2) landmarks.

    With `face`, the oval has a dark dot at each landmark. Otherwise it has two dots at random positions.
    """
    noise = Image.fromarray(rng.integers(0, 256, (14, 14, 3), np.uint8))
    image = noise.resize((SYNTHETIC_IMAGE_SIDE,) * 2, Image.Resampling.BICUBIC)
    draw, height = ImageDraw.Draw(image), rng.uniform(36, 70)
    box_size = np.array([0.8 * height, height])
    top_left = rng.uniform(0, SYNTHETIC_IMAGE_SIDE - box_size)
    box = np.concatenate([top_left, top_left + box_size])
    draw.ellipse(list(box), (220, 170, 140))
    landmarks = top_left + SYNTHETIC_LANDMARKS * box_size
    dot_centers = landmarks if face else top_left + rng.uniform(0.1, 0.9, (2, 2)) * box_size
    for center in dot_centers:
        draw.ellipse([*(center - height / 16), *(center + height / 16)], (30, 20, 20))
    return image, box, landmarks


@pytest.fixture(scope="session")
def synthetic_dataset(tmp_path_factory):
    """A directory of 120 synthetic images with COCO labels in labels.json, and 120 negative images in empty/."""
    root, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    (root / "empty").mkdir()
    images, annotations = [], []
    for index in range(120):
        image, box, landmarks = generate_synthetic_image(rng)
        image.save(root / f"{index}.png")
        generate_synthetic_image(rng, face=False)[0].save(root / "empty" / f"{index}.png")
        images.append({"id": index, "file_name": f"{index}.png"})
        keypoints = np.column_stack([landmarks, [2] * 5]).ravel().tolist()
        annotations.append({"image_id": index, "bbox": [*box[:2], *(box[2:] - box[:2])], "keypoints": keypoints})
    (root / "labels.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    return root
