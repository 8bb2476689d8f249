"""Formatting of results as Markdown tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any


def format_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return a Markdown table with aligned columns, one for each key in order of first appearance.

    A missing key or a value of None gives an empty cell.
    """
    header = list(dict.fromkeys(key for row in rows for key in row))
    body = [[_format_cell(row.get(key)) for key in header] for row in rows]
    column_widths = [max(map(len, column)) for column in zip(header, *body)]
    separator = ["-" * width for width in column_widths]
    padded_lines = (map(str.ljust, cells, column_widths) for cells in (header, separator, *body))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded_lines)


def _format_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.3f}" if abs(value) < 10 else f"{value:.1f}"
    single_line = " ".join(str(value).split())
    return single_line.replace("|", "\\|")
