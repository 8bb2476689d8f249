"""`edgeface detect` on simulated webcams and Raspberry Pi camera modules."""

import itertools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
from videos import find_only_video, read_video

import edgeface


class FakePicamera2:
    """Follows picamera2's manual and source. The sensor skips its fourth frame, and stalls after the eighth."""

    scene = events = None

    @staticmethod
    def global_camera_info():
        return [
            {"Model": "imx708", "Id": "/base/soc/i2c0mux/i2c@1/imx708@1a", "Num": 0},
            {"Model": "C270", "Id": "/base/scb/pcie@7d500000/pci@0,0/usb@0,0-1.3:1.0-046d:0825", "Num": 1},
        ]

    def __init__(self, camera_num=0):
        self._frame_indices = iter([0, 1, 2, 4, 5, 6, 7])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.events.append("close")

    def create_video_configuration(self, main):
        return {"main": {"format": "XBGR8888", **main}}

    def configure(self, configuration):
        self._main_stream = configuration["main"]

    def start(self):
        self.events.append("start")

    def capture_request(self, wait=None):
        assert wait is False
        return next(self._frame_indices, None)

    def wait(self, job, timeout=None):
        if job is None:
            raise TimeoutError
        width, height = self._main_stream["size"]
        channel_step = {"BGR888": 1, "RGB888": -1}[self._main_stream["format"]]
        frame = np.zeros((height, width, 3), np.uint8)
        frame[:512, :512] = self.scene[..., ::channel_step]
        metadata = {"SensorTimestamp": 5 * 10**12 + job * 33_333_000}
        return SimpleNamespace(
            make_array={"main": frame}.get, get_metadata=lambda: metadata, release=lambda: self.events.append("release")
        )


