"""XMP sidecar files with an image's faces, for photo managers."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgeface.io.images import ImageFile, wrap_decoding_errors
from edgeface.io.pil_images import get_exif_orientation, open_pil_image
from edgeface.ops.orientation import TRANSPOSING_ORIENTATIONS, X_FLIPPING_ORIENTATIONS, Y_FLIPPING_ORIENTATIONS
from edgeface.pipelines.export.mwg_regions import MWG, RegionDocument
from edgeface.pipelines.export.records import DetectionRecord
from edgeface.utils.atomic_write import write_atomically

SIDECAR_SUFFIXES = (".xmp", ".XMP")


class _ImageMetadata(NamedTuple):
    orientation: int
    xmp_packet: bytes


def update_sidecar(record: DetectionRecord, region_name: str) -> bool:
    """Add the faces of a still image to its sidecar, `NAME.jpg.xmp`, and return whether any face was new.

    Programs prefer that file to `NAME.xmp`, and its regions to those inside the image. So that it hides neither, a new
    sidecar starts as a copy of `NAME.xmp`, and a sidecar without regions first receives those of the image.

    Raises:
        OSError: If the image cannot be read, or the sidecar cannot be written. The sidecar is then unchanged.
        ValueError: If the image's size differs from the record's, or the existing XMP data cannot be extended.
    """
    metadata = _read_metadata(record)
    sidecar_paths = [Path(f"{record.path}{suffix}") for suffix in SIDECAR_SUFFIXES]
    existing_paths = filter(Path.exists, [*sidecar_paths, *map(record.path.with_suffix, SIDECAR_SUFFIXES)])
    existing_path = next(existing_paths, None)
    document = RegionDocument(existing_path.read_bytes()) if existing_path else RegionDocument()
    if not document.has_regions and MWG.encode() in metadata.xmp_packet:
        document.copy_regions(RegionDocument(metadata.xmp_packet.rstrip(b"\0")))

    boxes = _convert_to_stored_boxes(record.xyxy / np.tile((record.width, record.height), 2), metadata.orientation)
    is_transposed = metadata.orientation in TRANSPOSING_ORIENTATIONS
    width, height = (record.height, record.width) if is_transposed else (record.width, record.height)
    if not document.add_faces(boxes, width, height, region_name):
        return False
    output_path = existing_path if existing_path and existing_path in sidecar_paths else sidecar_paths[0]
    _replace_file(output_path.resolve(), document.to_bytes())
    return True


def _read_metadata(record: DetectionRecord) -> _ImageMetadata:
    if not record.path.is_file():
        raise FileNotFoundError(f"{record.path} is not a file: run the export in the directory where `detect` ran")
    with ImageFile(record.path) as image_file:
        width, height = image_file.get_upright_size()
    if (width, height) != (record.width, record.height):
        raise ValueError(f"the image is {width}x{height}, but it was {record.width}x{record.height} at detection")
    with record.path.open("rb") as file, wrap_decoding_errors(record.source):
        image = open_pil_image(file)
        # pillow-heif rotates the image itself, and resets the EXIF tag.
        orientation = image.info.get("original_orientation") or get_exif_orientation(image)
        return _ImageMetadata(orientation, image.info.get("xmp") or b"")


def _convert_to_stored_boxes(boxes: np.ndarray, orientation: int) -> np.ndarray:
    """Map (N, 4) normalized corners in the upright image to the image as it is stored, before its EXIF orientation."""
    corners = boxes.reshape(-1, 2, 2)
    is_flipped = [orientation in X_FLIPPING_ORIENTATIONS, orientation in Y_FLIPPING_ORIENTATIONS]
    corners = np.sort(np.where(is_flipped, 1 - corners, corners), axis=1)
    return (corners[..., ::-1] if orientation in TRANSPOSING_ORIENTATIONS else corners).reshape(-1, 4)


def _replace_file(path: Path, content: bytes) -> None:
    # A rename would replace even a read-only file.
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"{path} is read-only")
    with write_atomically(path) as temporary_path:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):  # `path` may be new, or on a file system without permissions.
            shutil.copymode(path, temporary_path)
