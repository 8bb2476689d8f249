"""Renders video clips of known people, who are cut out of photos, for measuring the tracker's identities."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from edgeface import Detector
from edgeface.datasets.label_discovery import read_labels
from edgeface.io.frames import load_rgb
from edgeface.ops.boxes import build_boxes_from_centers, compute_box_centers

FRAME_WIDTH, FRAME_HEIGHT = 640, 400
FRAME_RATE = 30
SPRITE_SIDE, SPRITE_FACE_HEIGHT = 384, 96
"""A sprite is a square RGBA image of a head and shoulders, with the face at its center."""
HEAD_BOX = (138, 118, 246, 250)
TORSO_BOX = (106, 240, 278, 378)
MIN_SOURCE_FACE_HEIGHT = 56


class Pose(NamedTuple):
    """The center and height of a face in pixels, and its yaw in degrees."""

    x: float
    y: float
    height: float
    yaw: float = 0


type Trajectory = Callable[[float], Pose | None]
"""Maps a time in seconds to a pose, or to None while the person is out of view."""


class Scene(NamedTuple):
    name: str
    duration: float
    trajectories: Sequence[Trajectory]
    pillar: tuple[int, int] | None = None
    """The left and right edge of a pillar in front of everyone."""
    distractors: Sequence[Trajectory] = ()
    """Face-like patterns that are not people. They are drawn in front."""


def extract_sprites(labels_path: Path, count: int, detector: Detector) -> list[Image.Image]:
    """Cut one person out of each of `count` held-out photos, in which `detector` is confident of that face."""
    mask = Image.new("L", (SPRITE_SIDE, SPRITE_SIDE))
    ImageDraw.Draw(mask).ellipse(HEAD_BOX, 255)
    ImageDraw.Draw(mask).rounded_rectangle(TORSO_BOX, 40, 255)
    mask = mask.filter(ImageFilter.GaussianBlur(3))
    sprites = []
    for photo in read_labels(labels_path):
        heights = photo.boxes[:, 3] - photo.boxes[:, 1]
        if not photo.held_out or heights.max(initial=0) < MIN_SOURCE_FACE_HEIGHT:
            continue
        image = Image.fromarray(load_rgb(photo.path))
        has_torso = photo.boxes[:, 3] + 1.4 * heights < image.height
        for box in photo.boxes[(heights >= MIN_SOURCE_FACE_HEIGHT) & has_torso][:1]:
            side = (box[3] - box[1]) * SPRITE_SIDE / SPRITE_FACE_HEIGHT
            square = build_boxes_from_centers(compute_box_centers(box), np.full(2, side))
            sprite = image.crop(square.tolist()).resize(mask.size)
            sprite.putalpha(mask)
            confidences = detector.detect(
                Image.alpha_composite(Image.new("RGBA", mask.size, "gray"), sprite)
            ).confidence
            if len(confidences) == 1 and confidences[0] > 0.9:
                sprites.append(sprite)
        if len(sprites) == count:
            break
    return sprites


def generate_scenes(rng: np.random.Generator) -> Iterator[Scene]:
    """Yield one random instance of each type of scene."""
    speed, y = rng.uniform(120, 260), rng.uniform(130, 170)
    far, near = sorted(rng.uniform(48, 80, 2))
    duration = 440 / speed

    def walk_right(time: float) -> Pose:
        return Pose(100 + speed * time, y, far)

    def create_reversal(direction: int, height: float) -> Trajectory:
        return lambda time: Pose(320 + direction * (10 + speed * abs(time - duration / 2)), y, height)

    yield Scene("crossing", duration, [walk_right, lambda time: Pose(540 - speed * time, y + 10, near)])
    yield Scene("meeting and reversing", duration, [create_reversal(-1, far), create_reversal(1, near)])
    yield Scene("behind a pillar", duration, [walk_right], pillar=(280, 280 + int(rng.uniform(60, 130))))

    turn_time, max_yaw = rng.uniform(1, 2), rng.uniform(90, 170)

    def turn_head(time: float) -> Pose:
        return Pose(260 + 25 * time, y, near, np.interp(time, [1, 1 + turn_time / 2, 1 + turn_time], [0, max_yaw, 0]))

    yield Scene("turning away", 2 + turn_time, [turn_head])

    start_times = np.cumsum(rng.uniform(0.7, 2, 5))
    yield Scene("doorway", start_times[-1] + 4, [_create_approach(rng, start) for start in start_times])
    group = [_create_approach(rng, rng.uniform(0, 1), start_x) for start_x in (270, 320, 370)]
    yield Scene("group", 5, group)
    yield Scene("distant", 3, [_create_distant_walk(rng, start_x) for start_x in (140, 320, 500)])

    def show_shirt_print(time: float) -> Pose | None:
        return Pose(walk_right(time).x, y + 1.3 * far, 0.6 * far) if 0.6 < time < 1.1 else None

    flashes = [_create_flash(rng, start) for start in rng.uniform(0, duration - 0.5, 3)]
    yield Scene("false positives", duration, [walk_right], distractors=[show_shirt_print, *flashes])


def render_frame(
    scene: Scene, sprites: Sequence[Image.Image], background: Image.Image, time: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the (H, W, 3) frame at `time`. `sprites` has one image for each trajectory, and then each distractor."""
    frame = background.copy()
    people = [(pose, index) for index, trajectory in enumerate(scene.trajectories) if (pose := trajectory(time))]
    for pose, index in sorted(people, key=lambda person: person[0].height):
        _paste_sprite(frame, _turn_head(sprites[index], pose.yaw), pose, phase=5 * time + 2 * index)
    for trajectory, sprite in zip(scene.distractors, sprites[len(scene.trajectories) :]):
        if pose := trajectory(time):
            _paste_sprite(frame, _convert_to_pattern(sprite), pose, phase=0)
    if scene.pillar:
        frame.paste((120, 115, 105), (scene.pillar[0], 0, scene.pillar[1], FRAME_HEIGHT))
    noise = rng.integers(-4, 5, (FRAME_HEIGHT, FRAME_WIDTH, 1), np.int16)
    return (np.asarray(frame) + noise).clip(0, 255).astype(np.uint8)


