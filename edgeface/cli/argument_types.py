"""Converters for the `type` parameter of `argparse`."""

from __future__ import annotations

import argparse


def parse_positive_int(text: str) -> int:
    """Parse an integer of at least 1."""
    if not text.strip().removeprefix("+").isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be an integer of at least 1, got {text}")
    return int(text)


def parse_int_list(text: str) -> list[int]:
    """Parse comma-separated integers."""
    try:
        return [int(item) for item in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be comma-separated integers, got {text}") from None


def parse_float_list(text: str) -> list[float]:
    """Parse comma-separated numbers."""
    try:
        return [float(item) for item in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be comma-separated numbers, got {text}") from None
