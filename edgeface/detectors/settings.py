"""A detector's validated options, and the search settings that follow from them for one frame size."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgeface.detectors.zones import MIN_FACE_SIZE, AllowedArea, Zone, parse_zones
from edgeface.inference.backends import BACKENDS
from edgeface.utils.validation import check_choice, check_number

PRESET_MIN_FACE = {"fast": 42, "balanced": 32, "accurate": 28, "thorough": 12}
"""The default `min_face` of each preset, in pixels. A detector may keep further settings of its own for each name."""
PRECISIONS = ("int8", "fp32")
NMS_METHODS = ("greedy", "intuitive")
MAX_MIN_FACE = 10**6


@dataclass(frozen=True, kw_only=True)
class DetectorOptions:
    """The keyword arguments of `Detector`, which documents them, except `threshold`."""

    preset: str = "balanced"
    min_face: float | None = None
    max_face: float | None = None
    threads: int = 1
    backend: str | None = None
    precision: str = "int8"
    rotations: tuple[int, ...] = (0,)
    models: Path | None = None
    nms: str | None = None
    zones: tuple[Zone, ...] | None = None
    ignore: tuple[Zone, ...] | None = None

    def __post_init__(self) -> None:
        check_choice("preset", self.preset, PRESET_MIN_FACE)
        if self.backend is not None:
            check_choice("backend", self.backend, BACKENDS)
        check_choice("precision", self.precision, PRECISIONS)
        check_choice("nms", self.nms, (*NMS_METHODS, None))
        check_number("threads", self.threads, 1, 1024, numbers.Integral)
        if self.max_face is not None:
            check_number("max_face", self.max_face, MIN_FACE_SIZE, math.inf)

    @classmethod
    def parse(cls, arguments: dict[str, Any]) -> DetectorOptions:
        """Validate a user's arguments, and copy the mutable ones."""
        models = arguments["models"]
        normalized: dict[str, Any] = {
            "rotations": _parse_rotations(arguments["rotations"]),
            "models": None if models is None else Path(models).absolute(),
            "zones": parse_zones("zones", arguments["zones"]),
            "ignore": parse_zones("ignore", arguments["ignore"]),
        }
        return cls(**arguments | normalized)

    @property
    def min_face_fraction(self) -> float:
        """`min_face` if it is a fraction of the frame height, or else 0."""
        is_fraction = isinstance(self.min_face, numbers.Real) and 0 < self.min_face < 1
        return float(self.min_face or 0) if is_fraction else 0


@dataclass(frozen=True)
class SearchSettings:
    """The options, with their sizes and zones in pixels of the frame that is searched."""

    options: DetectorOptions
    min_face: float
    max_face: float = math.inf
    min_reported_face: float = 0
    """The `min_face` that the user asked for. A preset's only sets where the search starts."""
    allowed_area: AllowedArea | None = None
    """Where faces may be centered. None is the whole frame."""
    min_face_fraction: float = 0
    """If not 0, `adapt_to_frame` derives `min_face` from this fraction of the frame height."""

    def __post_init__(self) -> None:
        check_number("min_face", self.min_face, MIN_FACE_SIZE, MAX_MIN_FACE)
        check_number("max_face", self.max_face, self.min_face, math.inf)

    @classmethod
    def from_options(cls, options: DetectorOptions, min_face_scale: float = 1) -> SearchSettings:
        """Resolve the defaults. `min_face_scale` is the first stage's factor on the preset's minimum face height."""
        max_face = math.inf if options.max_face is None else options.max_face
        min_face = options.min_face
        if min_face is None or options.min_face_fraction:
            min_face = min(PRESET_MIN_FACE[options.preset] * min_face_scale, max(max_face / 2, MIN_FACE_SIZE))
        return cls(
            options,
            min_face=min_face,
            max_face=max_face,
            min_reported_face=options.min_face or 0,
            allowed_area=AllowedArea.from_options(options.zones, options.ignore),
            min_face_fraction=options.min_face_fraction,
        )

    def adapt_to_frame(self, height: int, downscale_factor: int = 1) -> SearchSettings:
        """Return the settings for a frame of this `height` that is searched `downscale_factor` times smaller."""
        min_face, min_reported_face = self.min_face, self.min_reported_face
        if self.min_face_fraction:
            min_face = min_reported_face = min(self.min_face_fraction * height, self.max_face)
        allowed_area = self.allowed_area and self.allowed_area._replace(downscale_factor=downscale_factor)
        return replace(
            self,
            min_face=min(max(min_face / downscale_factor, MIN_FACE_SIZE), MAX_MIN_FACE),
            max_face=self.max_face / downscale_factor,
            min_reported_face=min_reported_face / downscale_factor,
            allowed_area=allowed_area,
            min_face_fraction=0,
        )


def _parse_rotations(rotations: Sequence[int]) -> tuple[int, ...]:
    if not isinstance(rotations, (tuple, list, set, range)) or not rotations:
        raise ValueError(f"rotations must be a tuple of angles, such as (0, 90), got {rotations!r}")
    for angle in rotations:
        check_choice("rotation", angle, (0, 90, 180, 270))
    return tuple(sorted({int(angle) for angle in rotations}))
