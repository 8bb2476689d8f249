"""The processing of one image or video by `edgeface detect`: detection, JSON records, copies and crops."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from tqdm import tqdm

from edgeface.detector import FRAMES_PER_JOB, Detector, get_cascade, get_default_job_count
from edgeface.faces import Faces, render_face_stencil
from edgeface.io.image_writer import check_copy_size, save_image
from edgeface.io.images import ImageFile, ImagePage
from edgeface.ops.drawing import paint_stencil
from edgeface.pipelines.anonymization import AnonymizationJob
from edgeface.pipelines.anonymizer import Anonymizer, get_detector, open_image_copy, open_video_copy
from edgeface.pipelines.candidates import Candidates, Record
from edgeface.pipelines.corrections import Corrections
from edgeface.pipelines.file_review import FileReview
from edgeface.pipelines.frame_positions import get_frame_info, get_position_record, iter_pages
from edgeface.pipelines.inputs import Input
from edgeface.pipelines.output_directory import OutputDirectory
from edgeface.pipelines.panorama_seam import detect_across_seam, duplicate_seam_faces, unwrap_frame
from edgeface.tracker import Tracker, Visit
from edgeface.utils.parallel import call_or_return_error, parallel_map
from edgeface.utils.signals import clear_pending_signal, defer_signals

if TYPE_CHECKING:
    from edgeface.io.video_reader import DecodedFrame, VideoReader
    from edgeface.io.video_writer import VideoWriter

COPY_TYPES = ("draw", "blur")
"""The outputs that are copies of the whole input."""
DEFAULT_CROP_MARGIN = 0.25

logger = logging.getLogger("edgeface")


@dataclass(frozen=True, kw_only=True)
class ProcessingOptions:
    """The options of `edgeface detect` that apply to each file. The caller validates their ranges.

    Attributes:
        margin: Fraction of a box's width and height that is added on each side of crops and masks. None selects
            0.25 for crops, and the style's default for masks.
        style: Mask style: "blur", "mosaic" or "solid".
        template: Landmark template of aligned crops.
        quality: Of JPEG, WebP and video outputs, from 1 to 100. None selects the format's default.
        track: Whether to assign track IDs in videos and animations. Anonymization does not support it.
        memory: Number of frames for which the tracker keeps an undetected ID.
        every_frame: With `track`, whether to crop every frame instead of each track's highest-quality one.
        keep_audio: Whether video copies keep the audio.
        timeout: Seconds to wait for data from a stream or camera.
        ca_file: CA certificates for TLS streams, or None for the system's.
        max_frames: Number of frames after which each video is stopped, or None for all.
        jobs: Number of images that are processed at a time, or None to fill the available CPUs.
    """

    margin: float | None = None
    style: str = "blur"
    template: str = "arcface"
    quality: int | None = None
    track: bool = False
    memory: int = 30
    every_frame: bool = False
    keep_audio: bool = False
    timeout: float = 10.0
    ca_file: Path | None = None
    max_frames: int | None = None
    jobs: int | None = None

    @property
    def crop_margin(self) -> float:
        """`margin`, or its default for crops."""
        return DEFAULT_CROP_MARGIN if self.margin is None else self.margin


class ImageResult(NamedTuple):
    """The record of each page of one image file, and the file's anonymization warnings and review data."""

    records: list[Record]
    warnings: list[str]
    review: FileReview | None = None


