"""The COCO, YOLO and CSV representations of detection records."""

from __future__ import annotations

import csv
import json
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from edgeface.pipelines.conversions import convert_boxes
from edgeface.pipelines.export.records import DetectionRecord

LANDMARK_NAMES = ("right_eye", "left_eye", "nose", "right_mouth_corner", "left_mouth_corner")
"""The sides are the subject's, as in COCO's person keypoints, so the right eye is on the left of the image."""
COCO_CATEGORY = {"id": 1, "name": "face", "supercategory": "person", "keypoints": LANDMARK_NAMES, "skeleton": []}
COCO_VISIBLE = 2
CSV_COLUMNS = (
    *("source", "frame", "time", "width", "height", "face", "left", "top", "right", "bottom", "confidence", "track_id"),
    *(f"{name}_{axis}" for name in LANDMARK_NAMES for axis in "xy"),
)
FORMULA_PREFIXES = ("=", "+", "-", "@")


def write_coco(file: TextIO, records: Iterable[DetectionRecord], image_directory: Path) -> None:
    """Write a COCO dataset with a `score` in each annotation. File names are relative to `image_directory`."""
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, record in enumerate(records, 1):
        file_name = record.image_path.relative_to(image_directory).as_posix()
        position = {} if record.frame is None else {"frame": record.frame, "time": record.time}
        images.append({"id": image_id, "file_name": file_name, "width": record.width, "height": record.height})
        images[-1] |= position
        for face_index in range(len(record.xyxy)):
            identifiers = {"id": len(annotations) + 1, "image_id": image_id, "category_id": COCO_CATEGORY["id"]}
            annotations.append(identifiers | _build_coco_annotation(record, face_index))
    header = {"info": {"description": "Faces detected by edgeface"}, "licenses": [], "categories": [COCO_CATEGORY]}
    json.dump(header | {"images": images, "annotations": annotations}, file)
    file.write("\n")


def _build_coco_annotation(record: DetectionRecord, face_index: int) -> dict[str, Any]:
    box = convert_boxes(record.xyxy[face_index, None], "xywh")[0].round(2).tolist()
    keypoints = [0] * (3 * len(LANDMARK_NAMES))
    if record.landmarks is not None:
        keypoints = [value for point in record.landmarks[face_index].tolist() for value in (*point, COCO_VISIBLE)]
    track_id = record.track_ids[face_index]
    return {
        "bbox": box,
        "area": round(box[2] * box[3], 2),
        "iscrowd": 0,
        "score": record.confidence[face_index].item(),
        "keypoints": keypoints,
        "num_keypoints": 0 if record.landmarks is None else len(LANDMARK_NAMES),
        **({} if track_id is None else {"track_id": track_id}),
    }


def write_yolo_labels(file: TextIO, record: DetectionRecord) -> None:
    """Write one line for each face: class 0, and the box's center and size in fractions of the image's size."""
    boxes = convert_boxes(record.xyxy, "cxcywh") / np.tile((record.width, record.height), 2)
    file.writelines(f"0 {' '.join(f'{value:.6f}' for value in box)}\n" for box in boxes)


def write_yolo_config(file: TextIO, image_directory: Path) -> None:
    """Write the dataset YAML of Ultralytics, which requires both splits. Both name `image_directory`."""
    quoted_directory = json.dumps(str(image_directory), ensure_ascii=False)  # A JSON string is valid YAML.
    file.write(f"train: {quoted_directory}\nval: {quoted_directory}\nnames:\n  0: face\n")


def write_csv(file: TextIO, records: Iterable[DetectionRecord]) -> None:
    """Write one row for each face, and one row with empty face columns for each image without a face."""
    # The quotes keep a source in one cell where the spreadsheet's separator is ";" or a tab.
    writer = csv.DictWriter(file, CSV_COLUMNS, restval=None, quoting=csv.QUOTE_STRINGS)
    writer.writeheader()
    for record in records:
        image_cells = [_escape_formula(record.source), record.frame, record.time, record.width, record.height]
        face_rows = [
            [
                face_index,
                *record.xyxy[face_index].tolist(),
                record.confidence[face_index].item(),
                record.track_ids[face_index],
                *([] if record.landmarks is None else record.landmarks[face_index].ravel().tolist()),
            ]
            for face_index in range(len(record.xyxy))
        ]
        writer.writerows(dict(zip(CSV_COLUMNS, image_cells + face_cells)) for face_cells in face_rows or [[]])


def _escape_formula(source: str) -> str:
    """Prefix "./" to a path that a spreadsheet could evaluate. Unlike an apostrophe, it leaves the path valid."""
    first_character = unicodedata.normalize("NFKC", source)[:1]
    is_formula = first_character in FORMULA_PREFIXES or first_character.isspace() or not first_character.isprintable()
    return f"./{source}" if is_formula and source != "-" else source
