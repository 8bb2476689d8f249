"""An argument parser that never prints the credentials in a URL."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any, NoReturn

from edgeface.cli.console import escape_control_characters
from edgeface.io.sources import redact_credentials


class RedactingArgumentParser(argparse.ArgumentParser):
    """Redacts the URLs in its errors, and rejects a URL as the value of any argument except `inputs`.

    Such a value is a mistake, as in `--blur rtsp://...`, and would reach file names and other messages unredacted.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register("type", Path, _parse_path)

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Parse `args` like the base class, and exit with status 2 if a string option is a URL."""
        parsed_args = super().parse_args(args, namespace)
        for name, value in vars(parsed_args).items():
            for item in value if isinstance(value, list) else [value]:
                if name != "inputs" and isinstance(item, str) and "://" in item:
                    self.error(f"{name} must not be a URL, got {item}")
        return parsed_args

    def error(self, message: str) -> NoReturn:
        """Print the usage and the redacted `message`, and exit with status 2."""
        super().error(redact_credentials(escape_control_characters(message)))


def _parse_path(text: str) -> Path:
    if "://" in text:
        raise argparse.ArgumentTypeError(f"must be a local path, got {text}")
    return Path(text)