class FileProcessor:
    """Detects the faces in images and videos, and writes the requested outputs.

    Args:
        spec: The detector's stages, as for `Detector`.
        detector_options: Only those keyword arguments of `Detector` that the user set explicitly. With a "blur"
            output, the others take the defaults of `Anonymizer`.
        output_directories: By output type: any of "draw", "crop", "align" and "blur".
        options: The options that apply to each file.
        corrections: The saved detections and edits for the "blur" output.
        collect_reviews: Whether to collect the data of the review page for the "blur" output.
    """

    def __init__(
        self,
        spec: Any,
        detector_options: Mapping[str, Any],
        output_directories: Mapping[str, OutputDirectory],
        options: ProcessingOptions,
        corrections: Corrections | None = None,
        collect_reviews: bool = False,
    ) -> None:
        self._directories, self._options = output_directories, options
        self._corrections, self._collect_reviews = corrections or Corrections(), collect_reviews
        self._anonymizer = None
        if "blur" in output_directories:
            self._anonymizer = Anonymizer(spec, style=options.style, margin=options.margin, **detector_options)
        self._detector = get_detector(self._anonymizer) if self._anonymizer else Detector(spec, **detector_options)
        self._has_zones = any(detector_options.get(name) is not None for name in ("zones", "ignore"))
        if self._anonymizer and options.track:
            raise ValueError("--blur cannot be combined with --track, which may detect a face several frames late")
        if "align" in output_directories and get_cascade(self._detector).last_stage.keypoint_type != "landmarks":
            raise ValueError("--align needs landmarks, which this detector or its models do not predict")

    def process_images(self, inputs: Iterable[Input], multi_page: bool) -> Iterator[ImageResult | Exception]:
        """Process image files in parallel, and yield each one's result or error in order.

        Args:
            inputs: The image files.
            multi_page: Whether the files may have several pages or frames.
        """
        process = self._process_image if self._directories or multi_page else self._detect_in_image
        job_count = self._options.jobs or get_default_job_count(self._detector)
        return parallel_map(functools.partial(call_or_return_error, process), inputs, job_count, FRAMES_PER_JOB)

    def create_job(self, media: Input) -> AnonymizationJob:
        """Return the corrections of one input, with an empty report and any review."""
        review = FileReview() if self._collect_reviews else None
        return AnonymizationJob(self._corrections.get_file_corrections(media), review=review)

    def process_video(self, video: Input, job: AnonymizationJob, emit_record: Callable[[Record], None]) -> None:
        """Process a video file, stream or camera.

        Args:
            video: The input.
            job: From `create_job`. It receives each anonymized frame, so its warnings are valid even after an error.
            emit_record: Called with each frame's record.

        Raises:
            ValueError: If the video is corrupt, after its readable frames have been processed and written.
        """
        from edgeface.io.video_reader import VideoReader
        from edgeface.io.video_writer import open_video_writer

        options = self._options
        with contextlib.ExitStack() as stack:
            copy_paths = self._reserve_copy_paths(video, stack)
            reader = stack.enter_context(
                VideoReader(video.source, options.keep_audio, options.timeout, ca_file=options.ca_file)
            )
            stack.callback(_log_dropped_frames, video, reader)
            draw_writer = anonymize_frame = None
            if "draw" in copy_paths:
                draw_writer = stack.enter_context(open_video_writer(copy_paths["draw"], reader, options.quality))
            if self._anonymizer:
                copy = open_video_copy(self._anonymizer, reader, copy_paths["blur"], job, options.quality)
                anonymize_frame = stack.enter_context(copy)
            tracker = self._create_tracker()
            crop_writer = _CropWriter(self._directories, options, Path(f"{video.output_name}.jpg"), tracker)
            stack.enter_context(crop_writer)
            frames = itertools.islice(reader, options.max_frames)
            try:
                for frame in tqdm(frames, unit="frame", leave=False, disable=sys.stdout.isatty() or None):
                    candidates = anonymize_frame(frame) if anonymize_frame else self._detect_faces(frame.rgb, tracker)
                    faces = candidates.selected_faces
                    crop_writer.add_frame(ImagePage(frame.rgb), frame.index, faces)
                    if draw_writer:
                        _write_annotated_frame(draw_writer, frame, faces)
                    emit_record(get_position_record(get_frame_info(frame)) | candidates.to_record())
            except KeyboardInterrupt as interrupt:
                is_ctrl_c = getattr(interrupt, "signal_number", signal.SIGINT) == signal.SIGINT
                if not (video.source.is_realtime and is_ctrl_c):
                    raise
                clear_pending_signal()  # Ctrl-C is the normal way to stop a camera
        if reader.errors:
            raise ValueError("; ".join(reader.errors))

    def _detect_in_image(self, image: Input) -> ImageResult:
        """Process a still image without outputs, which lets the detector decode a JPEG at a reduced size."""
        with ImageFile(image.source.text) as file:
            if file.wraps_around:
                return self._process_image(image)
        return ImageResult([Candidates.from_faces(self._detector.detect(image.source.text)).to_record()], [])

    def _process_image(self, image: Input) -> ImageResult:
        records, drawn_pages, job, quality = [], [], self.create_job(image), self._options.quality
        with contextlib.ExitStack() as stack:
            copy_paths = self._reserve_copy_paths(image, stack)
            file = stack.enter_context(ImageFile(image.source.text))
            if copy_paths:
                check_copy_size(file)
            is_multi_page = file.page_count > 1
            tracker = self._create_tracker() if image.media_type == "animation" else None
            crop_writer = stack.enter_context(_CropWriter(self._directories, self._options, image.copy_name, tracker))
            anonymize_page = None
            if self._anonymizer:
                copy = open_image_copy(self._anonymizer, image, file, copy_paths["blur"], job, quality)
                anonymize_page = stack.enter_context(copy)
            for page, info in iter_pages(file):
                if anonymize_page:
                    # Other outputs need the unmasked pixels.
                    masked_page = page._replace(pixels=page.pixels.copy()) if len(self._directories) > 1 else page
                    candidates = anonymize_page(masked_page, info)
                else:
                    candidates = self._detect_faces(page.pixels, tracker, file.wraps_around)
                faces = candidates.selected_faces
                crop_writer.add_frame(page, info.frame_index if is_multi_page else None, faces)
                if "draw" in copy_paths:
                    drawn_faces = duplicate_seam_faces(faces) if file.wraps_around else faces
                    drawn_pages.append(page._replace(pixels=drawn_faces.draw(page.pixels)))
                records.append((get_position_record(info) if is_multi_page else {}) | candidates.to_record())
            if "draw" in copy_paths:
                save_image(copy_paths["draw"], drawn_pages, file.loop_count, quality, file.panorama)
        return ImageResult(records, job.report.warnings, job.review)

    def _reserve_copy_paths(self, media: Input, stack: contextlib.ExitStack) -> dict[str, Path]:
        """Return the path to write for each requested copy. `stack` completes the outputs when it exits."""
        return {
            copy_type: stack.enter_context(self._directories[copy_type].reserve_path(media.copy_name))
            for copy_type in COPY_TYPES
            if copy_type in self._directories
        }

    def _create_tracker(self) -> Tracker | None:
        if not self._options.track:
            return None
        # Every track in the results gets a crop, however brief it is.
        return Tracker(self._detector, memory=self._options.memory, margin=self._options.crop_margin, min_duration=0)

    def _detect_faces(self, pixels: np.ndarray, tracker: Tracker | None, wraps_around: bool = False) -> Candidates:
        if wraps_around and not self._has_zones:
            return detect_across_seam(lambda part: self._detect_faces(part, None), pixels)
        return Candidates.from_faces(tracker.update(pixels) if tracker else self._detector.detect(pixels))


