"""Print the versions, the default backend, the kernel path and the model files."""

from __future__ import annotations

import argparse
import json

from edgeface import _core
from edgeface.cli.console import write_output
from edgeface.detectors import REGISTRY
from edgeface.inference.backends import DEFAULT_BACKEND
from edgeface.inference.model_files import FORMAT_VERSION, get_shipped_model_directory
from edgeface.utils.system import SAMPLE_IMAGE_PATH, get_system_info

MODEL_SUFFIXES = (".npz", ".onnx")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface info` to `parser`."""
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def run_subcommand(args: argparse.Namespace) -> int:
    """Run `edgeface info`, and return its exit status."""
    model_directory = get_shipped_model_directory()
    properties = get_system_info() | {
        "backend": DEFAULT_BACKEND,
        "kernel path": _core.get_simd_path(),
        "detectors": ", ".join(REGISTRY),
        "sample photo": str(SAMPLE_IMAGE_PATH),
        "model format": str(FORMAT_VERSION),
        "model folder": str(model_directory),
    }
    model_paths = sorted(path for path in model_directory.iterdir() if path.suffix in MODEL_SUFFIXES)
    model_sizes = {path.name: path.stat().st_size for path in model_paths}
    if args.json:
        lines = [json.dumps({**properties, "models": model_sizes}, indent=1)]
    else:
        lines = [f"{name:<16}{value}" for name, value in properties.items()]
        lines += [f"  {name:<28}{byte_count / 1000:8.0f} kB" for name, byte_count in model_sizes.items()]
    write_output("\n".join(lines) + "\n")
    return 0
