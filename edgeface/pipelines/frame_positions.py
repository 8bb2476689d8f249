"""The position and size of each page of an image file and each frame of a video."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from edgeface.io.frames import load_pixels
from edgeface.io.images import ImageFile, ImagePage

if TYPE_CHECKING:
    from edgeface.io.video_reader import DecodedFrame


class FrameInfo(NamedTuple):
    """The position of a frame in its file, in seconds, and its size in pixels. A still image has a duration of 0."""

    frame_index: int
    time: float
    duration: float
    width: int
    height: int

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height


def iter_pages(file: ImageFile) -> Iterator[tuple[ImagePage, FrameInfo]]:
    """Yield each page with (H, W, C) uint8 pixels, and its position."""
    timestamp = 0.0
    for index, page in enumerate(file):
        pixels, duration = load_pixels(page.pixels), page.duration_ms / 1000
        yield page._replace(pixels=pixels), FrameInfo(index, timestamp, duration, pixels.shape[1], pixels.shape[0])
        timestamp += duration


def get_frame_info(frame: DecodedFrame) -> FrameInfo:
    """Return the position and size of a video's frame."""
    return FrameInfo(frame.index, frame.time, frame.duration, frame.rgb.shape[1], frame.rgb.shape[0])


def get_position_record(info: FrameInfo) -> dict[str, float]:
    """Return the keys that locate a frame in its JSON record."""
    return {"frame": info.frame_index, "time": round(info.time, 3)}
