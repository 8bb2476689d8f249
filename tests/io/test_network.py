"""HTTP and RTSP sources, with and without TLS. Every URL is that of a loopback server which the test starts."""

import io
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from loopback_servers import (
    QuietHandler,
    RtspServer,
    create_certificate,
    serve,
    serve_directory,
    serve_proxy,
    serve_tls_relay,
)
from PIL import Image
from videos import SLOW_DETECTOR, crop_portrait, find_only_video, read_video, write_video

from edgeface.io.sources import Source
from edgeface.io.video_reader import VideoReader

SHORT_RECONNECTION_SCRIPT = """
import sys
from edgeface.cli import main
from edgeface.io import video_reader
video_reader.RECONNECT_TIMEOUT_FACTOR = 0.1
sys.exit(main())
"""


@pytest.fixture(autouse=True)
def clear_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def video_directory(tmp_path, sample_image):
    """Holds 12 frames as `a.mkv`, and as the HLS playlist `a.m3u8` with three segments."""
    frames = [crop_portrait(sample_image)] * 12
    write_video(tmp_path / "a.mkv", frames)
    write_video(
        tmp_path / "a.m3u8",
        frames,
        prepare=lambda stream: setattr(stream.cctx, "gop_size", 4),
        container_options={"hls_time": "0.2"},
    )
    return tmp_path


def count_frames(url, **options):
    with VideoReader(Source(url), **options) as reader:
        frame_count = len(list(reader))
    assert reader.errors == []
    return frame_count


def test_http_file_loses_no_frame_and_leaks_no_secret(detect, video_directory):
    Path("a.mkv").rename("SECRET.mkv")
    with serve_directory(video_directory) as host:
        status, records, _ = detect(f" http://me:SECRET@{host}/SECRET.mkv", *SLOW_DETECTOR, "--draw", "out")
        missing_status, _, errors = detect(f"http://me:SECRET@{host}/SECRET.mp4")
    assert status == 0 and [record["frame"] for record in records] == list(range(12))
    assert missing_status == 1 and "404" in errors
    assert "SECRET" not in f"{records}{errors}{find_only_video('out')}"


@pytest.mark.parametrize(
    ("scheme", "expected_error"),
    [
        ("http", "timed out after 0.3 s"),
        ("https", "timed out after 0.3 s"),
        ("rtsp", "timed out after 0.3 s"),
        ("rtmp", "unsupported URL scheme 'rtmp'"),
        ("srt", "unsupported URL scheme 'srt'"),
    ],
)
def test_silent_server_and_unsupported_scheme_are_reported(detect, scheme, expected_error):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"{scheme}://me:SECRET@127.0.0.1:{server.getsockname()[1]}/SECRET?passphrase=SECRET"
        status, _, errors = detect(url, "--timeout", 0.3)
    assert status == 1 and expected_error in errors and "SECRET" not in errors


@pytest.mark.parametrize("name", ["a.mkv", "a.m3u8"])
def test_https_trusts_ca_file_or_system_bundle(video_directory, monkeypatch, name):
    certificate, context = create_certificate(video_directory, "server")
    with serve_directory(video_directory, context) as host:
        url = f"https://me:SECRET@{host}/{name}"
        assert count_frames(url, ca_file=certificate) == 12
        for _ in range(2):  # PyAV suppresses repeated log messages.
            with pytest.raises(ConnectionError, match=r"certificate (failed verification|verify failed)"):
                count_frames(url)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert count_frames(url) == 12
        monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
        monkeypatch.setattr("edgeface.io.network.SYSTEM_CA_BUNDLES", ["missing.pem", str(certificate)])
        assert count_frames(url) == 12


def test_https_rejects_certificate_of_another_host(video_directory):
    certificate, context = create_certificate(video_directory, "server", "DNS:camera.invalid")
    with (
        serve_directory(video_directory, context) as host,
        pytest.raises(ConnectionError, match="does not match hostname"),
    ):
        count_frames(f"https://{host}/a.mkv", ca_file=certificate)


@pytest.mark.parametrize(
    ("name", "expected_error"), [("missing.pem", "No such file"), ("a.m3u8", "no PEM certificate")]
)
def test_invalid_ca_file_is_named(video_directory, name, expected_error):
    with serve_directory(video_directory) as host, pytest.raises(ValueError, match=f"{name}: .*{expected_error}"):
        count_frames(f"https://{host}/a.mkv", ca_file=video_directory / name)


def test_https_uses_https_proxy_and_ignores_http_proxy(video_directory, monkeypatch):
    certificate, context = create_certificate(video_directory, "server")
    tunnel_targets = []
    with serve_directory(video_directory, context) as host, serve_proxy(tunnel_targets) as proxy:
        monkeypatch.setenv("http_proxy", f"http://{proxy}")
        assert count_frames(f"https://{host}/a.mkv", ca_file=certificate) == 12 and not tunnel_targets
        monkeypatch.setenv("https_proxy", f"http://{proxy}")
        assert count_frames(f"https://{host}/a.mkv", ca_file=certificate) == 12 and set(tunnel_targets) == {host}


