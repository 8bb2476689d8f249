"""Detect faces in a directory of images with Ray Data: `python ray_archive.py IMAGE_DIRECTORY OUTPUT_DIRECTORY`.

Each image directory has one Parquet file in the output directory. A rerun replaces that file and no other.
"""

import contextlib
import hashlib
import json
import os
import site
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import ray

import edgeface

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")
SCHEMA = pa.schema([("path", pa.string()), ("faces", pa.string()), ("error", pa.string())])


class FaceDetectionActor:
    """Loads the models once per Ray actor."""

    def __init__(self) -> None:
        self.detector = edgeface.Detector(preset="accurate")

    def __call__(self, row: dict[str, str]) -> dict[str, str]:
        try:
            faces = self.detector.detect(row["path"])
        except (OSError, ValueError, TypeError) as error:
            return {**row, "faces": "", "error": str(error)}
        return {**row, "faces": json.dumps(faces.to_list()), "error": ""}


@contextlib.contextmanager
def start_ray_without_telemetry() -> Iterator[None]:
    """Start Ray without usage statistics and without requests to cloud metadata services.

    Ray has no option for the latter. It sends them, even with usage statistics disabled, unless the file
    `~/ray_bootstrap_config.yaml` exists. Ray therefore runs with a temporary home directory that has this file.
    """
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ["PYTHONUSERBASE"] = site.getuserbase()  # Keeps the packages of `pip install --user` importable.
    with tempfile.TemporaryDirectory() as home_directory:
        Path(home_directory, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ["HOME"] = os.environ["USERPROFILE"] = home_directory
        with ray.init(include_dashboard=False):
            yield


def write_parquet_atomically(dataset: "ray.data.Dataset", path: Path) -> None:
    """Stream `dataset` to one file, which replaces `path` only when it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as staging_directory:
        staging_path = Path(staging_directory, path.name)
        with pq.ParquetWriter(staging_path, SCHEMA) as writer:
            for batch in dataset.iter_batches(batch_size=10_000, batch_format="pyarrow"):
                writer.write_table(batch.cast(SCHEMA))
        staging_path.replace(path)


def main() -> None:
    image_directory, output_directory = (Path(argument).resolve() for argument in sys.argv[1:])
    rows = [{"path": str(path)} for path in image_directory.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES]
    if not rows:
        sys.exit(f"no JPEG or PNG files in {image_directory}")
    directory_digest = hashlib.sha256(os.fsencode(image_directory)).hexdigest()[:16]
    with start_ray_without_telemetry():
        actor_count = max(int(ray.cluster_resources()["CPU"]) - 1, 1)
        results = ray.data.from_items(rows).map(
            FaceDetectionActor, compute=ray.data.ActorPoolStrategy(size=actor_count)
        )
        write_parquet_atomically(results, output_directory / f"faces-{directory_digest}.parquet")


if __name__ == "__main__":
    main()
