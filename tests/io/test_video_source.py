"""`edgeface.VideoSource`, and reconnection. Every URL is that of a loopback server which the test starts."""

import io
import itertools
import os
import signal
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from loopback_servers import QuietHandler, RtspServer, serve
from PIL import Image
from videos import crop_portrait, find_only_video, read_video, write_video

import edgeface
from edgeface.io import outages
from edgeface.io.sources import Source

FRAMES_PER_CONNECTION = 3


@pytest.fixture(autouse=True)
def connect_directly_and_retry_quickly(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(outages, "INITIAL_RETRY_DELAY", 0.01)


def serve_mjpeg_camera(statuses):
    """As `serve`, for a camera that answers each request with the next status, and closes after its frames."""
    statuses = iter(statuses)
    Image.new("RGB", (64, 48), "red").save(jpeg := io.BytesIO(), "JPEG")
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (jpeg.tell(), jpeg.getvalue())

    class Camera(QuietHandler):
        def do_GET(self):
            self.send_response(status := next(statuses))
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            if status == 200:
                self.wfile.write(part * FRAMES_PER_CONNECTION)

    return serve(Camera)


def read_until_recovery(source):
    """Return the frames up to and including the first one after the next outage."""
    outage_count, frames = source.outage_count, []
    while source.outage_count == outage_count:
        frames.append(next(source))
    return frames


def test_file_yields_frames_with_timestamps(tmp_path, sample_image):
    path = write_video(tmp_path / "a.mp4", [crop_portrait(sample_image)] * 3, rate=10)
    with edgeface.VideoSource(path) as source:
        frames = list(source)
    assert [(frame.index, round(frame.timestamp, 3)) for frame in frames] == [(0, 0), (1, 0.1), (2, 0.2)]
    assert source.frame_rate == 10 and abs(frames[0].rgb.astype(int) - crop_portrait(sample_image)).mean() < 6
    with edgeface.VideoSource(str(path)) as source:
        next(source)
    assert list(source) == []


def test_truncated_file_raises_after_its_readable_frames(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (30, 64, 64, 3), np.uint8)
    path = write_video(tmp_path / "a.mkv", noise)
    os.truncate(path, path.stat().st_size // 2)
    frames = []
    with pytest.raises(ValueError, match="truncated"):
        frames.extend(edgeface.VideoSource(path))
    assert 5 < len(frames) < 30


def test_invalid_arguments_are_rejected(tmp_path):
    with pytest.raises(TypeError, match="camera:0"):
        edgeface.VideoSource(0)
    with pytest.raises(ValueError, match="reconnect_timeout"):
        edgeface.VideoSource(tmp_path / "a.mp4", reconnect_timeout=-1)
    with pytest.raises(FileNotFoundError):
        edgeface.VideoSource(tmp_path / "a.mp4", wait_for_connection=True)


def test_retry_delay_doubles_up_to_its_limit(monkeypatch):
    delays = []
    monkeypatch.setattr(outages, "INITIAL_RETRY_DELAY", 1)
    monkeypatch.setattr(outages, "time", SimpleNamespace(sleep=delays.append, monotonic=lambda: sum(delays)))
    outage = outages.Outage(Source("camera:0"), timeout=20)
    while outage.wait_for_retry("refused"):
        pass
    assert delays == [1, 2, 4, 5, 5, 3]


@pytest.mark.parametrize("server_signal", [signal.SIGKILL, signal.SIGSTOP])
def test_rtsp_camera_is_reopened_after_reboot_or_stall(caplog, server_signal):
    def restart_server(_cause):
        server.kill()
        restart_timer.start()

    with RtspServer() as server, edgeface.VideoSource(server.url, timeout=2, on_outage=restart_server) as source:
        restart_timer = threading.Timer(0.3, server.start)
        frames = [next(source)]
        server.process.send_signal(server_signal)
        frames += read_until_recovery(source)
        restart_timer.join()
    intervals = np.diff([frame.timestamp for frame in frames])
    assert intervals.min() > 0 and intervals[-1] > 0.3 and source.outage_count == 1
    assert "Connection refused; reconnecting" in caplog.text and "reconnected after" in caplog.messages[-1]
    assert "SECRET" not in caplog.text


def test_wrong_rtsp_credentials_are_never_retried():
    def change_password(_cause):
        server.start(password="other")

    with RtspServer() as server, edgeface.VideoSource(server.url, on_outage=change_password) as source:
        server.kill()
        with pytest.raises(PermissionError, match="401"):
            list(source)
        with pytest.raises(PermissionError, match="401"):
            edgeface.VideoSource(server.url, wait_for_connection=True)


@pytest.mark.parametrize("status", [401, 403])
def test_wrong_http_credentials_are_never_retried(status):
    with serve_mjpeg_camera(itertools.repeat(status)) as host, pytest.raises(PermissionError, match=str(status)):
        edgeface.VideoSource(f"http://me:SECRET@{host}", wait_for_connection=True)


def test_first_connection_is_retried_only_on_request():
    with serve_mjpeg_camera([503, 503, 503, 200]) as host:
        with pytest.raises(ConnectionError, match="5XX"):
            edgeface.VideoSource(f"http://{host}")
        with edgeface.VideoSource(f"http://{host}", wait_for_connection=True) as source:
            assert next(source).timestamp == 0 and source.outage_count == 1


def test_outage_that_exceeds_reconnect_timeout_raises():
    frames = []
    with (
        serve_mjpeg_camera(itertools.chain([200], itertools.repeat(503))) as host,
        pytest.raises(ConnectionError, match="the camera disconnected"),
    ):
        frames.extend(edgeface.VideoSource(f"http://{host}", reconnect_timeout=0.1))
    assert len(frames) == FRAMES_PER_CONNECTION


def test_still_image_without_length_is_not_polled():
    class Snapshot(QuietHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            Image.new("RGB", (64, 48)).save(jpeg := io.BytesIO(), "JPEG")
            self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (jpeg.tell(), jpeg.getvalue()))

    with serve(Snapshot) as host, edgeface.VideoSource(f"http://{host}") as source:
        next(source)
        with pytest.raises(ConnectionError, match="the camera disconnected"):
            next(source)


def test_reconnections_leak_no_descriptor_or_thread(caplog):
    descriptor_count = len(os.listdir("/dev/fd"))
    with serve_mjpeg_camera(itertools.cycle([200, 503])) as host, edgeface.VideoSource(f"http://{host}") as source:
        for _ in range(20):
            read_until_recovery(source)
        assert len(os.listdir("/dev/fd")) < descriptor_count + 10 and threading.active_count() < 15
    assert caplog.text.count("the camera disconnected") == caplog.text.count("reconnected after") == 20


def test_detect_continues_after_outage_and_then_fails(detect):
    with serve_mjpeg_camera([200, 503, 200]) as host:
        status, records, errors = detect(f"http://{host}", "--frames", 5, "--draw", "out", "--detector", "npd")
    assert status == 1 and "reconnected after" in errors and "outages: 1" in errors
    assert [record["frame"] for record in records] == list(range(5))
    recorded_times = [frame.time for frame in read_video(find_only_video("out"))]
    assert recorded_times == pytest.approx([record["time"] for record in records], abs=0.002)