@pytest.mark.parametrize("is_multipart", [True, False])
def test_mjpeg_camera_is_timed_by_arrival_despite_slow_consumer(sample_image, is_multipart):
    Image.fromarray(crop_portrait(sample_image)).save(buffer := io.BytesIO(), "JPEG")
    jpeg = buffer.getvalue()
    part_header = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
    send_times, has_finished = [], threading.Event()

    class Camera(QuietHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header(
                "Content-Type", "multipart/x-mixed-replace; boundary=frame" if is_multipart else "image/jpeg"
            )
            self.send_header("Connection", "close")
            self.end_headers()
            for _ in range(10):
                send_times.append(time.monotonic())
                self.wfile.write(part_header + jpeg + b"\r\n" if is_multipart else jpeg)
                time.sleep(0.2)
            has_finished.set()

    with serve(Camera) as host, VideoReader(Source(f"http://{host}/video"), reconnect_timeout=0) as reader:
        frame_times = [frame.time for frame in reader if has_finished.wait(60)]
    # At FFmpeg's nominal 25 frames per second, or timed by this consumer, the interval would be at most 0.04 s.
    assert len(frame_times) == 10
    assert np.median(np.diff(frame_times)) == pytest.approx(np.median(np.diff(send_times)), rel=0.5)
    assert reader.is_disconnected and "the camera disconnected" in reader.errors[-1]


def test_mjpeg_camera_can_be_closed_in_mid_stream(detect, sample_image):
    Image.fromarray(crop_portrait(sample_image)).save(buffer := io.BytesIO(), "JPEG")

    class Camera(QuietHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            while True:
                self.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + buffer.getvalue() + b"\r\n")

    with serve(Camera) as host:
        status, records, _ = detect(f"http://{host}/video", "--frames", 5, "--draw", "out")
    recorded_times = [frame.time for frame in read_video(find_only_video("out"))]
    assert status == 0 and recorded_times == pytest.approx([record["time"] for record in records], abs=0.002)
    assert "edgeface-receiver" not in [thread.name for thread in threading.enumerate()]


@pytest.fixture
def rtsp_server():
    with RtspServer() as server:
        yield server


def test_rtsp_drops_stale_frames_and_reports_their_count(detect, rtsp_server):
    status, records, errors = detect(rtsp_server.url, *SLOW_DETECTOR, "--frames", 15, "--draw", "out")
    recording = find_only_video("out")
    assert status == 0 and len(records) == len(read_video(recording)) == 15
    dropped_count = int(errors.split("dropped ")[1].split()[0])
    assert records[-1]["time"] > 1 and dropped_count >= records[-1]["frame"] - 14 > 0
    assert "SECRET" not in f"{records}{errors}" and b"SECRET" not in recording.read_bytes()


def test_rtsp_wrong_password_is_reported(detect, rtsp_server):
    status, _, errors = detect(rtsp_server.url.replace("SECRET", "SECRET2"))
    assert status == 1 and "401" in errors and "SECRET" not in errors


@pytest.mark.parametrize(
    ("server_signal", "expected_error"),
    [(signal.SIGSTOP, "timed out after 2 s"), (signal.SIGKILL, "reading stopped")],
)
def test_rtsp_stall_or_disconnect_fails_and_keeps_recording(rtsp_server, tmp_path, server_signal, expected_error):
    command = [
        sys.executable,
        "-c",
        SHORT_RECONNECTION_SCRIPT,
        "detect",
        rtsp_server.url,
        "--timeout",
        "2",
        "--blur",
        tmp_path,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert all(process.stdout.readline() for _ in range(5))
        rtsp_server.process.send_signal(server_signal)
        frame_count = 5 + len(process.stdout.readlines())
        assert process.wait(60) == 1 and expected_error in process.stderr.read()
    assert len(read_video(find_only_video(tmp_path))) == frame_count


@pytest.mark.parametrize("use_proxy", [False, True])
def test_rtsps_verifies_certificate(rtsp_server, tmp_path, monkeypatch, use_proxy):
    certificate, context = create_certificate(tmp_path, "server")
    with serve_tls_relay(rtsp_server.port, context) as host, serve_proxy([]) as proxy:
        if use_proxy:
            monkeypatch.setenv("http_proxy", f"http://{proxy}")
        source = Source(f"rtsps://me:SECRET@{host}/door")
        with VideoReader(source, ca_file=certificate) as reader:
            assert next(iter(reader)).rgb.shape == (120, 160, 3)
        with pytest.raises(ConnectionError, match=r"certificate failed verification.*--ca-file"):
            VideoReader(source)
