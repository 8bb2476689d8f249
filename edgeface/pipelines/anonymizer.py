"""The public `Anonymizer`, which `edgeface detect --blur` uses too."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from edgeface.detector import Detector
from edgeface.faces import Faces, check_boxes_in_frame
from edgeface.io.frame_signature import FrameSignature
from edgeface.io.frames import Frame, is_encoded_image, load_pixels
from edgeface.io.image_writer import check_copy_size, save_image
from edgeface.io.images import ImageFile, ImagePage
from edgeface.io.media_types import detect_media_type
from edgeface.io.sources import Source
from edgeface.ops.cropping import squeeze_gray_channel
from edgeface.pipelines.anonymization import AnonymizationJob, AnonymizationSession
from edgeface.pipelines.candidates import Candidates, Record
from edgeface.pipelines.corrections import Corrections, FileCorrections, load_detections
from edgeface.pipelines.edits import Edit, check_edits_apply, load_edits
from edgeface.pipelines.face_selection import FaceSelector
from edgeface.pipelines.frame_masks import FrameMasks, MaskOptions, render_masks
from edgeface.pipelines.frame_positions import FrameInfo, get_frame_info, get_position_record, iter_pages
from edgeface.pipelines.inputs import COPY_SUFFIXES, Input, is_live_source
from edgeface.utils.atomic_write import check_overwrite_allowed
from edgeface.utils.validation import check_number

if TYPE_CHECKING:
    from edgeface.io.video_reader import DecodedFrame, VideoReader

type FilePath = str | os.PathLike[str]

DEFAULT_FRAME_SECONDS = 0.1
"""The frame duration that is assumed for an animation that states none."""


class AnonymizationResult(NamedTuple):
    """The outcome of `Anonymizer.anonymize_file`."""

    records: list[Record]
    """For each frame, the JSON object that `edgeface detect` prints."""
    warnings: list[str]
    """What to review before publishing the copy."""


class Anonymizer:
    """Masks the faces in images, frames and files, with the defaults of `edgeface detect --blur`.

    One anonymizer can be shared by threads.

    Args:
        spec: The detector's stages, as for `Detector`.
        style: "blur", "mosaic" or "solid".
        margin: The fraction of a face's width and height that is added on each side. The default depends on `style`.
        detector_options: Keyword arguments of `Detector`. `preset` defaults to "thorough" and `rotations` to all four.
            Without a `threshold`, each detection's threshold depends on its size and context.
    """

    def __init__(
        self, spec: Any = "npd+mtcnn", *, style: str = "blur", margin: float | None = None, **detector_options: Any
    ) -> None:
        self._mask_options = MaskOptions(style, margin)
        self._selector = FaceSelector(spec, **detector_options)

    def anonymize_image(self, frame: Frame, faces: Faces | None = None, *, edits: Iterable[Edit] = ()) -> np.ndarray:
        """Return a masked uint8 copy of one image, with the same channels.

        Args:
            frame: Anything that `Detector.detect` accepts.
            faces: The faces to mask. By default, they are detected.
            edits: Corrections to the masks. One that does not apply to the image raises `ValueError`.
        """
        wraps_around = False
        if faces is None and is_encoded_image(frame):
            with ImageFile(frame) as file:
                wraps_around = file.wraps_around
                frame = file.read_first_page().pixels
        (result,) = self._iter_masked_frames([(frame, faces)], None, list(edits), wraps_around)
        return result

    def anonymize_frames(
        self,
        frames: Iterable[Frame],
        frame_rate: float,
        faces: Iterable[Faces] | None = None,
        *,
        edits: Iterable[Edit] = (),
    ) -> Iterator[np.ndarray]:
        """Yield a masked copy of each consecutive frame of a video. The copies lag behind `frames` by about 0.3 s.

        Args:
            frames: Anything that `Detector.detect` accepts. The iterable may be endless, and may reuse its buffer.
            frame_rate: Frames per second.
            faces: The faces of each frame. By default, they are detected.
            edits: Corrections to the masks. One that applied to no frame raises `ValueError` after the last frame.
        """
        check_number("frame_rate", frame_rate, 0.001, 10**6)
        if is_encoded_image(frames) or (isinstance(frames, np.ndarray) and frames.ndim == 3 and frames.shape[2] <= 4):
            raise TypeError("expected many frames: use anonymize_image for one image, and anonymize_file for a file")
        edits = list(edits)
        if faces is None and any(edit.track_id is not None for edit in edits):
            raise ValueError("an edit with a track_id needs the faces that define it")
        pairs = zip(frames, itertools.repeat(None)) if faces is None else zip(frames, faces, strict=True)
        return self._iter_masked_frames(pairs, frame_rate, edits)

    def anonymize_file(
        self,
        source: FilePath,
        destination: FilePath,
        *,
        detections: FilePath | None = None,
        edits: FilePath | Iterable[Edit] = (),
        quality: int | None = None,
        keep_audio: bool = False,
        overwrite: bool = False,
    ) -> AnonymizationResult:
        """Write a masked copy of an image, animation or video file, without its metadata.

        Args:
            source: The file to read. It is never overwritten.
            destination: The file to write. Its suffix selects an image's format, and must be ".mp4" for a video.
            detections: A file of saved JSON records to use instead of detecting the faces.
            edits: An edits file or `Edit` objects. Those of another `source` are an error.
            quality: Of JPEG, WebP and video, from 1 to 100. The default is 95, and 75 for video.
            keep_audio: Whether a video keeps its audio.
            overwrite: Whether an existing `destination` may be replaced.

        Raises:
            OSError: If a file cannot be read or written.
            ValueError: If an argument is invalid or `source` is corrupt. A video's readable frames are still copied.
        """
        if quality is not None:
            check_number("quality", quality, 1, 100)
        path = Path(destination)
        media = _create_input(Path(source), path, overwrite)
        edits = load_edits(Path(edits)) if isinstance(edits, str | os.PathLike) else edits
        corrections = Corrections(
            [replace(edit, source=edit.source or media.source.text) for edit in edits],
            None if detections is None else load_detections(Path(detections)),
        )
        corrections.check_edits([media])
        job = AnonymizationJob(corrections.get_file_corrections(media))
        if media.media_type == "video":
            records = self._anonymize_video_file(media, path, job, quality, keep_audio)
        else:
            records = self._anonymize_image_file(media, path, job, quality)
        return AnonymizationResult([{"source": os.fspath(source), **record} for record in records], job.report.warnings)

    def _anonymize_image_file(
        self, media: Input, path: Path, job: AnonymizationJob, quality: int | None
    ) -> list[Record]:
        with ImageFile(media.source.text) as file, open_image_copy(self, media, file, path, job, quality) as add_page:
            return [
                (get_position_record(info) if file.page_count > 1 else {}) | add_page(page, info).to_record()
                for page, info in iter_pages(file)
            ]

    def _anonymize_video_file(
        self, media: Input, path: Path, job: AnonymizationJob, quality: int | None, keep_audio: bool
    ) -> list[Record]:
        from edgeface.io.video_reader import VideoReader

        with (
            VideoReader(media.source, keep_audio) as reader,
            open_video_copy(self, reader, path, job, quality) as add_frame,
        ):
            records = [get_position_record(get_frame_info(frame)) | add_frame(frame).to_record() for frame in reader]
        if reader.errors:
            raise ValueError(f"{media.source}: {'; '.join(reader.errors)}")
        return records

    def _iter_masked_frames(
        self,
        pairs: Iterable[tuple[Frame, Faces | None]],
        frame_rate: float | None,
        edits: list[Edit],
        wraps_around: bool = False,
    ) -> Iterator[np.ndarray]:
        results: deque[np.ndarray] = deque()
        unused_edits, info, duration = edits, None, 1 / frame_rate if frame_rate else 0

        def write_frame(pixels: np.ndarray, masks: FrameMasks) -> None:
            render_masks(pixels, masks, self._mask_options)
            results.append(squeeze_gray_channel(pixels))

        job = AnonymizationJob(FileCorrections(edits))
        with AnonymizationSession(self._selector, job, write_frame, frame_rate, wraps_around) as session:
            for index, (frame, faces) in enumerate(pairs):
                pixels, candidates = _load_frame_and_faces(frame, faces)
                info = FrameInfo(index, index * duration, duration, pixels.shape[1], pixels.shape[0])
                track_ids = session.add_frame(pixels.copy(), pixels, info, candidates).faces.track_id
                present_ids = {None, *([] if track_ids is None else track_ids.tolist())}
                unused_edits = [
                    edit for edit in unused_edits if not (edit.applies_to(info) and edit.track_id in present_ids)
                ]
                while results:
                    yield results.popleft()
        yield from results
        check_edits_apply(unused_edits, [info] if info else [])
        if unused_edits:
            raise ValueError(f"the edit {unused_edits[0]} names a track_id that none of the faces has")


def get_detector(anonymizer: Anonymizer) -> Detector:
    """Return a detector with the anonymizer's options."""
    return anonymizer._selector.detector


