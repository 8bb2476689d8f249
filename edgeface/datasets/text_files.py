"""Decoding of label files."""

from __future__ import annotations

import json
from pathlib import Path


def read_unicode_text(path: Path) -> str:
    """Read a UTF-8, UTF-16 or UTF-32 file with universal newlines. Invalid bytes become U+FFFD."""
    return path.read_text(json.detect_encoding(path.read_bytes()), "replace")
