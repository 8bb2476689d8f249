"""The interface through which `VideoReader` obtains frames from a container, a camera module or a piped image."""

from __future__ import annotations

import abc
from collections.abc import Generator, Sequence
from fractions import Fraction
from typing import Any

DEFAULT_FRAME_RATE = Fraction(25)
DISCONNECTED = "the camera disconnected"


class ReadError(OSError):
    """A source failed or ended prematurely. The message never contains a URL."""


class FrameSource(abc.ABC):
    """An open source of PyAV frames."""

    frame_rate = DEFAULT_FRAME_RATE
    """The nominal number of frames per second."""
    pixel_aspect_ratio = Fraction(1)
    """The displayed width of a pixel of the latest frame, divided by its height."""
    audio_streams: Sequence[Any] = ()
    """The PyAV streams whose packets `read_frames` yields."""
    is_endless = False
    """Whether the source is a camera, so that any end is an outage and reopening it repeats no frame."""

    def __init__(self) -> None:
        self.errors: list[str] = []
        """Descriptions of the parts of the source that were skipped."""

    @abc.abstractmethod
    def read_frames(self) -> Generator[Any]:
        """Yield `av.VideoFrame`s, None for each frame that cannot be decoded, and the `av.Packet`s of the audio.

        Raises:
            ReadError: After the last readable frame, if the source did not end normally.
        """

    def verify_duration(self, decoded_duration: float) -> float:
        """Return the duration in seconds of the frames that were read, and record an error if some are missing."""
        return decoded_duration


def describe_timeout(timeout: float) -> str:
    """Return the error message for a source that sent no data for `timeout` seconds."""
    return f"timed out after {timeout:g} s"