@contextlib.contextmanager
def open_image_copy(
    anonymizer: Anonymizer, media: Input, file: ImageFile, path: Path, job: AnonymizationJob, quality: int | None
) -> Iterator[Callable[[ImagePage, FrameInfo], Candidates]]:
    """Yield a function that takes each item of `iter_pages(file)` and returns its detections. Exiting writes `path`.

    To save memory, writable pixels are masked in place.
    """
    check_copy_size(file)
    pages: list[ImagePage] = []
    session: AnonymizationSession[ImagePage] | None = None
    wraps_around = file.wraps_around

    def write_page(page: ImagePage, masks: FrameMasks) -> None:
        pixels = np.require(page.pixels, requirements="W")
        render_masks(pixels, masks, anonymizer._mask_options)
        pages.append(page._replace(pixels=squeeze_gray_channel(pixels)))

    def add_page(page: ImagePage, info: FrameInfo) -> Candidates:
        nonlocal session
        if session is None:
            frame_rate = 1 / (info.duration or DEFAULT_FRAME_SECONDS) if media.media_type == "animation" else None
            session = AnonymizationSession(anonymizer._selector, job, write_page, frame_rate, wraps_around)
            stack.enter_context(session)
        return session.add_frame(page, page.pixels, info)

    with contextlib.ExitStack() as stack:
        yield add_page
    save_image(path, pages, file.loop_count, quality, file.panorama)


