"""Reading a sequence of JSON values, such as the results of `edgeface detect` after a user has edited them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from edgeface.pipelines.edits import reject_duplicate_keys

_VALUE_START_PATTERN = re.compile(r"[^\s\ufeff]")
"""Concatenated files may have a byte order mark between two values."""


class TruncatedJsonError(ValueError):
    """The last line, `text`, has no line ending and is not a complete value."""

    def __init__(self, line_number: int, text: str) -> None:
        super().__init__(f"line {line_number} is truncated")
        self.line_number, self.text = line_number, text


def iter_json_values(content: bytes) -> Iterator[tuple[int, Any]]:
    """Yield each top-level value of UTF-8 or UTF-16 `content` with its line number. A value may span several lines.

    Raises:
        ValueError: If the encoding or the syntax is invalid, or an object has a key twice.
    """
    text = content.decode(json.detect_encoding(content))
    decoder = json.JSONDecoder(object_pairs_hook=reject_duplicate_keys)
    line_number, previous_start, end = 1, 0, 0
    while (match := _VALUE_START_PATTERN.search(text, end)) is not None:
        start = match.start()
        line_number += text.count("\n", previous_start, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            if text.find("\n", start) < 0:
                raise TruncatedJsonError(line_number, text[start:]) from error
            raise
        previous_start = start
        yield line_number, value
