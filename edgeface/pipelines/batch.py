"""One run of `edgeface detect` over many inputs."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from edgeface.io.sources import Source
from edgeface.pipelines.anonymization import AnonymizationJob
from edgeface.pipelines.candidates import Record
from edgeface.pipelines.corrections import Corrections, load_detections
from edgeface.pipelines.detector_spec import parse_detector_spec
from edgeface.pipelines.edits import load_edits
from edgeface.pipelines.file_review import FileReview
from edgeface.pipelines.inputs import Input, InputCollection, is_live_source
from edgeface.pipelines.live_names import reserve_live_name
from edgeface.pipelines.output_directory import OutputDirectory, compute_digest
from edgeface.pipelines.processing import FileProcessor, ProcessingOptions
from edgeface.pipelines.resume_log import ResumeLog, ResumeLogWriteError, open_resume_log
from edgeface.pipelines.review_page import ReviewPage, check_review_path
from edgeface.utils.parallel import INPUT_ERRORS
from edgeface.utils.validation import check_choice, check_number

OUTPUT_TYPES = ("draw", "crop", "align", "blur")
RESUME_IGNORED_OPTIONS = ("jobs", "threads", "timeout", "ca_file")
"""Options that do not affect the results, and so may change when a run is resumed."""
RESUME_OPTION_KEYS = {"keep_audio": "keep_sound", "max_frames": "frames"}
"""The stored keys of the fields of `ProcessingOptions` that are not stored under their own names."""


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    """The options of a run. Invalid values raise `ValueError`.

    Attributes:
        detector_spec: Stages joined by "+", as for `parse_detector_spec`.
        detector_options: Only those keyword arguments of `Detector` that the user set explicitly.
        output_directories: By output type, which is one of `OUTPUT_TYPES`.
        processing: The options that apply to each file.
        overwrite: Whether existing outputs may be replaced. Inputs never are.
        resume_path: The results file to append to, whose complete files are skipped.
        detections_path: Saved records from which the "blur" output is rendered, instead of detecting the faces.
        edits_path: The edits file of the "blur" output.
        review_path: Where to write the review page of the "blur" output.
    """

    detector_spec: str = "npd+mtcnn"
    detector_options: Mapping[str, Any] = field(default_factory=dict)
    output_directories: Mapping[str, Path] = field(default_factory=dict)
    processing: ProcessingOptions = field(default_factory=ProcessingOptions)
    overwrite: bool = False
    resume_path: Path | None = None
    detections_path: Path | None = None
    edits_path: Path | None = None
    review_path: Path | None = None

    def __post_init__(self) -> None:
        processing, directories = self.processing, self.output_directories
        if processing.margin is not None:
            check_number("--margin", processing.margin, 0, 100)
        if processing.quality is not None:
            check_number("--quality", processing.quality, 1, 100)
        check_number("--memory", processing.memory, 0, 10_000)
        check_number("--timeout", processing.timeout, 0.1, 10**6)
        if processing.ca_file and not processing.ca_file.is_file():
            raise ValueError(f"--ca-file must name a file of PEM certificates, but {processing.ca_file} is not a file")
        for output_type in directories:
            check_choice("output type", output_type, OUTPUT_TYPES)
        if len({directory.resolve() for directory in directories.values()}) < len(directories):
            raise ValueError("--draw, --crop, --align and --blur must name different directories")
        if processing.keep_audio and directories.keys().isdisjoint(("draw", "blur")):
            raise ValueError("--keep-sound requires --draw or --blur, which write the video copies")
        blur_paths = {"--detections": self.detections_path, "--edits": self.edits_path, "--review": self.review_path}
        for flag, path in blur_paths.items():
            if path and "blur" not in directories:
                raise ValueError(f"{flag} requires --blur")
        if self.review_path and self.resume_path:
            raise ValueError(
                "--review cannot be combined with --resume, because the page would lack the skipped files: "
                "review the finished run by passing its results to --detections"
            )
        if self.resume_path and self.detections_path and self.resume_path.resolve() == self.detections_path.resolve():
            raise ValueError("--resume and --detections must name different files")


@dataclass(frozen=True, kw_only=True)
class BatchCallbacks:
    """The receivers of a run's events. All are called on the calling thread, in input order.

    Attributes:
        on_record: Receives the JSON record of each image or frame, unless the run has a `resume_path`.
        on_error: Receives the source and the cause of each failure, without credentials.
        on_warning: Receives each anonymization warning, including those of the resumed runs.
        on_progress: Receives the number of finished files and the total, starting with 0 finished.
    """

    on_record: Callable[[Record], None] = lambda _record: None
    on_error: Callable[[str, str], None] = lambda _source, _cause: None
    on_warning: Callable[[str], None] = lambda _warning: None
    on_progress: Callable[[int, int], None] = lambda _finished_count, _total_count: None


def run_batch(arguments: Sequence[str], options: BatchOptions, callbacks: BatchCallbacks) -> int:
    """Process every input, and return the number of failures. A failed input does not end the run.

    Args:
        arguments: Files, directories, cameras, URLs, or "-" for standard input.
        options: The detector, the outputs and the resume log.
        callbacks: Receive the records, errors, warnings and progress.

    Raises:
        ValueError: If the options cannot be applied, or if `arguments` contains no image or video.
        OSError: If the resume log cannot be written.
    """
    sources = [Source(argument) for argument in arguments]
    if options.resume_path and any(map(is_live_source, sources)):
        raise ValueError("--resume accepts only files and directories: a camera, a URL or a pipe cannot be resumed")
    if options.detections_path and any(map(is_live_source, sources)):
        raise ValueError("--detections accepts only files and directories as inputs")
    inputs = InputCollection(arguments, list(options.output_directories.values()))
    directories = {
        output_type: OutputDirectory(path, inputs, options.overwrite)
        for output_type, path in options.output_directories.items()
    }
    stages = parse_detector_spec(options.detector_spec)
    if options.review_path:
        check_review_path(options.review_path, options.output_directories.values(), inputs, options.overwrite)
    edits = load_edits(options.edits_path) if options.edits_path else []
    corrections = Corrections(edits, load_detections(options.detections_path) if options.detections_path else None)
    corrections.check_edits(inputs)
    review_page = ReviewPage(corrections) if options.review_path else None
    processor = FileProcessor(
        stages, options.detector_options, directories, options.processing, corrections, review_page is not None
    )
    with contextlib.ExitStack() as stack:
        log = None
        if options.resume_path:
            resume_options, defaults = _get_resume_options(options), _get_resume_options(BatchOptions())
            log = stack.enter_context(open_resume_log(options.resume_path, resume_options, defaults, inputs.sources))
            for directory in directories.values():
                directory.resumed_outputs = log.outputs
                log.remove_temporary_files(directory.path)
        run = _BatchRun(inputs, processor, log, review_page, options, callbacks)
        run.process_inputs()
    if not run.media_count and not run.failure_count:
        raise ValueError(f"there are no images or videos in {', '.join(map(str, sources))}")
    if review_page and options.review_path:
        review_page.save(options.review_path)
    return run.failure_count


def _get_resume_options(options: BatchOptions) -> dict[str, Any]:
    """Return the options that affect the results, by the keys of the resume log's options file."""
    values = {
        "detector": options.detector_spec,
        **{output_type: options.output_directories.get(output_type) for output_type in OUTPUT_TYPES},
        **asdict(options.processing),
        **options.detector_options,
        "detections": options.detections_path and compute_digest(options.detections_path),
        "edits": options.edits_path and compute_digest(options.edits_path),
    }
    if "blur" not in options.output_directories:
        values["margin"] = options.processing.crop_margin
    return {
        RESUME_OPTION_KEYS.get(name, name): value
        for name, value in values.items()
        if name not in RESUME_IGNORED_OPTIONS
    }


