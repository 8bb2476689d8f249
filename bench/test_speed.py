"""Time every interface on small and large inputs: `pytest bench`."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import edgeface
from edgeface.bench import FRAME_SIZES, create_sample_frame
from edgeface.detectors import REGISTRY
from edgeface.detectors.settings import PRESET_MIN_FACE
from edgeface.training.data.photometric import generate_blurred_noise
from edgeface.utils.system import SAMPLE_IMAGE_PATH

VGA_FRAME = create_sample_frame(640, 480)


@pytest.mark.parametrize("preset", PRESET_MIN_FACE)
@pytest.mark.parametrize("size", FRAME_SIZES, ids=str)
def test_preset(benchmark, size, preset):
    assert benchmark(edgeface.Detector(preset=preset).detect, create_sample_frame(*size))


@pytest.mark.parametrize("spec", REGISTRY)
def test_detector(benchmark, spec):
    assert benchmark(edgeface.Detector(spec).detect, VGA_FRAME)


@pytest.mark.parametrize(
    ("backend", "precision"), [("native", "int8"), *itertools.product(["onnxruntime", "openvino"], ["int8", "fp32"])]
)
def test_backend(benchmark, backend, precision):
    assert benchmark(edgeface.Detector(backend=backend, precision=precision).detect, VGA_FRAME)


@pytest.mark.parametrize("thread_count", [1, 2])
def test_thread_count(benchmark, thread_count):
    assert benchmark(edgeface.Detector(threads=thread_count).detect, create_sample_frame(1920, 1080))


@pytest.mark.parametrize("pixel_std", [8, 32, 64])
@pytest.mark.parametrize("blur_sigma", [2, 4, 6, 8, 12])
def test_blurred_noise(benchmark, blur_sigma, pixel_std):
    frame = generate_blurred_noise((1080, 1920), blur_sigma, pixel_std, is_gray=True, rng=np.random.default_rng(0))
    benchmark(edgeface.Detector().detect, frame)


@pytest.mark.parametrize("grid_side", [2, 6, 18], ids=["1 MP", "11 MP", "100 MP"])
def test_large_frame(benchmark, grid_side):
    assert len(benchmark(edgeface.Detector().detect, np.tile(VGA_FRAME, (grid_side, grid_side, 1)))) >= grid_side**2


FRAMES_BY_LAYOUT = {
    "packed": VGA_FRAME,
    "reversed": VGA_FRAME[..., ::-1],
    "four channels": np.dstack([VGA_FRAME, VGA_FRAME[..., 0]]),
    "gray": VGA_FRAME[..., 1].copy(),
    "fortran": np.asfortranarray(VGA_FRAME),
}


@pytest.mark.parametrize("layout", FRAMES_BY_LAYOUT)
def test_memory_layout(benchmark, layout):
    assert benchmark(edgeface.Detector().detect, FRAMES_BY_LAYOUT[layout])


def test_yuv420(benchmark):
    buffer, detector = np.vstack([VGA_FRAME[..., 1], np.full((240, 640), 128, np.uint8)]), edgeface.Detector()
    assert benchmark(lambda: detector.detect(edgeface.from_yuv420(buffer, 640, 480)))


def test_tracker_on_a_still_scene(benchmark):
    assert benchmark(edgeface.Tracker().update, VGA_FRAME)


def test_import_load_and_first_detection(benchmark):
    script = f"import edgeface; assert edgeface.Detector().detect({str(SAMPLE_IMAGE_PATH)!r})"
    benchmark.pedantic(subprocess.check_call, ([sys.executable, "-c", script],), rounds=5)


def test_command_line_on_a_directory(benchmark, tmp_path):
    for index in range(500):
        (tmp_path / f"{index}.jpg").symlink_to(SAMPLE_IMAGE_PATH)
    command = [sys.executable, "-m", "edgeface", "detect", tmp_path]
    stdout = benchmark.pedantic(subprocess.check_output, (command,), rounds=3)
    assert stdout.count(b"confidence") == 500
