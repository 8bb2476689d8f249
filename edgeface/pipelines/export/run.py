"""One run of `edgeface export`."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TextIO

from edgeface.io.directories import get_file_id
from edgeface.pipelines.export import formats
from edgeface.pipelines.export.records import DetectionRecord, SavedDetections, read_detections
from edgeface.pipelines.export.sidecars import update_sidecar
from edgeface.pipelines.inputs import normalize_name
from edgeface.pipelines.resume_state import ResumeState
from edgeface.utils.atomic_write import check_overwrite_allowed, write_atomically
from edgeface.utils.signals import raise_pending_signal

DEFAULT_REGION_NAME = "Unknown"
"""Immich imports only the regions that have a name."""
YOLO_CONFIG_NAME = "data.yaml"

logger = logging.getLogger("edgeface")


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """The outputs of an export. Invalid values raise `ValueError`.

    Attributes:
        coco_path: The COCO JSON file to write.
        yolo_directory: The directory for YOLO label files.
        csv_path: The CSV file to write.
        write_xmp: Whether to add the faces to each image's XMP sidecar.
        region_name: The name of the new XMP regions, or "" for none.
        image_directory: The directory to which COCO and YOLO names are relative. None selects the deepest one that
            contains all images.
        overwrite: Whether existing COCO, YOLO and CSV files may be replaced. Inputs never are.
    """

    coco_path: Path | None = None
    yolo_directory: Path | None = None
    csv_path: Path | None = None
    write_xmp: bool = False
    region_name: str = DEFAULT_REGION_NAME
    image_directory: Path | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        if not (self.coco_path or self.yolo_directory or self.csv_path or self.write_xmp):
            raise ValueError("choose at least one of --coco, --yolo, --csv and --xmp")
        if not self.region_name.isprintable():
            raise ValueError(f"--region-name must consist of printable characters, got {self.region_name!r}")


class _Output(NamedTuple):
    path: Path
    write_content: Callable[[TextIO], None]


def run_export(detections_path: Path | None, options: ExportOptions) -> Iterator[tuple[str, str]]:
    """Export a results file, or standard input if `detections_path` is None.

    Yields:
        The source and the cause of each failure. The other sources are still exported.

    Raises:
        ValueError: If the input is not a results file, or an output would replace an input. Nothing is then written.
        OSError: If an output exists or cannot be written.
    """
    # A piped run may take hours, so conflicts that are already known are reported first.
    yolo_config_path = options.yolo_directory and options.yolo_directory / YOLO_CONFIG_NAME
    for path in filter(None, [options.coco_path, options.csv_path, yolo_config_path]):
        check_overwrite_allowed(path, options.overwrite)
    detections = _load_detections(detections_path)
    yield from detections.errors.items()
    if not detections.records:
        raise ValueError(f"there are no records to export in {detections_path or 'standard input'}")

    latest_records = list({record.image_path: record for record in detections.records}.values())
    outputs = []
    if options.csv_path:
        outputs.append(_Output(options.csv_path, functools.partial(formats.write_csv, records=detections.records)))
    if options.coco_path or options.yolo_directory:
        image_directory = _select_image_directory(latest_records, options.image_directory)
        logger.info(f"edgeface: image names are relative to {image_directory}")
    if options.coco_path:
        outputs.append(
            _Output(options.coco_path, lambda file: formats.write_coco(file, latest_records, image_directory))
        )
    if options.yolo_directory:
        yield from _plan_yolo_outputs(latest_records, image_directory, options.yolo_directory, outputs)
    _check_outputs(outputs, detections_path, latest_records, options.overwrite)

    if superseded_count := len(detections.records) - len(latest_records):
        logger.warning(f"edgeface: {superseded_count} records are superseded by later ones; only CSV includes them")
    for output in outputs:
        raise_pending_signal()
        with (
            write_atomically(output.path) as temporary_path,
            temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
        ):
            output.write_content(file)
    if options.write_xmp:
        yield from _update_sidecars(latest_records, options.region_name)


def _load_detections(path: Path | None) -> SavedDetections:
    if path is None:
        if sys.stdin is None or sys.stdin.isatty():
            raise ValueError("name a file of detections, or pipe `edgeface detect` into this command")
        return read_detections(sys.stdin.buffer, "standard input", os.getcwd())
    # The sources of a resume log are relative to the working directory of its first run.
    state_path = path.resolve().parent / f".{path.resolve().name}.state"
    base_directory = ResumeState.load(state_path).base_directory if state_path.is_file() else os.getcwd()
    with path.open("rb") as file:
        return read_detections(file, str(path), base_directory)


def _select_image_directory(records: Sequence[DetectionRecord], requested_directory: Path | None) -> Path:
    common_directory = Path(os.path.commonpath({record.path.parent for record in records}))
    if requested_directory is None:
        return common_directory
    directory = Path(os.path.abspath(requested_directory))
    if not common_directory.is_relative_to(directory):
        raise ValueError(f"--images must be {common_directory} or one of its parents, got {directory}")
    return directory


def _plan_yolo_outputs(
    records: Sequence[DetectionRecord], image_directory: Path, output_directory: Path, outputs: list[_Output]
) -> Iterator[tuple[str, str]]:
    """Append the YOLO files to `outputs`, and yield a failure for each image whose label file would be ambiguous."""
    records_by_label: dict[str, list[DetectionRecord]] = defaultdict(list)
    for record in records:
        records_by_label[normalize_name(record.image_path.with_suffix(".txt"))].append(record)
    for group in records_by_label.values():
        label_path = output_directory / group[0].image_path.relative_to(image_directory).with_suffix(".txt")
        if len(group) == 1:
            outputs.append(_Output(label_path, functools.partial(formats.write_yolo_labels, record=group[0])))
        else:
            cause = f"{len(group)} images would share the YOLO label file {label_path}: rename them"
            yield from ((record.source, cause) for record in group)
    write_config = functools.partial(formats.write_yolo_config, image_directory=image_directory)
    outputs.append(_Output(output_directory / YOLO_CONFIG_NAME, write_config))


def _check_outputs(
    outputs: Sequence[_Output], detections_path: Path | None, records: Sequence[DetectionRecord], overwrite: bool
) -> None:
    if len({normalize_name(output.path.resolve()) for output in outputs}) < len(outputs):
        raise ValueError("--coco, --yolo and --csv must name different files")
    input_ids = set()
    for input_path in {detections_path or Path("/dev/stdin"), *(record.path for record in records)}:
        with contextlib.suppress(OSError):  # Only XMP requires the images.
            input_ids.add(get_file_id(input_path))
    for path, _ in outputs:
        if path.exists() and (get_file_id(path) in input_ids or not path.is_file()):
            raise ValueError(f"{path} is an input or is not a regular file, so it is never replaced")
        check_overwrite_allowed(path, overwrite)


def _update_sidecars(records: Sequence[DetectionRecord], region_name: str) -> Iterator[tuple[str, str]]:
    updated_count = 0
    for record in records:
        raise_pending_signal()
        if record.frame is None and len(record.xyxy):
            try:
                updated_count += update_sidecar(record, region_name)
            except (OSError, ValueError) as error:
                yield record.source, f"cannot write its XMP sidecar: {error}"
    logger.info(f"edgeface: wrote {updated_count} XMP sidecars")
    if skipped_count := len({record.source for record in records if record.frame is not None}):
        logger.warning(f"edgeface: skipped {skipped_count} videos or multi-page files, since XMP regions have no frame")
