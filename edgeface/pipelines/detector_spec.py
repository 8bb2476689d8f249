"""Parsing of the textual detector specification that the commands accept."""

from __future__ import annotations

from edgeface.detectors.callable_stage import DetectFunction
from edgeface.utils.importing import import_callable

YUNET_PREFIX = "yunet="


def parse_detector_spec(spec: str) -> list[str | DetectFunction]:
    """Return the stages of `spec` as the first argument of `Detector`.

    Args:
        spec: Stages joined by "+". A stage is a detector name, "MODULE:FUNCTION" or "yunet=FILE.onnx".
    """
    return [_parse_stage(stage.strip()) for stage in spec.split("+")]


def _parse_stage(stage: str) -> str | DetectFunction:
    if stage.startswith(YUNET_PREFIX):
        from edgeface.yunet import YuNet

        return YuNet(stage.removeprefix(YUNET_PREFIX))
    return import_callable(stage) if ":" in stage else stage
