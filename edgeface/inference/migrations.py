"""Converts the contents of model files of earlier formats to the current format, when they are loaded."""

from __future__ import annotations

from typing import Any

import numpy as np

_EARLY_PENALTY, _FINAL_PENALTY, _TEMPLATE_PENALTY = (0.8, 96.0, 48.0), (0.8, 48.0, 48.0), (1.0, 96.0, 48.0)
FORMAT_1_SETTINGS: dict[str, dict[str, Any]] = {
    "npd-head": {"faces": [14], "window": [8, 10], "overlap": 0.5},
    "npd-deep": {"faces": [22], "window": [14, 16]},
    "mtcnn-propose": {"faces": [12], "window": [8, 8]},
    "mtcnn-refine": {"faces": [20], "window": [16, 16], "size_penalty": _EARLY_PENALTY},
    "mtcnn-output": {"faces": [30], "window": [24, 24], "size_penalty": _FINAL_PENALTY},
    "headhunter": {"faces": [26], "window": [20, 20], "size_penalty": _TEMPLATE_PENALTY, "ratio": 1.22},
    "hr": {"faces": [18, 25, 36, 51, 72], "window": [32, 32], "ratio": 2, "stride": 4, "multiple": 8},
    "vj": {"faces": [20], "window": [12, 12], "size_penalty": _TEMPLATE_PENALTY, "ratio": 1.2},
    "hog": {
        "faces": [28],
        "window": [22, 22],
        "size_penalty": _TEMPLATE_PENALTY,
        "ratio": 1.25,
        "stride": 2,
        "multiple": 2,
    },
    "fcn-streams": {
        "faces": [18],
        "window": [14, 14],
        "size_penalty": _FINAL_PENALTY,
        "ratio": 1.55,
        "stride": 2,
        "multiple": 2,
    },
    "fcn-zoom1": {"faces": [20], "window": [16, 16], "size_penalty": _EARLY_PENALTY, "stride": 2},
    "fcn-zoom2": {"faces": [30], "window": [24, 24], "size_penalty": _FINAL_PENALTY, "stride": 4},
    "dpm": {
        "faces": [30],
        "window": [24, 24],
        "size_penalty": _FINAL_PENALTY,
        "ratio": 1.5,
        "stride": 2,
        "multiple": 2,
    },
}
"""What models of format 1 were trained with and do not store, by model name or else by detector name."""


def migrate_settings(file_stem: str, version: int, settings: dict[str, Any]) -> dict[str, Any]:
    """Return a model's settings in the current format.

    Args:
        file_stem: The file name without its last suffix, such as `mtcnn-refine.int8`.
        version: The file's format version.
        settings: What it stores. In format 1 that is at most a network's `face` height and window `side`.
    """
    if version > 1:
        return settings
    model_name = file_stem.partition(".")[0]
    migrated = FORMAT_1_SETTINGS.get(model_name) or FORMAT_1_SETTINGS[model_name.partition("-")[0]]
    if "face" in settings:
        return migrated | {"faces": [settings["face"]], "window": [settings["side"]] * 2}
    return dict(migrated)


def migrate_arrays(file_stem: str, version: int, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the arrays of the `.npz` model `file_stem`, of this format `version`, in the current format."""
    if version == 1 and file_stem == "npd-deep":
        # The splits were a plain array with one column for each field.
        columns = list(np.moveaxis(arrays["tests"], -1, 0))
        return arrays | {"tests": np.rec.fromarrays(columns, names="a,b,low,span")}
    return arrays
