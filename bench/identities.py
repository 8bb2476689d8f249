"""Counts the tracker's arrivals and id switches on composed clips: `python -m bench.identities`."""

from __future__ import annotations

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from bench import composed_clips
from edgeface import Detector, Tracker
from edgeface.cli.detector_options import add_detector_options, create_detector
from edgeface.cli.tables import format_table
from edgeface.io.directories import find_image_files
from edgeface.io.frames import load_rgb
from edgeface.ops.boxes import compute_box_iou

FRAME_RATES = (30, 10, 5)
SPRITE_COUNT = 48
MATCH_IOU = 0.4
AMBIGUOUS_IOU = 0.1
"""A box that overlaps two people by this much does not count towards the identity of either."""


class LabeledFrame(NamedTuple):
    time: float
    pixels: np.ndarray
    true_boxes: np.ndarray
    """(N, 4) xyxy, one for each person of the clip."""
    detected_count: int
    """How many of them `detect` finds."""


def generate_clips(args: argparse.Namespace, detector: Detector) -> Iterator[tuple[str, list[LabeledFrame]]]:
    """Yield the name of the scene and the frames of each clip."""
    rng = np.random.default_rng(args.seed)
    sprites = composed_clips.extract_sprites(args.labels, SPRITE_COUNT, detector)
    background_paths = find_image_files(args.backgrounds)
    for _ in range(args.rounds):
        for scene in composed_clips.generate_scenes(rng):
            background = Image.fromarray(load_rgb(background_paths[rng.integers(len(background_paths))]))
            background = background.resize((composed_clips.FRAME_WIDTH, composed_clips.FRAME_HEIGHT))
            shuffled_sprites = [sprites[index] for index in rng.permutation(len(sprites))]
            frames = []
            for time in np.arange(0, scene.duration, 1 / composed_clips.FRAME_RATE):
                pixels = composed_clips.render_frame(scene, shuffled_sprites, background, time, rng)
                true_boxes = composed_clips.compute_true_boxes(scene, time)
                detected_count = count_matches(true_boxes, detector.detect(pixels).xyxy)
                frames.append(LabeledFrame(time, pixels, true_boxes, detected_count))
            yield scene.name, frames


def count_matches(true_boxes: np.ndarray, boxes: np.ndarray) -> int:
    """Return how many of `true_boxes` one of `boxes` matches."""
    return int((compute_box_iou(true_boxes, boxes).max(1, initial=0) > MATCH_IOU).sum())


def evaluate_clip(detector: Detector, frames: list[LabeledFrame], use_timestamps: bool) -> Counter[str]:
    """Track one clip. A visit belongs to the person whom its id matched most often."""
    tracker = Tracker(detector)
    counts: Counter[str] = Counter()
    arrived_ids, last_id_by_person = [], {}
    people_by_id: dict[int, Counter[int]] = defaultdict(Counter)
    for frame in frames:
        faces = tracker.update(frame.pixels, frame.time) if use_timestamps else tracker.update(frame.pixels)
        arrived_ids += [visit.track_id for visit in tracker.arrived]
        counts["faces: detect"] += frame.detected_count
        counts["faces: tracker"] += count_matches(frame.true_boxes, faces.xyxy)
        for track_id, ious in zip(faces.track_id.tolist(), compute_box_iou(faces.xyxy, frame.true_boxes)):
            if ious.max() > MATCH_IOU and (ious > AMBIGUOUS_IOU).sum() == 1:
                person = int(ious.argmax())
                counts["id switches"] += last_id_by_person.get(person, track_id) != track_id
                last_id_by_person[person] = track_id
                people_by_id[track_id][person] += 1
    tracker.finish()
    arrived_ids += [visit.track_id for visit in tracker.arrived]
    announced_people = {person for track_id in arrived_ids for person, _ in people_by_id[track_id].most_common(1)}
    person_count = len(frames[0].true_boxes)
    return Counter(
        {
            "people": person_count,
            "arrivals": len(arrived_ids),
            "spurious": len(arrived_ids) - len(announced_people),
            "missed": person_count - len(announced_people),
            "id switches": 0,
            **counts,
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, help="COCO JSON of photos of people, such as WIDER FACE's training set")
    parser.add_argument("backgrounds", type=Path, help="a directory of photos without faces")
    parser.add_argument("--rounds", type=int, default=4, help="number of clips of each scene")
    parser.add_argument("--seed", type=int, default=0)
    add_detector_options(parser)
    args = parser.parse_args()
    detector = create_detector("npd+mtcnn", args)
    totals: dict[tuple[str, int, bool], Counter[str]] = defaultdict(Counter)
    for name, frames in generate_clips(args, detector):
        for frame_rate in FRAME_RATES:
            for use_timestamps in (True, False):
                counts = evaluate_clip(detector, frames[:: composed_clips.FRAME_RATE // frame_rate], use_timestamps)
                for scene_name in (name, "all"):
                    totals[scene_name, frame_rate, use_timestamps].update(counts)
    rows = [
        {"scene": name, "fps": frame_rate, "timestamps": "yes" if use_timestamps else "no", **counts}
        for (name, frame_rate, use_timestamps), counts in sorted(totals.items())
    ]
    print(format_table(rows))


if __name__ == "__main__":
    main()
