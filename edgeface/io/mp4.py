"""Repair of a fragmented MP4 recording whose last write failed."""

from __future__ import annotations

import struct
from pathlib import Path

BOX_HEADER = struct.Struct(">I4s")
"""The size in bytes, which includes the header, and the type of an MP4 box."""


def remove_incomplete_fragment(path: Path) -> None:
    """Truncate the file after its last complete `mdat` box, or remove it if it has none."""
    file_size = path.stat().st_size
    offset = playable_size = 0
    with path.open("r+b") as file:
        while offset + BOX_HEADER.size <= file_size:
            file.seek(offset)
            box_size, box_type = BOX_HEADER.unpack(file.read(BOX_HEADER.size))
            if box_type == b"mdat" and box_size == 1:
                return  # Only a finalized recording has a 64-bit box size.
            offset += box_size
            if box_size < BOX_HEADER.size or offset > file_size:
                break
            if box_type == b"mdat" or (box_type == b"moov" and playable_size):
                playable_size = offset
        file.truncate(playable_size)
    if not playable_size:
        path.unlink()
