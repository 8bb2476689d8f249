"""Synthetic images and saved detections for tests of rendering, which need no detector."""

import json
from pathlib import Path

import numpy as np

WIDTH, HEIGHT = 160, 96
LEFT_BOX, RIGHT_BOX = [30, 20, 70, 70], [72, 20, 112, 70]
"""Two adjacent faces, each of whose masks overlaps the other face."""


def create_texture(seed=0):
    """Return a (HEIGHT, WIDTH, 3) image in which any mask changes every pixel."""
    cells = np.random.default_rng(seed).integers(200, 256, (HEIGHT // 4, WIDTH // 4, 3), np.uint8)
    return cells.repeat(4, 0).repeat(4, 1)


def create_record(source, faces, **keys):
    return {"source": source, **keys, "width": WIDTH, "height": HEIGHT, "faces": faces}


def write_json_lines(path, values):
    Path(path).write_text("".join(f"{json.dumps(value)}\n" for value in values))


def compute_black_fraction(pixels, box):
    """Return the fraction of an xyxy box that the style "solid" has masked in a copy of `create_texture`."""
    left, top, right, bottom = box
    return (pixels[top:bottom, left:right].max(2) < 100).mean()
