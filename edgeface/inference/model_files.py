"""Locating, reading and writing model files. Each has a format version, settings and a checksum over its contents."""

from __future__ import annotations

import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from edgeface import _core
from edgeface.inference.migrations import migrate_arrays, migrate_settings
from edgeface.inference.onnx_schema import OnnxModel
from edgeface.utils.atomic_write import write_atomically

FORMAT_VERSION = 2
MAX_FILE_BYTES = 256 << 20
_HEADER_PREFIX = b"edgeface"
_HEADER_BYTES = 127
"""An ONNX file ends with a `doc_string` of this length: the prefix, then JSON with its format, kind and checksum."""
_METADATA_KEY = "edgeface"
_SETTINGS_PREFIX = "edgeface-settings"


class ModelError(ValueError):
    """A model file is missing, corrupt, of the wrong kind or from a newer release."""


def get_shipped_model_directory() -> Path:
    """Return the models that were installed with the core, even where a checkout shadows the package."""
    return Path(_core.__file__).with_name("models")


def find_model_directory(detector_name: str, user_directory: str | os.PathLike[str] | None) -> Path:
    """Return `user_directory` if it has any file of this detector, or else the shipped directory.

    Raises:
        ModelError: The detector's training into `user_directory` has not finished.
    """
    if user_directory is None:
        return get_shipped_model_directory()
    directory = Path(user_directory)
    if (marker_path := get_unfinished_marker_path(directory, detector_name)).exists():
        raise ModelError(
            f"the training of {detector_name} into {directory} has not finished: run the same command again, or "
            f"delete {marker_path} to use the files that are there"
        )
    return directory if has_model_files(directory, detector_name) else get_shipped_model_directory()


def get_unfinished_marker_path(directory: Path, detector_name: str) -> Path:
    """Return the file that exists until a training run has written all of this detector's models to `directory`."""
    return directory / f"unfinished-{detector_name}.txt"


def has_model_files(directory: Path, name: str) -> bool:
    """Return whether `directory` has a file of the detector or the model `name`."""
    return any(directory.glob(f"{name}[.-]*"))


@contextmanager
def wrap_model_errors(path: Path, hint: str = "reinstall edgeface, or train it again") -> Iterator[None]:
    """Convert any failure to load the model at `path` into a `ModelError` that names the file and gives `hint`."""
    try:
        yield
    except (ModelError, ImportError):
        raise
    except Exception as error:  # zipfile, NumPy, protobuf and the runtimes raise dozens of types
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ModelError(f"{path} is not a usable model ({cause}): {hint}") from error


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the arrays and the settings of an `.npz` model, migrated to the current format."""
    with wrap_model_errors(path), zipfile.ZipFile(io.BytesIO(_read_bytes(path))) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
            raise ValueError(f"it decompresses to over {MAX_FILE_BYTES >> 20} MB")
        arrays = {name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name))) for name in archive.namelist()}
        version = int(arrays.pop("format"))
        _check_header(path, version, str(arrays.pop("kind")))
        settings = json.loads(str(arrays.pop("settings", "{}")))
        return migrate_arrays(path.stem, version, arrays), migrate_settings(path.stem, version, settings)


def write_arrays(path: Path, arrays: dict[str, Any], settings: dict[str, Any]) -> None:
    """Write an `.npz` model atomically. The archive's own checksums cover it."""
    with write_atomically(path) as temporary_path:
        np.savez_compressed(
            temporary_path, format=FORMAT_VERSION, kind=path.stem, settings=json.dumps(settings), **arrays
        )


def read_onnx(path: Path) -> tuple[bytes, dict[str, Any]]:
    """Return the serialized ONNX model that `write_onnx` was given, and its settings in the current format."""
    with wrap_model_errors(path):
        contents = _read_bytes(path)
        message = OnnxModel.FromString(contents)
        if not message.doc_string.startswith(_HEADER_PREFIX):
            raise ValueError("it is truncated, or was not written by `edgeface train`")
        header = json.loads(message.doc_string.removeprefix(_HEADER_PREFIX))
        _check_header(path, header["format"], header["kind"])
        body = contents.removesuffix(OnnxModel(doc_string=message.doc_string).SerializeToString())
        if zlib.crc32(body) != header["crc32"]:
            raise ValueError("its checksum is wrong")
        metadata = {entry.key: entry.value for entry in message.metadata_props}.get(_METADATA_KEY, "")
        settings = json.loads(metadata.removeprefix(_SETTINGS_PREFIX)) if metadata else header
        return body.removesuffix(_serialize_metadata(metadata)), migrate_settings(path.stem, header["format"], settings)


def write_onnx(path: Path, model: bytes, settings: dict[str, Any]) -> None:
    """Write the serialized ONNX `model` atomically, followed by its settings and a header with their checksum.

    Concatenated protobuf messages parse as one, so the file is a valid ONNX model.
    """
    body = model + _serialize_metadata(_SETTINGS_PREFIX + json.dumps(settings))
    header = {"format": FORMAT_VERSION, "kind": path.stem, "crc32": zlib.crc32(body)}
    doc_string = _HEADER_PREFIX + json.dumps(header).encode()
    if len(doc_string) > _HEADER_BYTES:
        raise ValueError(f"the file name {path.name} is too long for a model")
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(body + OnnxModel(doc_string=doc_string.ljust(_HEADER_BYTES)).SerializeToString())


def _serialize_metadata(value: str) -> bytes:
    return OnnxModel(metadata_props=[{"key": _METADATA_KEY, "value": value}]).SerializeToString()


def _check_header(path: Path, version: int, kind: str) -> None:
    if not 1 <= version <= FORMAT_VERSION:
        raise ModelError(
            f"{path} has format {version}, and this edgeface reads up to {FORMAT_VERSION}: upgrade edgeface"
        )
    if kind != path.stem:
        raise ValueError(f"it is a copy of {kind}{path.suffix}")


def _read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is over {MAX_FILE_BYTES >> 20} MB")
    return path.read_bytes()
