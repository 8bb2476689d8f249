"""The results file of `edgeface detect --resume`, which determines what a later run may skip.

Hidden files accompany the results file NAME: `.NAME.options` has the options that affect the results, `.NAME.state`
has each file's fingerprint, output name and warnings, and `.NAME.outputs` has the digests of the outputs.
"""

from __future__ import annotations

import codecs
import contextlib
import functools
import json
import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from edgeface.io.sources import Source
from edgeface.pipelines import resume_migration
from edgeface.pipelines.inputs import Input
from edgeface.pipelines.output_directory import OutputManifest, ResumedOutputs
from edgeface.pipelines.resume_state import FileState, ResumeState, compute_fingerprint
from edgeface.utils.atomic_append import append_line
from edgeface.utils.atomic_write import remove_stale_temporary_files
from edgeface.utils.file_lock import hold_file_lock
from edgeface.utils.signals import raise_pending_signal

RECORD_PREFIX = '{"source": '
OPTIONS_FORMAT = 2
"""The value of "format" in the options file. Format 1 has no such key."""


class ResumeLogWriteError(OSError):
    """The log cannot be written. This ends the run, whereas any other `OSError` fails one input."""


class _ResultLine(NamedTuple):
    path: str
    """The absolute path of the record's source."""
    text: str
    record: dict[str, Any]


@contextlib.contextmanager
def open_resume_log(
    path: Path, options: Mapping[str, Any], default_options: Mapping[str, Any], sources: Iterable[Source]
) -> Iterator[ResumeLog]:
    """Lock a results file, remove the records of the files that must be processed again, and yield the log.

    Args:
        path: The results file. It is created if it is missing.
        options: The options that affect the results, by stored key. A missing key is equivalent to None.
        default_options: The values of the options that an earlier version did not store.
        sources: The files of this run. Those that have changed since they were listed are processed again.

    Raises:
        ValueError: If `path` has other content, was written with other options, or is in use by another run.
    """
    if path.exists() and not path.is_file():
        raise ValueError(f"--resume must name a regular file, but {path} is not one")
    path.resolve().parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(hold_file_lock(_get_sidecar_path(path.resolve(), "lock")))
        except BlockingIOError:
            raise ValueError(f"{path} is in use by another run: wait for it to end, or name another file") from None
        yield ResumeLog(path, options, default_options, sources)


