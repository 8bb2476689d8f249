"""Validation of user-supplied arguments."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise `ValueError` unless `value`, the argument for the parameter `name`, is one of `choices`."""
    if value not in list(choices):  # A list also accepts an unhashable value.
        raise ValueError(f"unknown {name} {value!r}: choose from {', '.join(map(str, choices))}")


def check_number(name: str, value: float, minimum: float, maximum: float, number_type: type = numbers.Real) -> None:
    """Validate `value`, the argument for the parameter `name`.

    Raises:
        TypeError: If `value` is a bool or not an instance of `number_type`, `numbers.Real` or `numbers.Integral`.
        ValueError: If `value` is NaN or outside the inclusive range from `minimum` to `maximum`.
    """
    if not isinstance(value, number_type) or isinstance(value, bool):
        expected_type = "an integer" if number_type is numbers.Integral else "a number"
        raise TypeError(f"{name} must be {expected_type}, got {value!r}")
    if not minimum <= value <= maximum:
        expected_range = f"from {minimum} to {maximum}" if maximum < math.inf else f"at least {minimum}"
        raise ValueError(f"{name} must be {expected_range}, got {value}")
