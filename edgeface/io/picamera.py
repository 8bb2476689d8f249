"""Raspberry Pi camera modules, which are not plain V4L2 capture devices and are read through picamera2."""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from fractions import Fraction
from typing import Any

from edgeface.io.frame_source import FrameSource, ReadError, describe_timeout
from edgeface.io.pyav import av

FRAME_SIZE = 1280, 720
SENSOR_TIME_BASE = Fraction(1, 10**9)


def list_camera_modules() -> list[int]:
    """Return picamera2's indices of the attached camera modules, or an empty list if picamera2 is not installed.

    USB webcams are excluded, because FFmpeg reads their formats itself.
    """
    try:
        from picamera2 import Picamera2
    except ImportError:
        return []
    return [index for index, info in enumerate(Picamera2.global_camera_info()) if "usb" not in info["Id"].lower()]


class CameraModule(FrameSource):
    """A started camera module.

    Args:
        index: One of `list_camera_modules()`.
        timeout: Seconds to wait for each frame.
        stack: Closes the camera on exit.
    """

    frame_rate = Fraction(30)
    """The default of picamera2's video configuration."""
    is_endless = True

    def __init__(self, index: int, timeout: float, stack: contextlib.ExitStack) -> None:
        from picamera2 import Picamera2

        super().__init__()
        self._timeout = timeout
        try:
            self._camera = stack.enter_context(Picamera2(index))
            # The byte order of libcamera's BGR888 is R, G, B.
            configuration = self._camera.create_video_configuration(main={"size": FRAME_SIZE, "format": "BGR888"})
            self._camera.configure(configuration)
            self._camera.start()
        except RuntimeError as error:
            raise ReadError(f"the camera module did not start, and another program may be using it: {error}") from error

    def read_frames(self) -> Generator[Any]:
        while True:
            try:
                request = self._camera.wait(self._camera.capture_request(wait=False), timeout=self._timeout)
            except TimeoutError:
                raise ReadError(describe_timeout(self._timeout)) from None
            try:
                frame = av.VideoFrame.from_ndarray(request.make_array("main"))
                frame.pts, frame.time_base = request.get_metadata()["SensorTimestamp"], SENSOR_TIME_BASE
            finally:
                request.release()
            yield frame