class _CropWriter(contextlib.AbstractContextManager):
    """Writes the "crop" and "align" outputs of one file: every face, or each track's highest-quality frame."""

    def __init__(
        self,
        directories: Mapping[str, OutputDirectory],
        options: ProcessingOptions,
        name: Path,
        tracker: Tracker | None,
    ) -> None:
        self._directories, self._options, self._name = directories, options, name
        self._tracker = None if options.every_frame else tracker
        self._aligned_by_track_id: dict[int, np.ndarray] = {}
        self._frame_count = 0

    def __exit__(self, *_: object) -> None:
        if self._tracker:
            self._save_tracks(self._tracker.finish())

    def add_frame(self, page: ImagePage, frame_index: int | None, faces: Faces) -> None:
        """Handle the next frame, after the tracker's update. `frame_index` is None for a single image."""
        if self._tracker:
            self._update_tracks(self._tracker, page.pixels)
        elif "crop" in self._directories or "align" in self._directories:
            self._save_faces(page, "face" if frame_index is None else f"face-{frame_index:06d}", faces)
        self._frame_count += 1

    def _save_faces(self, page: ImagePage, prefix: str, faces: Faces) -> None:
        faces, pixels = unwrap_frame(faces, page.pixels)
        for face_index, face in enumerate(faces):
            label = f"{prefix}-{face_index}"
            if "crop" in self._directories:
                crop = face.crop(pixels, self._options.crop_margin)
                self._save_crop("crop", label, page._replace(pixels=crop))
            if "align" in self._directories:
                aligned = face.aligned(pixels, template=self._options.template)
                self._save_crop("align", label, page._replace(pixels=aligned))

    def _update_tracks(self, tracker: Tracker, pixels: np.ndarray) -> None:
        self._save_tracks(tracker.left)
        if "align" in self._directories:
            for visit in tracker.present.values():
                if visit.best_frame == self._frame_count:
                    aligned = visit.face.aligned(pixels, template=self._options.template)
                    self._aligned_by_track_id[visit.track_id] = aligned

    def _save_tracks(self, visits: list[Visit]) -> None:
        with defer_signals():
            for visit in visits:
                label = f"id-{visit.track_id}"
                if "crop" in self._directories:
                    self._save_crop("crop", label, ImagePage(visit.snapshot))
                if visit.track_id in self._aligned_by_track_id:
                    self._save_crop("align", label, ImagePage(self._aligned_by_track_id.pop(visit.track_id)))

    def _save_crop(self, output_type: str, label: str, page: ImagePage) -> None:
        with self._directories[output_type].reserve_path(self._name.with_stem(f"{self._name.stem}.{label}")) as path:
            save_image(path, [page], quality=self._options.quality)


def _write_annotated_frame(writer: VideoWriter, frame: DecodedFrame, faces: Faces) -> None:
    stencil = render_face_stencil(faces, frame.rgb)
    with writer.edit_frame(frame) as planes:
        for plane in planes if faces else []:
            paint_stencil(plane.pixels, stencil, [plane.green])


def _log_dropped_frames(video: Input, reader: VideoReader) -> None:
    if reader.dropped_frame_count:
        logger.info(f"edgeface: {video.source}: dropped {reader.dropped_frame_count} frames to keep up")