@contextlib.contextmanager
def open_video_copy(
    anonymizer: Anonymizer, reader: VideoReader, path: Path, job: AnonymizationJob, quality: int | None
) -> Iterator[Callable[[DecodedFrame], Candidates]]:
    """Yield a function that takes each frame of `reader` and returns its detections. The copy is written to `path`."""
    from edgeface.io.video_writer import open_video_writer

    def write_frame(frame: DecodedFrame, masks: FrameMasks) -> None:
        with writer.edit_frame(frame) as planes:
            for plane in planes:
                render_masks(plane.pixels, masks, anonymizer._mask_options, [plane.black])

    def add_frame(frame: DecodedFrame) -> Candidates:
        without_rgb = replace(frame, rgb=frame.rgb[:0].copy())  # the writer needs only the YUV planes
        return session.add_frame(without_rgb, frame.rgb, get_frame_info(frame))

    with (
        open_video_writer(path, reader, quality) as writer,
        AnonymizationSession(anonymizer._selector, job, write_frame, float(reader.frame_rate)) as session,
    ):
        yield add_frame


def _load_frame_and_faces(frame: Frame, faces: Faces | None) -> tuple[np.ndarray, Candidates | None]:
    if faces is None:
        return load_pixels(frame), None
    if not isinstance(faces, Faces):
        raise TypeError(f"faces must be a Faces object, got {type(faces).__name__}: use Faces.from_boxes")
    faces, pixels = faces._match_frame(frame)
    signature = FrameSignature(pixels.shape[1], pixels.shape[0])
    check_boxes_in_frame(faces.xyxy, signature.width, signature.height)
    return pixels, Candidates.from_faces(replace(faces, _signature=signature))


def _create_input(source: Path, destination: Path, overwrite: bool) -> Input:
    """Validate the paths of `Anonymizer.anonymize_file`, and return its input."""
    source.stat()
    if source.is_dir() or is_live_source(Source.from_path(source)):
        raise ValueError(f"source must be a regular file, but {source} is not one")
    if destination.exists() and destination.samefile(source):
        raise FileExistsError(f"{destination} is the source, and is never overwritten")
    check_overwrite_allowed(destination, overwrite)
    media_type = detect_media_type(source) or "image"
    if destination.suffix.lower() not in (suffixes := COPY_SUFFIXES[media_type]):
        raise ValueError(f"the destination of {source} must end in {' or '.join(suffixes)}, got {destination}")
    return Input(Source.from_path(source), Path(destination.name), media_type)