def compute_true_boxes(scene: Scene, time: float) -> np.ndarray:
    """Return the (N, 4) xyxy face of each trajectory at `time`. That of a person out of view is empty."""
    poses = np.array([trajectory(time) or Pose(0, 0, 0) for trajectory in scene.trajectories])
    return build_boxes_from_centers(poses[:, :2], poses[:, 2:3] * (0.8, 1))


def _create_approach(rng: np.random.Generator, start_time: float, start_x: float = 320) -> Trajectory:
    """Walk from the distance towards the camera, glance aside once, and leave past one side of it."""
    duration, exit_x = rng.uniform(2.5, 4), rng.choice([-60, FRAME_WIDTH + 60])
    glance_time, glance_yaw = rng.uniform(0.2, 0.8), rng.uniform(-110, 110)

    def get_pose(time: float) -> Pose | None:
        progress = (time - start_time) / duration
        if not 0 <= progress < 1:
            return None
        height = 16 / (1 - 0.85 * progress)
        bounce = 0.05 * height * np.sin(12 * time)
        yaw = glance_yaw * np.exp(-(((progress - glance_time) / 0.1) ** 2))
        return Pose(start_x + (exit_x - start_x) * progress**4, 100 + height + bounce, height, yaw)

    return get_pose


def _create_distant_walk(rng: np.random.Generator, start_x: float) -> Trajectory:
    speed, y, height = rng.uniform(-25, 25), rng.uniform(80, 250), rng.uniform(20, 30)
    return lambda time: Pose(start_x + speed * time, y, height, 45 * np.sin(3 * time + start_x))


def _create_flash(rng: np.random.Generator, start_time: float) -> Trajectory:
    pose = Pose(rng.uniform(60, 580), rng.uniform(310, 360), rng.uniform(30, 60))
    end_time = start_time + rng.uniform(0.1, 0.5)
    return lambda time: pose if start_time <= time < end_time else None


def _turn_head(sprite: Image.Image, yaw: float) -> Image.Image:
    """Rotate the head as a cylinder whose back has the color of the hair."""
    if abs(yaw) < 3:
        return sprite
    left, top, right, bottom = HEAD_BOX
    pixels, width = np.array(sprite), right - left
    head = pixels[top : bottom - 8, left:right, :3]
    hair_color = head[6:18, width // 3 : -width // 3].mean((0, 1))
    angles = np.arcsin(np.linspace(-1, 1, width)) - np.radians(yaw)
    head[:] = head[:, np.rint((np.sin(angles) + 1) / 2 * (width - 1)).astype(int)]
    head[:, abs(angles) > np.radians(65)] = hair_color
    return Image.fromarray(pixels)


def _convert_to_pattern(sprite: Image.Image) -> Image.Image:
    """Return the head alone, gray and blurred, which the detector accepts with reduced confidence."""
    pattern = sprite.convert("LA").filter(ImageFilter.GaussianBlur(5)).convert("RGBA")
    pattern.paste((0, 0, 0, 0), (0, HEAD_BOX[3], SPRITE_SIDE, SPRITE_SIDE))
    return pattern


def _paste_sprite(frame: Image.Image, sprite: Image.Image, pose: Pose, phase: float) -> None:
    """Draw a person who sways with `phase`, in light that varies with their position and distance."""
    side = round(pose.height * SPRITE_SIDE / SPRITE_FACE_HEIGHT)
    resized = sprite.resize((side, side), Image.Resampling.BILINEAR)
    rotated = resized.rotate(9 * np.sin(phase), Image.Resampling.BILINEAR)
    brightness = 0.8 + 0.2 * np.sin(pose.x / 90) + 0.2 * np.sin(pose.height / 12)
    shaded = ImageEnhance.Brightness(rotated.convert("RGB")).enhance(brightness)
    frame.paste(shaded, (round(pose.x - side / 2), round(pose.y - side / 2)), rotated)
