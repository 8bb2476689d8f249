"""Simulate two cameras on held-out images, and write them with YOLO labels for `edgeface tune`."""

from __future__ import annotations

import argparse
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from edgeface.datasets.annotations import AnnotatedImage
from edgeface.datasets.label_discovery import read_labels
from edgeface.io.frames import load_rgb
from edgeface.ops.boxes import compute_box_centers, compute_face_sizes

IMAGE_COUNT = 200
MIN_MEDIAN_FACE_SIZE = 32
HALF_FIELD_OF_VIEW = 1.15
"""The angle between the optical axis and the image's corners, in radians."""
FISHEYE_FOCAL_LENGTH_RATIO = 1.25
"""The fisheye lens's focal length over the source's."""


def simulate_inverted_camera(rgb: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the inverted grayscale image, and the unchanged (N, 4) xyxy `boxes`."""
    return np.asarray(ImageOps.invert(Image.fromarray(rgb).convert("L"))), boxes


def simulate_fisheye_camera(rgb: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the equidistant projection of the image, and the xyxy bounds of each box's projected ellipse."""
    # Points are complex numbers x + iy. The offset of 1e-6 avoids a division by zero at the center.
    center = complex(*rgb.shape[1::-1]) / 2
    source_focal_length = abs(center) / np.tan(HALF_FIELD_OF_VIEW)
    fisheye_focal_length = FISHEYE_FOCAL_LENGTH_RATIO * source_focal_length

    rows, columns = np.indices(rgb.shape[:2])
    offsets = columns + 1j * rows - center + 1e-6
    ray_angles = (abs(offsets) / fisheye_focal_length).clip(0, 1.5)
    source_points = offsets / abs(offsets) * source_focal_length * np.tan(ray_angles) + center
    x_map, y_map = source_points.real.astype(np.float32), source_points.imag.astype(np.float32)
    warped = cv2.remap(rgb, x_map, y_map, cv2.INTER_LINEAR)

    angles, radii = np.linspace(0, 2 * np.pi, 32), (boxes[:, 2:] - boxes[:, :2]) / 2
    box_centers = compute_box_centers(boxes) @ (1, 1j)
    outlines = box_centers[:, None] + radii[:, :1] * np.cos(angles) + 1j * radii[:, 1:] * np.sin(angles)
    outlines += 1e-6 - center
    outline_ray_angles = np.arctan(abs(outlines) / source_focal_length)
    outlines = outlines / abs(outlines) * fisheye_focal_length * outline_ray_angles + center
    x, y = outlines.real, outlines.imag
    return warped, np.column_stack([x.min(1), y.min(1), x.max(1), y.max(1)])


CAMERAS = {"inverted": simulate_inverted_camera, "fisheye": simulate_fisheye_camera}
"""By the name of the output subdirectory."""


def has_large_faces(image: AnnotatedImage) -> bool:
    return bool((~image.ignored).any() and np.median(compute_face_sizes(image.boxes)) >= MIN_MEDIAN_FACE_SIZE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, nargs="+", help="COCO JSON files")
    parser.add_argument("--out", type=Path, required=True, metavar="DIRECTORY", help="output directory")
    args = parser.parse_args()
    images = [image for path in args.labels for image in read_labels(path) if image.held_out and has_large_faces(image)]
    images = [images[index] for index in np.random.default_rng(0).permutation(len(images))[:IMAGE_COUNT]]
    for camera_name, simulate_camera in CAMERAS.items():
        (output_directory := args.out / camera_name).mkdir(parents=True)
        for index, image in enumerate(images):
            pixels, boxes = simulate_camera(load_rgb(image.path), image.boxes)
            Image.fromarray(pixels).save(output_directory / f"{index:03d}.jpg", quality=92)
            cxcywh = np.hstack([compute_box_centers(boxes), boxes[:, 2:] - boxes[:, :2]])
            normalized_cxcywh = cxcywh / (pixels.shape[1::-1] * 2)
            np.savetxt(output_directory / f"{index:03d}.txt", normalized_cxcywh, "0 %.5f %.5f %.5f %.5f")


if __name__ == "__main__":
    main()
