"""Import of user-supplied functions and classes by name."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any


def import_callable(reference: str) -> Callable[..., Any]:
    """Return the function or class that `reference` names in the form "MODULE:NAME".

    Raises:
        ImportError: If the module cannot be imported.
        ValueError: If the module has no callable attribute of that name.
    """
    module_name, _, attribute_name = reference.partition(":")
    attribute = getattr(importlib.import_module(module_name), attribute_name, None)
    if not callable(attribute):
        raise ValueError(f"the module {module_name} has no function {attribute_name!r}")
    return attribute