class EndlessContainer:
    """A PyAV container that declares no duration, like a webcam's."""

    duration = None

    def __init__(self, container):
        self._container = container

    def __getattr__(self, name):
        return getattr(self._container, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._container.close()


@pytest.fixture
def picamera2(monkeypatch, sample_image):
    monkeypatch.setitem(sys.modules, "picamera2", SimpleNamespace(Picamera2=FakePicamera2))
    monkeypatch.setattr(FakePicamera2, "scene", sample_image)
    monkeypatch.setattr(FakePicamera2, "events", [])
    monkeypatch.setattr("edgeface.io.timing.MAX_LATENCY", 60)
    monkeypatch.setattr("edgeface.io.video_reader.RECONNECT_TIMEOUT_FACTOR", 0)


@pytest.mark.usefixtures("picamera2")
def test_camera_module_is_read_through_picamera2(detect, sample_image):
    status, records, errors = detect("camera:0", "--draw", "out")
    assert [(round(30 * r["time"]), len(r["faces"])) for r in records] == [(k, 1) for k in (0, 1, 2, 4, 5, 6, 7)]
    assert status == 1 and "dropped 1 frames" in errors and "timed out after 10 s" in errors
    assert FakePicamera2.events == ["start", *["release"] * 7, "close"]
    recorded = read_video(find_only_video("out"))[0].to_ndarray(format="rgb24")
    assert abs(recorded[300:512, :512].astype(int) - sample_image[300:]).mean() < 6


@pytest.mark.usefixtures("picamera2")
def test_stalled_camera_module_is_closed_and_reopened():
    with edgeface.VideoSource("camera:0") as source:
        assert len(list(itertools.islice(source, 8))) == 8 and source.outage_count == 1
    assert FakePicamera2.events == ["start", *["release"] * 7, "close", "start", "release", "close"]


def test_unplugged_webcam_is_reopened(monkeypatch, tmp_path):
    red_frames = np.full((3, 32, 32, 3), (255, 0, 0), np.uint8)
    raw_video = tmp_path / "raw.yuv"
    raw_video.write_bytes(red_frames.tobytes())
    plug_states = iter([True, False, True])

    def open_webcam(*_):
        options = {"video_size": "32x32", "pixel_format": "rgb24"}
        container = av.open(raw_video if next(plug_states) else tmp_path / "missing", "r", "rawvideo", options)
        return EndlessContainer(container)

    monkeypatch.setattr("edgeface.io.streams.open_webcam", open_webcam)
    monkeypatch.setattr("edgeface.io.timing.MAX_LATENCY", 60)
    with edgeface.VideoSource("camera:0") as source:
        frames = list(itertools.islice(source, 5))
    assert source.outage_count == 1 and source.dropped_frame_count == 0
    assert frames[3].timestamp - frames[2].timestamp >= 0.75, "the timestamps include both retry delays"
    np.testing.assert_allclose([frame.rgb[0, 0] for frame in frames], [[255, 0, 0]] * 5, atol=3)


@pytest.mark.usefixtures("picamera2")
def test_webcam_index_skips_nodes_of_camera_module(detect, tmp_path, monkeypatch):
    nodes = {0: ("platform", 0), 1: ("platform", 1), 8: ("usb", 0), 9: ("usb", 1), 10: ("usb", 0)}
    for node_number, (bus, index) in nodes.items():
        node = tmp_path / f"sysfs/video{node_number}"
        (node / "device").mkdir(parents=True)
        (node / "device/subsystem").symlink_to(f"../../../bus/{bus}")
        (node / "index").write_text(f"{index}\n")
    opened_devices = []

    def open_webcam(device, timeout):
        opened_devices.append(device)
        return av.open("testsrc=size=160x120", format="lavfi")

    monkeypatch.setattr("edgeface.io.webcams.V4L2_SYSFS_DIRECTORY", tmp_path / "sysfs")
    monkeypatch.setattr("edgeface.io.streams.open_webcam", open_webcam)
    assert detect("camera:1", "camera:2", "--frames", 1)[0] == 0 and opened_devices == ["/dev/video8", "/dev/video10"]
    status, _, errors = detect("camera:3")
    assert status == 1 and "no camera has index 3" in errors


def test_missing_webcam_is_reported(detect):
    status, _, errors = detect("camera:/dev/video987")
    assert status == 1 and "No such file" in errors


RECORDING_SCRIPT = """
import sys, av
from edgeface.cli import main
from edgeface.io import streams, timing, video_reader

class Webcam:
    def __init__(self, container): self._container = container
    def __getattr__(self, name): return getattr(self._container, name)
    def __enter__(self): return self
    def __exit__(self, *_): pass
    def demux(self):
        for index, packet in enumerate(self._container.demux()):
            if index == 60 and sys.argv[1] == "unplugged": raise OSError(19, "No such device")
            yield packet

timing.MAX_LATENCY = 60
video_reader.RECONNECT_TIMEOUT_FACTOR = 0
streams.open_webcam = lambda *_: Webcam(av.open("testsrc=size=160x120:rate=30", format="lavfi"))
sys.exit(main(["detect", "camera:0", "--draw", "out", "--detector", "npd"]))
"""


def restore_default_signals():
    for signal_number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_DFL)


@pytest.mark.parametrize(
    ("cause", "expected_status"),
    [
        ("SIGINT", 0),
        ("SIGTERM", 143),
        ("SIGHUP", 129),
        ("SIGKILL", -9),
        ("closed stdout", 141),
        ("SIGINT with blocked stdout", 0),
        ("unplugged", 1),
    ],
)
def test_recording_is_playable_after_any_termination(tmp_path, cause, expected_status):
    command = [sys.executable, "-c", RECORDING_SCRIPT, cause]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path, preexec_fn=restore_default_signals) as process:
        assert all(process.stdout.readline() for _ in range(60))
        if cause == "closed stdout":
            process.stdout.close()
        elif cause == "SIGINT with blocked stdout":
            while "pipe" not in Path(f"/proc/{process.pid}/wchan").read_text() and process.poll() is None:
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
        elif cause != "unplugged":
            process.send_signal(getattr(signal, cause))
        assert process.wait(60) == expected_status
    recording = find_only_video(tmp_path / "out")
    assert os.listdir(tmp_path / "out") == [recording.name] and recording.name.startswith("camera")
    assert len(read_video(recording)) >= (40 if cause == "SIGKILL" else 60)
