"""Classification of files as images or videos."""

from __future__ import annotations

import functools
import importlib.util
import mimetypes
from pathlib import Path
from typing import BinaryIO, Literal

from edgeface.io.pil_images import get_page_count, is_raw_thumbnail, open_pil_image
from edgeface.io.unsupported_formats import describe_unsupported_format

type MediaType = Literal["image", "animation", "pages", "video"]
"""The frames of an "animation" have durations and one size. "pages", as in TIFF, have neither."""

VIDEO_FORMATS = ("GIF", "MPEG")
"""Formats that Pillow identifies but that are read as video."""
ANIMATION_FORMATS = ("PNG", "WEBP", "AVIF")
NON_PHOTO_FORMATS = ("EPS", "WMF", "BUFR", "GRIB", "HDF5", "XBM", "XPM")
"""Formats that Pillow identifies but that contain vector graphics, source code or scientific data."""

# Suffixes that the `mimetypes` table lacks, or has only in some Python versions.
_IMAGE_SUFFIXES = (".jfif", ".jp2", ".webp", ".jxl", ".jxr", ".hif", ".exr")
_RAW_SUFFIXES = (".arw", ".cr2", ".cr3", ".dng", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".srw")
_BITSTREAM_SUFFIXES = (".264", ".h264", ".265", ".h265", ".hevc", ".mjpeg", ".mjpg")
_CONTAINER_SUFFIXES = (".flv", ".m2ts", ".m4v", ".mkv", ".wmv", ".3gp", ".gif")
_AMBIGUOUS_SUFFIXES = (".ts", ".mts")
"""Used for both MPEG transport streams and TypeScript."""


def detect_media_type(path: Path) -> MediaType | None:
    """Return the media type of a file, or None if it is neither an image nor a video.

    The content decides. An image in an unsupported format is an "image", and a corrupt file has the type of its suffix,
    so that reading either reports an error. A pipe or a device can be read only once, so it is not opened: it is a
    "video" unless it has an image suffix.
    """
    if not path.is_file():
        is_stream = path.exists() and not path.is_dir()
        return _get_type_from_suffix(path) or ("video" if is_stream else None)
    try:
        with path.open("rb") as file:
            return _detect_type_from_content(path, file)
    except OSError:
        return _get_type_from_suffix(path) or "image"


def _detect_type_from_content(path: Path, file: BinaryIO) -> MediaType | None:
    try:
        image = open_pil_image(file)
        if image.format in NON_PHOTO_FORMATS:
            return None
        if image.format in VIDEO_FORMATS:
            return "video"
        is_still_image = is_raw_thumbnail(image) or get_page_count(image) == 1
    except Exception:  # Pillow's plugins raise many exception types.
        # An MJPEG stream that Pillow rejects may still be a video, but a raw file's preview tracks are not.
        if _get_type_from_suffix(path) != "video" and describe_unsupported_format(file):
            return "image"
        if _is_video(path):
            return "video"
        file.seek(0)
        is_source_code = path.suffix.lower() in _AMBIGUOUS_SUFFIXES and b"\0" not in file.read(4096)
        return None if is_source_code else _get_type_from_suffix(path)
    # An MJPEG stream starts like a JPEG file.
    if image.format == "JPEG" and _get_type_from_suffix(path) != "image" and _is_video(path):
        return "video"
    if is_still_image:
        return "image"
    return "animation" if image.format in ANIMATION_FORMATS else "pages"


def _is_video(path: Path) -> bool:
    if not importlib.util.find_spec("av"):
        return False
    from edgeface.io.video_reader import holds_video

    return holds_video(path)


def _get_type_from_suffix(path: Path) -> MediaType | None:
    return _build_suffix_table().get(path.suffix.lower())


@functools.cache
def _build_suffix_table() -> dict[str, MediaType]:
    mime_types = mimetypes.MimeTypes().types_map[True].items()
    image_suffixes = [suffix for suffix, name in mime_types if name.startswith("image/") and "xml" not in name]
    image_suffixes += [*_IMAGE_SUFFIXES, *_RAW_SUFFIXES]
    video_suffixes = [suffix for suffix, name in mime_types if name.startswith("video/")]
    video_suffixes += [*_BITSTREAM_SUFFIXES, *_CONTAINER_SUFFIXES, *_AMBIGUOUS_SUFFIXES]
    table: dict[str, MediaType] = dict.fromkeys(image_suffixes, "image")
    return table | dict.fromkeys(video_suffixes, "video")
