"""Selection of the `FrameSource` that reads each type of `Source`."""

from __future__ import annotations

import contextlib
import sys
import time
from pathlib import Path
from typing import Any

from edgeface.io.frame_source import FrameSource, ReadError, describe_timeout
from edgeface.io.picamera import CameraModule, list_camera_modules
from edgeface.io.pipes import PipedImage, PipeReader, holds_seeking_image, open_pipe
from edgeface.io.pyav import av
from edgeface.io.sources import Source
from edgeface.io.video_decoder import VideoDecoder, describe_error
from edgeface.io.webcams import list_usb_webcams, open_webcam

PIPE_PROBE_MICROSECONDS = 500_000
"""How much of a piped stream FFmpeg analyzes before it returns the first frame."""


def open_file_container(file: Any, **options: str) -> Any:
    """Return the PyAV container of a binary file object.

    With a file object and no allowed protocol, FFmpeg neither takes a name for a URL nor follows a playlist to one.
    """
    return av.open(file, "r", container_options={"protocol_whitelist": "none", **options})


def open_frame_source(
    source: Source, stack: contextlib.ExitStack, *, keep_audio: bool, timeout: float, ca_file: Path | None
) -> FrameSource:
    """Open `source`, and register its cleanup with `stack`. See `VideoReader` for the other arguments.

    Raises:
        PermissionError: If the server rejects the credentials. No error's message contains them.
        ConnectionError: If a URL or a camera cannot be opened.
        ValueError: If the source cannot be read as video.
    """
    if source.is_malformed_url:
        raise ValueError("no such file, and a URL must start with rtsp://, rtsps://, http:// or https://")
    start_time = time.monotonic()
    try:
        opened = _open_source(source, stack, timeout, ca_file)
    except (av.error.HTTPUnauthorizedError, av.error.HTTPForbiddenError) as error:
        raise PermissionError(f"cannot open the video: {describe_error(error)}") from None
    except (av.FFmpegError, TimeoutError, ReadError) as error:
        # The error with which FFmpeg reports a timeout depends on the protocol.
        has_timed_out = not source.is_file and time.monotonic() - start_time >= timeout
        cause = describe_timeout(timeout) if has_timed_out else describe_error(error)
        error_type = ConnectionError if source.url or source.camera else ValueError
        raise error_type(f"cannot open the video: {cause}") from None
    if isinstance(opened, FrameSource):
        return opened
    return VideoDecoder(stack.enter_context(opened), source, stack, keep_audio=keep_audio, timeout=timeout)


def _open_source(source: Source, stack: contextlib.ExitStack, timeout: float, ca_file: Path | None) -> Any:
    """Return a `FrameSource`, or a PyAV container that still has to be decoded."""
    if source.camera:
        return _open_camera(source.camera, stack, timeout)
    if source.url:
        from edgeface.io.network import open_url  # Local files do not need to import ssl and urllib.

        return open_url(source.url, timeout, ca_file)
    if source.is_file:
        return open_file_container(stack.enter_context(Path(source.text).open("rb")))
    file = stack.enter_context(open_pipe(source.path))
    if file.seekable():
        return open_file_container(file)
    pipe = PipeReader(file, timeout)
    if holds_seeking_image(pipe):
        return PipedImage(pipe)
    return open_file_container(pipe, analyzeduration=str(PIPE_PROBE_MICROSECONDS))


def _open_camera(camera: str, stack: contextlib.ExitStack, timeout: float) -> Any:
    """Camera modules take the first indices and USB webcams the next, since a module occupies many V4L2 nodes."""
    modules = list_camera_modules() if camera.isdecimal() and sys.platform == "linux" else []
    if not modules:
        return open_webcam(camera, timeout)
    index = int(camera)
    if index < len(modules):
        return CameraModule(modules[index], timeout, stack)
    webcams = list_usb_webcams()
    if index >= len(modules) + len(webcams):
        raise ReadError(f"no camera has index {index} (camera modules: {len(modules)}, USB webcams: {len(webcams)})")
    return open_webcam(webcams[index - len(modules)], timeout)
