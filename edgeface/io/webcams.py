"""Webcams, which FFmpeg reads through the operating system's capture API."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any, NamedTuple

from edgeface.io.pyav import av

V4L2_SYSFS_DIRECTORY = Path("/sys/class/video4linux")


class CaptureApi(NamedTuple):
    """The arguments with which FFmpeg opens a platform's webcams."""

    format: str
    device_template: str
    options: dict[str, str]


CAPTURE_APIS = {
    "linux": CaptureApi("v4l2", "/dev/video{}", {}),
    # The device is "VIDEO:AUDIO". Apple's cameras have no mode with FFmpeg's default of 29.97 frames per second.
    "darwin": CaptureApi("avfoundation", "{}:none", {"framerate": "30"}),
    "win32": CaptureApi("dshow", "video={}", {}),
}


def open_webcam(camera: str, timeout: float) -> Any:
    """Return the PyAV container of the webcam with the index, name or device path `camera`."""
    if sys.platform not in CAPTURE_APIS:
        raise ValueError(f"cameras are supported on Linux, macOS and Windows, not on {sys.platform}")
    api = CAPTURE_APIS[sys.platform]
    device = camera if camera.startswith("/") else api.device_template.format(camera)
    return av.open(device, "r", api.format, api.options, timeout=timeout)


def list_usb_webcams() -> list[str]:
    """Return the V4L2 device path of each USB webcam on Linux, in numerical order."""
    nodes = sorted(V4L2_SYSFS_DIRECTORY.glob("video*"), key=lambda node: int(node.name.removeprefix("video")))
    usb_nodes = [node for node in nodes if (node / "device/subsystem").resolve().name == "usb"]
    # A webcam's first node captures video. Its second delivers metadata.
    return [f"/dev/{node.name}" for node in usb_nodes if (node / "index").read_text().strip() == "0"]
