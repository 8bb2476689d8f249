"""Import of PyAV, an optional dependency, with installation hints."""

from __future__ import annotations

import re

INSTALL_HINT = "pip install 'edgeface[video]'"
MIN_VERSION = (19, 2)

try:
    import av as av
except ModuleNotFoundError as error:
    raise ImportError(f"videos, GIFs and cameras require PyAV: {INSTALL_HINT}") from error


def check_pyav_version() -> None:
    """Raise `ImportError` if PyAV is older than `MIN_VERSION`, as the one that apt installs with picamera2 is."""
    if tuple(map(int, re.findall(r"\d+", av.__version__)[:2])) < MIN_VERSION:
        raise ImportError(
            f"videos, GIFs and cameras require PyAV {'.'.join(map(str, MIN_VERSION))} or later, "
            f"but {av.__version__} is installed: {INSTALL_HINT}"
        )
