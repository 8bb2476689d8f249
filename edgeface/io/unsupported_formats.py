"""Recognition of image formats that Pillow cannot decode, so that a valid file is not reported as corrupt."""

from __future__ import annotations

import contextlib
import os
import re
import struct
from typing import BinaryIO

from edgeface.io.pil_images import is_raw_thumbnail, open_pil_image, register_heif_plugin

_HEADER_BYTES = 256
_SIGNATURES = {
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL \r\n\x87\n",
    "JPEG XR": rb"II\xbc[\0\x01]",
    "JPEG XS": rb"\xff\x10\xff\x50|\0\0\0\x0cJXS ",
    "OpenEXR": rb"v/1\x01",
    "Radiance HDR": rb"#\?(?:RADIANCE|RGBE)",
    "BPG": rb"BPG\xfb",
    "FLIF": rb"FLIF[1-6A-Fa-f][0-2]",
    "PAM": rb"P7\s+(?:WIDTH|#)",
    "color PFM": rb"PF\s+\d+\s+\d+\s",
    "DPX": rb"(?:SDPX|XPDS)....V[12]",
    "Cineon": rb"\x80\x2a\x5f\xd7",
    "DICOM": rb".{128}DICM",
    "GIMP XCF": rb"gimp xcf ",
    "Photoshop PSB": rb"8BPS\0\x02",
    "KTX": rb"\xabKTX ",
    "DjVu": rb"AT&TFORM",
    "Canon raw": rb"II\*\0....CR\x02|....ftypcrx |II\x1a\0\0\0HEAPCCDR",
    "Fujifilm raw": rb"FUJIFILMCCD-RAW",
    "Olympus raw": rb"IIR[OS]\x08\0|MMOR\0\0",
    "Panasonic raw": rb"IIU\0",
    "Minolta raw": rb"\0MRM",
    "Sigma raw": rb"FOVb",
}
"""Regular expressions for the first bytes of each format."""
_AVIF_SIGNATURE = rb"....ftypavi[fs]"
_HEIF_SIGNATURE = rb"....ftyp(?:hei[cxms]|hev[cxms]|mif1|msf1)"
_TIFF_SIGNATURE = rb"II[*+]\0|MM\0[*+]"

_JPEG_LS_FRAME_MARKER = 0xF7
_JPEG_HIERARCHICAL_MARKERS = (0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF, 0xDE)
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA, 0xCB)
_CONVERSION_HINT = "convert it to PNG or JPEG"


def describe_unsupported_format(file: BinaryIO) -> str | None:
    """Explain why Pillow failed to decode a seekable file, if the reason is its format.

    Returns:
        A message that names the format and a remedy, or None if the file is corrupt or of an unknown type.
    """
    from PIL import features

    file.seek(0)
    header = file.read(_HEADER_BYTES)

    def has_signature(signature: bytes) -> bool:
        return re.match(signature, header, re.DOTALL) is not None

    if has_signature(_HEIF_SIGNATURE) and not register_heif_plugin():
        return "unsupported format (HEIC); pip install 'edgeface[heic]'"
    if has_signature(_AVIF_SIGNATURE) and "avif" not in features.get_supported_modules():
        return "unsupported format (AVIF); pip install --upgrade pillow"
    format_name = next((name for name, signature in _SIGNATURES.items() if has_signature(signature)), None)
    with contextlib.suppress(Exception):  # Parsing a corrupt header raises many exception types.
        if format_name is None and has_signature(_TIFF_SIGNATURE):
            format_name = _identify_tiff_variant(file, header)
        elif format_name is None and header.startswith(b"\xff\xd8"):
            format_name = _identify_jpeg_variant(file)
    return format_name and f"unsupported format ({format_name}); {_CONVERSION_HINT}"


def _identify_jpeg_variant(file: BinaryIO) -> str | None:
    """Return the name of an unsupported JPEG process, from the frame header."""
    file.seek(2)
    while True:
        prefix, marker, segment_length, precision = struct.unpack(">BBHB", file.read(5))
        if prefix != 0xFF or segment_length < 2:
            return None
        if marker == _JPEG_LS_FRAME_MARKER:
            return "JPEG-LS"
        if marker in _JPEG_HIERARCHICAL_MARKERS:
            return "hierarchical JPEG"
        if marker in _JPEG_FRAME_MARKERS:
            return f"{precision}-bit JPEG" if 8 < precision <= 16 else None
        file.seek(segment_length - 3, os.SEEK_CUR)


def _identify_tiff_variant(file: BinaryIO, header: bytes) -> str | None:
    """Describe a TIFF file that has a complete first directory but that Pillow cannot open."""
    from PIL import TiffImagePlugin, UnidentifiedImageError

    with contextlib.suppress(UnidentifiedImageError, KeyError):
        return "camera raw" if is_raw_thumbnail(open_pil_image(file)) else None
    is_bigtiff = b"+" in header[2:4]
    tags = TiffImagePlugin.ImageFileDirectory_v2(header[: 16 if is_bigtiff else 8])
    file.seek(tags.next)
    tags.load(file)
    if TiffImagePlugin.STRIPOFFSETS not in tags and TiffImagePlugin.TILEOFFSETS not in tags:
        return None
    bit_depths = tags[TiffImagePlugin.BITSPERSAMPLE]
    photometric = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION)
    compression = tags.get(TiffImagePlugin.COMPRESSION)
    return (
        f"TIFF with {len(bit_depths)} x {bit_depths[0]}-bit samples, "
        f"photometric interpretation {photometric} and compression {compression}"
    )
