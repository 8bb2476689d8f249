"""Information about the machine and the installed packages."""

from __future__ import annotations

import platform
import re
from importlib import metadata
from pathlib import Path

from edgeface import __version__, _core

SAMPLE_IMAGE_PATH = Path(__file__).parents[1] / "astronaut.jpg"
"""NASA's public-domain portrait of Eileen Collins."""
REPORTED_PACKAGES = ("numpy", "pillow", "protobuf", "onnxruntime", "openvino", "av", "pillow-heif")


def get_cpu_name() -> str:
    """Return the processor model or, on a Raspberry Pi, the board model."""
    cpuinfo_path = Path("/proc/cpuinfo")
    cpuinfo = cpuinfo_path.read_text() if cpuinfo_path.exists() else ""
    names = re.findall(r"^(?:model name|Model)\s*: (.+)", cpuinfo, re.MULTILINE)
    return names[-1] if names else platform.processor() or platform.machine()


def get_system_info() -> dict[str, str]:
    """Return the versions, the CPU and the SIMD paths, keyed by the labels that `edgeface info` prints."""
    return {
        "edgeface": __version__,
        "python": platform.python_version(),
        "cpu": f"{get_cpu_name()} ({platform.machine()})",
        "simd": _core.get_simd_path(),
        "simd available": ", ".join(_core.get_simd_paths()),
        **{package: _get_package_version(package) for package in REPORTED_PACKAGES},
    }


def _get_package_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"
