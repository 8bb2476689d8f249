import json
import runpy
import shutil
import subprocess
import sys
from unittest.mock import MagicMock

import cv2
import numpy as np
import pytest
from conftest import FACE, ROOT, run_python
from videos import write_video

from edgeface.ops.boxes import compute_box_iou
from edgeface.utils.system import SAMPLE_IMAGE_PATH

EXAMPLES_DIRECTORY = ROOT / "examples"
# With its own PID namespace, no Ray process outlives the command.
LOOPBACK_ONLY_PREFIX = (
    *("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"', "sh"),
)
METADATA_GUARD_SOURCE = '''
"""Logs every Python process. Logs and refuses the lookup of a cloud metadata host, which precedes any request to it."""
import os, sys

def append_to_log(line):
    with open(os.environ["GUARD_LOG"], "a") as log:
        print(line, file=log)

def refuse_metadata_hosts(event, arguments):
    if event == "socket.getaddrinfo" and str(arguments[0]).startswith(("169.254.", "metadata.")):
        append_to_log(f"refused {arguments[0]}")
        raise OSError("refused by the test")

append_to_log(f"started {sys.orig_argv}")
sys.addaudithook(refuse_metadata_hosts)
'''


@pytest.fixture
def loopback_only_prefix():
    """A command prefix that runs the command in a network namespace whose only interface is loopback."""
    if not shutil.which("unshare") or subprocess.run([*LOOPBACK_ONLY_PREFIX, "true"], capture_output=True).returncode:
        pytest.skip("cannot create a loopback-only network namespace")
    return LOOPBACK_ONLY_PREFIX


def test_picamera2_example_prints_track_ids(monkeypatch, capsys, sample_image):
    picamera2 = MagicMock()
    camera = picamera2.Picamera2.return_value.__enter__.return_value
    camera.capture_array.side_effect = [sample_image, sample_image, KeyboardInterrupt]
    monkeypatch.setitem(sys.modules, "picamera2", picamera2)
    with pytest.raises(KeyboardInterrupt):
        runpy.run_path(EXAMPLES_DIRECTORY / "picamera2_faces.py")
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["1", "1"]


def test_opencv_example_draws_on_every_frame(monkeypatch, sample_image, tmp_path):
    write_video(tmp_path / "clip.mp4", [sample_image] * 3)
    displayed_frames = []
    monkeypatch.setattr(cv2, "imshow", lambda _, frame: displayed_frames.append(frame))
    monkeypatch.setattr(cv2, "waitKey", lambda _: -1)
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "clip.mp4")])
    runpy.run_path(EXAMPLES_DIRECTORY / "opencv_webcam.py")
    green_pixel_counts = [(frame == (0, 255, 0)).all(axis=2).sum() for frame in displayed_frames]
    assert len(green_pixel_counts) == 3
    assert min(green_pixel_counts) > 300


def test_doorbell_example_saves_one_crop_per_visitor(monkeypatch, capsys, sample_image, tmp_path):
    monkeypatch.chdir(tmp_path)
    write_video("clip.mp4", [sample_image] * 5)
    monkeypatch.setattr(sys, "argv", ["", "clip.mp4"])
    runpy.run_path(EXAMPLES_DIRECTORY / "doorbell.py")
    assert capsys.readouterr().out == "Ding dong: visitor 1\n"
    assert len(list(tmp_path.glob("* visitor 1.jpg"))) == 1


def test_line_counting_example_counts_each_direction(monkeypatch, capsys, sample_image, tmp_path):
    offsets = [*range(168, -1, -12), *range(0, 169, 12), *range(168, -1, -12)]
    write_video(tmp_path / "clip.mp4", [sample_image[:240, offset : offset + 280] for offset in offsets])
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "clip.mp4")])
    runpy.run_path(EXAMPLES_DIRECTORY / "line_counting.py")
    assert capsys.readouterr().out.splitlines()[-1] == "to the right: 2, to the left: 1"


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="Ray has no build for this Python version")
def test_ray_archive_is_idempotent_and_sends_no_metadata_requests(tmp_path, loopback_only_prefix):
    import pyarrow.parquet

    image_directory, output_directory = tmp_path / "images", tmp_path / "output"
    image_directory.mkdir()
    shutil.copy(SAMPLE_IMAGE_PATH, image_directory / "a.jpg")
    (image_directory / "b.jpg").touch()
    output_directory.mkdir()
    user_row = {"path": "~", "faces": "[]", "error": ""}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([user_row]), output_directory / "faces.parquet")
    (tmp_path / "sitecustomize.py").write_text(METADATA_GUARD_SOURCE)
    environment = {
        "RAY_ADDRESS": "local",
        "PYTHONPATH": f"{tmp_path}:{ROOT}",
        "GUARD_LOG": str(tmp_path / "guard.log"),
        "no_proxy": "*",
    }
    command = (EXAMPLES_DIRECTORY / "ray_archive.py", image_directory, output_directory)

    for _ in range(2):
        process = run_python(*command, env=environment, prefix=loopback_only_prefix)
        assert process.returncode == 0, process.stderr

    valid_row, corrupt_row, last_row = pyarrow.parquet.read_table(output_directory).sort_by("path").to_pylist()
    assert len(json.loads(valid_row["faces"])) == 1
    assert "cannot decode" in corrupt_row["error"]
    assert last_row == user_row
    guard_log = (tmp_path / "guard.log").read_text()
    assert "UsageStatsHead" in guard_log, "the guard must be active in the process that would send the requests"
    assert "refused " not in guard_log


def test_own_detector_example_works_as_either_stage(shared):
    model_path = shared / "check/yunet_n.onnx"
    process = run_python(EXAMPLES_DIRECTORY / "own_detector.py", model_path, SAMPLE_IMAGE_PATH, check=True)
    ious = [compute_box_iou(np.array(json.loads(line)), FACE).item() for line in process.stdout.splitlines()]
    assert len(ious) == 2
    assert min(ious) > 0.7