class _BatchRun:
    """Passes each input to the processor, and its results to the callbacks and the resume log."""

    def __init__(
        self,
        inputs: InputCollection,
        processor: FileProcessor,
        log: ResumeLog | None,
        review_page: ReviewPage | None,
        options: BatchOptions,
        callbacks: BatchCallbacks,
    ) -> None:
        self._inputs, self._processor, self._log = inputs, processor, log
        self._review_page, self._options, self._callbacks = review_page, options, callbacks
        self._finished_count = self.media_count = self.failure_count = 0

    def process_inputs(self) -> None:
        self._callbacks.on_progress(0, len(self._inputs))
        for error in self._inputs.errors:
            self._report_error(error.filename, str(error.strerror))
        for source, warnings in self._log.previous_warnings.items() if self._log else []:
            self._report_warnings(source, warnings)
        try:
            for media_type, group in itertools.groupby(self._iter_pending_inputs(), lambda media: media.media_type):
                if media_type == "video":
                    for video in group:
                        self._process_video(video)
                else:
                    self._process_images(group, multi_page=media_type != "image")
        finally:
            if self.media_count and "blur" in self._options.output_directories:
                self._report_excluded_regions()

    def _iter_pending_inputs(self) -> Iterator[Input]:
        for media in self._inputs.iter_inputs(self._log.previous_inputs if self._log else {}):
            self.media_count += media is not None
            if media and (self._log is None or self._log.claim_input(media)):
                yield media
            else:
                self._advance_progress()

    def _process_images(self, images: Iterable[Input], multi_page: bool) -> None:
        submitted_images, reported_images = itertools.tee(images)
        for result, image in zip(self._processor.process_images(submitted_images, multi_page), reported_images):
            if isinstance(result, Exception):
                self._fail_input(image, result)
                self._finish_input(image, [], None)
                continue
            self._report_warnings(str(image.source), result.warnings)
            for record in result.records:
                self._emit_record(image, record)
            self._finish_input(image, result.warnings, result.review)

    def _process_video(self, video: Input) -> None:
        job = self._processor.create_job(video)
        try:
            if is_live_source(video.source):
                self._process_live_video(video, job)
            else:
                self._processor.process_video(video, job, lambda record: self._emit_record(video, record))
        except ResumeLogWriteError:
            raise
        except INPUT_ERRORS as error:
            self._fail_input(video, error)
        finally:
            self._report_warnings(str(video.source), job.report.warnings)
        self._finish_input(video, job.report.warnings, job.review)

    def _process_live_video(self, video: Input, job: AnonymizationJob) -> None:
        directories = list(self._options.output_directories.values())
        with contextlib.ExitStack() as reservation:
            name = reservation.enter_context(reserve_live_name(video.output_name, datetime.now(), directories))
            video = replace(video, output_name=name)
            # Once every directory has a recording, those reserve the name, and a kill need not leave lock files.
            unrecorded_paths = [directory / video.copy_name for directory in directories]

            def emit_record(record: Record) -> None:
                if unrecorded_paths and all(path.exists() for path in unrecorded_paths):
                    unrecorded_paths.clear()
                    reservation.close()
                self._emit_record(video, record)

            self._processor.process_video(video, job, emit_record)

    def _emit_record(self, media: Input, record: Record) -> None:
        if self._log:
            self._log.append_record(media, record)
        else:
            self._callbacks.on_record({"source": str(media.source), **record})

    def _fail_input(self, media: Input, error: Exception) -> None:
        cause = _describe_error(error, media.source)
        self._report_error(str(media.source), cause)
        if self._log:
            self._log.append_record(media, {"error": cause})

    def _finish_input(self, media: Input, warnings: list[str], review: FileReview | None) -> None:
        if self._review_page and review:
            self._review_page.add_file(media, review, warnings)
        if self._log:
            self._log.finish_input(media, warnings)
        self._advance_progress()

    def _advance_progress(self) -> None:
        self._finished_count += 1
        self._callbacks.on_progress(self._finished_count, len(self._inputs))

    def _report_error(self, source: str, cause: str) -> None:
        self.failure_count += 1
        if self._review_page:
            self._review_page.add_failure(source, cause)
        self._callbacks.on_error(source, cause)

    def _report_warnings(self, source: str, warnings: list[str]) -> None:
        for warning in warnings:
            self._callbacks.on_warning(f"{source}: {warning}")

    def _report_excluded_regions(self) -> None:
        for option, region in {"zones": "outside --zone", "ignore": "inside --ignore"}.items():
            if self._options.detector_options.get(option) is not None:
                self._callbacks.on_warning(f"the area {region} was not searched, so faces there are not masked")


def _describe_error(error: Exception, source: Source) -> str:
    """Return the message of `error`, with each spelling of a URL argument replaced by its redacted form."""
    message = str(error)
    if "://" in source.text:
        for spelling in (source.text, source.url or source.text, str(Path(source.text))):
            message = message.replace(spelling, str(source)).replace(repr(spelling), repr(str(source)))
    return message