class ResumeLog:
    """JSON records, as on standard output. Create it with `open_resume_log`, which describes the arguments.

    For each input, call `claim_input`, then `append_record` for each record, then `finish_input`.

    Attributes:
        previous_inputs: The inputs of earlier runs, by absolute path.
        previous_warnings: The anonymization warnings of the files that are already complete, by source.
        outputs: The outputs that belong to this log.
    """

    def __init__(
        self, path: Path, options: Mapping[str, Any], default_options: Mapping[str, Any], sources: Iterable[Source]
    ) -> None:
        self._path = path
        self._state_path = _get_sidecar_path(path.resolve(), "state")
        self._options_path = _get_sidecar_path(path, "options")
        manifest_path = _get_sidecar_path(path.resolve(), "outputs")
        options = json.loads(json.dumps(options, default=os.path.abspath))
        has_records = path.exists() and path.stat().st_size > 0
        has_state = has_records and self._state_path.exists()
        self._state = ResumeState.load(self._state_path) if has_state else ResumeState(os.getcwd())
        if path.exists() and self._options_path.exists():
            self._load_options(options, default_options, has_records)

        self._claimed_paths = self._find_complete_files(sources, has_state, is_blur=bool(options.get("blur")))
        self._pending_files: dict[str, FileState] = {}
        # In this order, a kill between two steps leaves a log that the next run interprets in the same way.
        _replace_lines(self._state_path, self._state.iter_lines())
        _replace_lines(path.resolve(), (line.text for line in self._read_results() if line.path in self._claimed_paths))
        _replace_lines(self._options_path, [json.dumps({"format": OPTIONS_FORMAT, **options})])
        if not has_records:
            manifest_path.unlink(missing_ok=True)

        files = self._state.files
        self.previous_inputs = {
            file_path: Input(Source.from_path(file_path), Path(file.output_name), file.media_type)
            for file_path, file in files.items()
            if file.output_name
        }
        self.previous_warnings = {
            file.source: file.warnings for file_path, file in files.items() if file_path in self._claimed_paths
        }
        is_legacy_output = functools.partial(resume_migration.is_legacy_output, self._state.legacy_run_times)
        self.outputs = ResumedOutputs(OutputManifest(manifest_path), is_legacy_output)

    def remove_temporary_files(self, output_directory: Path) -> None:
        """Remove the temporary files that a killed run left under `output_directory`."""
        remove_stale_temporary_files(output_directory)
        if self._state.legacy_run_times:
            resume_migration.remove_legacy_temporary_files(output_directory, self._state.legacy_run_times)

    def claim_input(self, media: Input) -> bool:
        """Return whether `media` must be processed. This is true at most once for each file."""
        path = _get_absolute_path(media.source)
        if path in self._claimed_paths:
            file = self._state.files.get(path)
            if file and file.output_name is None:
                file.output_name, file.media_type = str(media.output_name), media.media_type
                self._append_line(self._state_path, file.to_json())
            return False
        self._claimed_paths.add(path)
        # In another working directory, a relative source could equal that of a different file.
        is_unambiguous = self._state.resolve_source(str(media.source)) == path
        self._pending_files[path] = FileState(
            source=str(media.source) if is_unambiguous else path,
            fingerprint=compute_fingerprint(path),
            record_count=0,
            output_name=str(media.output_name),
            media_type=media.media_type,
        )
        return True

    def append_record(self, media: Input, record: Mapping[str, Any]) -> None:
        """Append one record of a claimed input. A record with an "error" makes the next run retry the input."""
        raise_pending_signal()
        file = self._pending_files[_get_absolute_path(media.source)]
        self._append_line(self._path, json.dumps({"source": file.source, **record}))
        file.record_count += 1

    def finish_input(self, media: Input, warnings: list[str]) -> None:
        """Store that all records and outputs of a claimed input are written, with its anonymization warnings."""
        file = self._pending_files.pop(_get_absolute_path(media.source))
        file.warnings = warnings
        self._append_line(self._state_path, file.to_json())

    def _append_line(self, path: Path, line: str) -> None:
        try:
            append_line(path, line)
        except OSError as error:
            raise ResumeLogWriteError(f"cannot write to {path}: {error.strerror}") from error

    def _load_options(self, options: dict[str, Any], default_options: Mapping[str, Any], has_records: bool) -> None:
        """Read the stored options, and raise `ValueError` if there are records and `options` differs."""
        try:
            stored_options = dict(default_options) | json.loads(self._options_path.read_bytes())
        except (TypeError, ValueError) as error:
            if not has_records:
                return
            raise ValueError(f"{self._options_path} is corrupt: delete it to resume with these options") from error
        is_legacy = stored_options.pop("format", None) is None
        if is_legacy:
            stored_options = resume_migration.migrate_options(stored_options, options)
        changed_keys = [key for key in stored_options | options if stored_options.get(key) != options.get(key)]
        if changed_keys and has_records:
            flags = ", ".join("--zone" if key == "zones" else f"--{key.replace('_', '-')}" for key in changed_keys)
            raise ValueError(f"{self._path} is from a run with another {flags}: repeat its options, or name a new file")
        if is_legacy and not changed_keys and not self._state.legacy_run_times:
            self._state.legacy_run_times = resume_migration.get_run_times(self._options_path, self._path)

    def _find_complete_files(self, sources: Iterable[Source], has_state: bool, is_blur: bool) -> set[str]:
        """Return the absolute paths whose records are complete and current. Adds the states that are missing."""
        files = self._state.files
        record_counts: Counter[str] = Counter()
        records_without_state: dict[str, list[resume_migration.RecordSummary]] = defaultdict(list)
        incomplete_paths, last_line = set(), None
        for last_line in self._read_results():
            path, _, record = last_line
            record_counts[path] += 1
            if "error" in record:
                incomplete_paths.add(path)
            if path not in files:
                records_without_state[path].append(resume_migration.summarize_record(record))
        # Without a state line, the last file may lack frames, or its warnings if the log has a state file.
        if last_line and last_line.path not in files and (has_state or "frame" in last_line.record):
            incomplete_paths.add(last_line.path)
        for path, records in records_without_state.items():
            if path not in incomplete_paths:
                files[path] = resume_migration.migrate_file_state(path, records, self._path.stat().st_mtime, is_blur)

        listed_paths = record_counts.keys() - incomplete_paths
        complete_paths = {path for path in listed_paths if record_counts[path] == files[path].record_count}
        for path in complete_paths.intersection(map(_get_absolute_path, sources)):
            fingerprint = compute_fingerprint(path)
            # The records of a deleted or unreadable file are kept, since they cannot be produced again.
            if fingerprint is not None and fingerprint != files[path].fingerprint:
                complete_paths.remove(path)
        return complete_paths

    def _read_results(self) -> Iterator[_ResultLine]:
        """Yield the records, except a truncated last line and the duplicates that concurrent legacy runs wrote."""
        if not self._path.exists():
            return
        last_frames: dict[str, int] = {}
        with self._path.open("rb") as file:
            for line_number, line in enumerate(file, 1):
                text = line.removeprefix(codecs.BOM_UTF8).strip().decode(errors="replace")
                if record := _parse_record(text):
                    path, frame = self._state.resolve_source(record["source"]), record.get("frame", 0)
                    if "error" in record or frame > last_frames.get(path, -1):
                        last_frames[path] = frame
                        yield _ResultLine(path, text, record)
                    continue
                is_truncated = not line.endswith(b"\n") and RECORD_PREFIX.startswith(text[: len(RECORD_PREFIX)])
                if text and not is_truncated:
                    raise ValueError(
                        f"line {line_number} of {self._path} is not a record of `edgeface detect`: name another file"
                    )


def _parse_record(text: str) -> dict[str, Any] | None:
    if not text.startswith(RECORD_PREFIX):
        return None
    try:
        record = json.loads(text)
    except ValueError:
        return None
    return record if isinstance(record["source"], str) and isinstance(record.get("frame", 0), int) else None


def _get_absolute_path(source: Source) -> str:
    return os.path.abspath(str(source))


def _get_sidecar_path(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name}.{suffix}")


def _replace_lines(path: Path, lines: Iterable[str]) -> None:
    """Replace `path` atomically. The log's lock permits a fixed temporary name, which the run after a kill reuses."""
    temporary_path = _get_sidecar_path(path, "edgeface-tmp")
    try:
        with temporary_path.open("wb") as file:
            file.writelines(f"{line}\n".encode() for line in lines)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):  # `path` may be new, or on a file system without permissions.
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
    except OSError as error:
        raise ResumeLogWriteError(f"cannot write to {path}: {error.strerror}") from error
    finally:
        temporary_path.unlink(missing_ok=True)
