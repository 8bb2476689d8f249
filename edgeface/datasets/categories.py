"""Selection of the label categories that are faces."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

NON_FACE_PATTERN = re.compile(
    r"(?<![a-z])(non|not|no|without)[\W_]*((an?|human)[\W_]*)*face(?![\W_]*(mask|shield|cover))"
    r"|(sur|inter|type|pre)face|faceless"
)
"""Matches lowercase names that contain "face" but denote something else, such as "non-face" and "surface"."""


def select_face_categories(categories: Collection[str], classes: Sequence[str] = ()) -> set[str]:
    """Return the names in `categories` whose objects are faces.

    Args:
        categories: The distinct category names of a dataset.
        classes: The names to select, or ["all"]. If it is empty, the names that contain "face" are selected, or the
            only category if there is just one.

    Raises:
        ValueError: If `classes` has an unknown name, or it is empty and no category qualifies.
    """
    available = ", ".join(categories)
    if list(classes) == ["all"]:
        return set(categories)
    for name in classes:
        if name not in categories:
            raise ValueError(f"there is no category {name!r}: pass --classes with some of {available}, or with all")
    if classes:
        return set(classes)
    candidates = [name for name in categories if "face" in name.lower() or len(categories) == 1]
    selected = {name for name in candidates if not NON_FACE_PATTERN.search(name.lower())}
    if categories and not selected:
        raise ValueError(f"no category ({available}) is named as a face: pass --classes with the names, or with all")
    return selected
