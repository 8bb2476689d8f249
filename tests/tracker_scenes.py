"""Synthetic video frames for the tracker's tests."""

import functools
import itertools

import numpy as np
from conftest import resize_image
from matplotlib.cbook import get_sample_data
from PIL import Image

from edgeface.utils.system import SAMPLE_IMAGE_PATH

HEAD_WIDTH, HEAD_HEIGHT = 96, 120


@functools.cache
def _load_scene():
    sample_image = np.array(Image.open(SAMPLE_IMAGE_PATH))
    background = np.tile(resize_image(sample_image[300:], 1.25), (2, 1, 1))[:480]
    with Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)) as image:
        other_head = np.array(image.crop((115, 20, 410, 390)).resize((HEAD_WIDTH, HEAD_HEIGHT)))
    noise_frames = np.random.default_rng(0).normal(0, 3, (7, *background.shape)).astype(np.int16)
    return background, resize_image(sample_image[20:220, 145:305], 0.6), other_head, itertools.cycle(noise_frames)


def render_frame(*corners, other_corner=None):
    """Return a noisy 640x480 frame with the sample's head at each top left corner, and another person's in front."""
    background, head, other_head, noise_frames = _load_scene()
    pixels = background.copy()
    for x, y in corners:
        pixels[y : y + HEAD_HEIGHT, x : x + HEAD_WIDTH] = head
    if other_corner:
        x, y = other_corner
        pixels[y : y + HEAD_HEIGHT, x : x + HEAD_WIDTH] = other_head
    return (pixels + next(noise_frames)).clip(0, 255).astype(np.uint8)


def collect_events(tracker, frames, timestamps=None):
    """Track `frames` and finish. Return the event name and the visit of each event."""
    events = []

    def record_events():
        events.extend([("arrive", visit) for visit in tracker.arrived] + [("leave", visit) for visit in tracker.left])

    for index, frame in enumerate(frames):
        tracker.update(frame, None if timestamps is None else timestamps[index])
        record_events()
    tracker.finish()
    record_events()
    return events
