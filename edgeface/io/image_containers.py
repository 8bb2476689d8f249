"""Parsers for the parts of PNG and AVIF containers that Pillow does not expose."""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

from edgeface.ops.tone_mapping import ColorTags

if TYPE_CHECKING:
    from PIL import Image

_PNG_SIGNATURE_BYTES = 8
_PNG_CRC_BYTES = 4
_FULL_BOX_HEADER_BYTES = 4
"""The version and flags at the start of some ISO base media file format boxes."""


def read_color_tags(image: Image.Image, file: BinaryIO) -> ColorTags | None:
    """Return the CICP color tags of a HEIC, AVIF or PNG image that was opened from `file`, if it has any."""
    if profile := image.info.get("nclx_profile"):
        return ColorTags(profile["color_primaries"], profile["transfer_characteristics"])
    position = file.tell()
    try:
        if image.format == "AVIF":
            return _read_avif_color_tags(file)
        return _read_png_color_tags(file) if image.format == "PNG" else None
    finally:
        file.seek(position)  # Pillow continues from here for the next frame of an animation.


def iter_png_chunks(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Yield the type and data length of each chunk, with `file` positioned at the chunk's data."""
    file.seek(_PNG_SIGNATURE_BYTES)
    while len(header := file.read(8)) == 8:
        length, chunk_type = struct.unpack(">I4s", header)
        next_position = file.tell() + length + _PNG_CRC_BYTES
        yield chunk_type, length
        file.seek(next_position)


def _read_png_color_tags(file: BinaryIO) -> ColorTags | None:
    for chunk_type, _ in iter_png_chunks(file):
        if chunk_type == b"cICP":
            return ColorTags(*file.read(2))
        if chunk_type == b"IDAT":
            break
    return None


def _read_avif_color_tags(file: BinaryIO) -> ColorTags | None:
    """Read the `colr` property of the primary item. A gain map or a thumbnail can have different tags."""
    file.seek(0)
    metadata = next((content for _, content in _iter_boxes(file, b"meta")), b"")
    boxes = dict(_iter_boxes(io.BytesIO(metadata[_FULL_BOX_HEADER_BYTES:]), b"pitm", b"iprp"))
    if len(boxes) < 2:  # An image sequence need not have a primary item.
        return None
    primary_item_id = int.from_bytes(boxes[b"pitm"][_FULL_BOX_HEADER_BYTES:])
    property_boxes = dict(_iter_boxes(io.BytesIO(boxes[b"iprp"])))
    property_indices = _parse_property_associations(property_boxes[b"ipma"]).get(primary_item_id, [])
    for index, (box_type, content) in enumerate(_iter_boxes(io.BytesIO(property_boxes[b"ipco"])), start=1):
        if index in property_indices and box_type == b"colr" and content.startswith(b"nclx"):
            return ColorTags(*struct.unpack_from(">HH", content, 4))
    return None


def _iter_boxes(file: BinaryIO, *box_types: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and content of each box from the current position, or only of those in `box_types`."""
    while len(header := file.read(8)) == 8:
        size, box_type = struct.unpack(">I4s", header)
        content_size = int.from_bytes(file.read(8)) - 16 if size == 1 else size - 8
        if content_size < 0:  # Size 0 marks media data that extends to the end of the file.
            return
        if not box_types or box_type in box_types:
            yield box_type, file.read(content_size)
        else:
            file.seek(content_size, os.SEEK_CUR)


def _parse_property_associations(content: bytes) -> dict[int, list[int]]:
    """Map each item ID in an `ipma` box to the 1-based indices of its properties."""
    stream = io.BytesIO(content)

    def read_integer(byte_count: int) -> int:
        return int.from_bytes(stream.read(byte_count))

    version, flags, item_count = read_integer(1), read_integer(3), read_integer(4)
    id_bytes = 4 if version >= 1 else 2
    index_bytes, index_mask = (2, 0x7FFF) if flags & 1 else (1, 0x7F)  # The top bit marks an essential property.
    associations = {}
    for _ in range(min(item_count, len(content))):
        item_id, property_count = read_integer(id_bytes), read_integer(1)
        associations[item_id] = [read_integer(index_bytes) & index_mask for _ in range(property_count)]
    return associations
