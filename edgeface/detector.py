"""The `Detector` class: it validates its options, decodes a frame and runs a cascade on it."""

from __future__ import annotations

import dataclasses
import functools
import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from edgeface.cascade import Cascade
from edgeface.detectors import REGISTRY, get_stage_class
from edgeface.detectors.callable_stage import CallableStage, DetectFunction
from edgeface.detectors.detections import compute_logit
from edgeface.detectors.frame_context import FrameContext
from edgeface.detectors.settings import DetectorOptions, SearchSettings
from edgeface.detectors.stage import SupportsScoreMap
from edgeface.detectors.zones import ZonesLike
from edgeface.faces import Faces, build_faces, upscale_reduced_jpeg_faces
from edgeface.inference.model_files import ModelError, find_model_directory
from edgeface.io.frame_signature import FrameSignature
from edgeface.io.frames import Frame, copy_frame, decode_first_frame, is_encoded_image, load_frame, load_pixels
from edgeface.io.images import ImageFile
from edgeface.utils.parallel import call_or_return_error, get_available_cpu_count, parallel_map
from edgeface.utils.validation import check_number

FRAMES_PER_JOB = 4
"""How many frames `detect_many` takes from its iterable in advance, for each job."""


class Detector:
    """Detects faces. One detector can be shared by threads, pickled, and used after a fork.

    Args:
        spec: A detector's name, names joined by "+", or a list of names and functions. Each stage verifies the
            detections of the one before. A function takes a (height, width, 3) uint8 image and returns (N, 4)
            xyxy boxes and (N,) confidences from 0 to 1.
        preset: "fast", "balanced", "accurate" or "thorough". Each has its own default `min_face`.
        min_face: The minimum face height: in pixels from 8, or as a fraction under 1 of each frame's height.
            Halving it takes four times as long.
        max_face: The maximum face height, in pixels.
        threshold: The minimum confidence of a reported face, from 0 to 1.
        threads: The maximum number of threads that one call uses, the backend's included.
        backend: What runs the networks: "native", "onnxruntime" or "openvino". The default is "native" for each
            model that it supports, which is every shipped int8 model, and otherwise the installed runtime.
        precision: "int8" or "fp32".
        rotations: The rotations of the frame to search, among 0, 90, 180 and 270 degrees counterclockwise.
        models: A directory written by `edgeface train` or `edgeface tune`. Detectors that it lacks use the shipped
            models.
        nms: The method of non-maximum suppression: "greedy" or "intuitive". Each detector has its own default.
        zones: A list of shapes, or a dict of shapes by name. Only faces centered in one of them are detected. A shape
            is (left, top, right, bottom) or a list of (x, y) vertices, in pixels, or in fractions of the frame's size
            if all its coordinates are from 0 to 1. A frame that a zone lies entirely outside raises `ValueError`.
        ignore: Shapes like those of `zones`. Faces centered in one of them are not detected.
    """

    def __init__(
        self,
        spec: str | DetectFunction | Sequence[str | DetectFunction] = "npd+mtcnn",
        *,
        preset: str = DetectorOptions.preset,
        min_face: float | None = None,
        max_face: float | None = None,
        threshold: float = 0.5,
        threads: int = DetectorOptions.threads,
        backend: str | None = None,
        precision: str = DetectorOptions.precision,
        rotations: Sequence[int] = DetectorOptions.rotations,
        models: str | os.PathLike[str] | None = None,
        nms: str | None = None,
        zones: ZonesLike | None = None,
        ignore: ZonesLike | None = None,
    ) -> None:
        arguments = locals()
        options = DetectorOptions.parse({field.name: arguments[field.name] for field in _OPTION_FIELDS})
        self.threshold = threshold
        self._stage_specs = _parse_spec(spec)
        self._cascade = _create_cascade(self._stage_specs, options)

    def __reduce__(self) -> tuple[Callable[..., Detector], tuple[Any, ...]]:
        return functools.partial(type(self), **self._get_arguments()), (self._stage_specs,)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._get_arguments().items())
        return f"Detector({self._stage_specs!r}, {arguments})"

    @property
    def threshold(self) -> float:
        """The minimum confidence of a reported face, from 0 to 1. It can be changed."""
        return self._threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        check_number("threshold", value, 0, 1)
        self._threshold = value

    def detect(self, frame: Frame, *, threshold: float | None = None) -> Faces:
        """Detect the faces in one frame.

        Args:
            frame: A (height, width) or (height, width, channels) array in RGB, BGR or gray, with or without alpha;
                a PIL image; or an image file as a path, bytes or a file object.
            threshold: Replaces the detector's `threshold` for this call.
        """
        logit_threshold = self._get_logit_threshold(threshold)
        if not isinstance(frame, np.ndarray) and is_encoded_image(frame):
            with ImageFile(frame) as file:
                return self._detect_in_file(file, logit_threshold)
        pixels, alternate_orientation = load_frame(frame)
        cascade = self._cascade.adapt_to_frame(len(pixels))
        return _detect_in_pixels(cascade, pixels, alternate_orientation, logit_threshold)

    def detect_many(
        self, frames: Iterable[Frame], *, threshold: float | None = None, jobs: int | None = None
    ) -> Iterator[Faces | Exception]:
        """Yield each frame's faces in order, or the error that `detect` would raise for it.

        Args:
            frames: Anything that `detect` accepts. The iterable may be endless.
            threshold: Replaces the detector's `threshold` for this call.
            jobs: How many frames are decoded and searched at a time. The default uses all available cores.
        """
        if is_encoded_image(frames) or (isinstance(frames, np.ndarray) and frames.ndim == 3 and frames.shape[2] <= 4):
            raise TypeError("expected many frames, got one: use detect, or pass a list")
        self._get_logit_threshold(threshold)
        jobs = get_default_job_count(self) if jobs is None else jobs
        check_number("jobs", jobs, 1, 1024, numbers.Integral)
        detect = functools.partial(self.detect, threshold=threshold)

        def detect_or_return_error(frame: Frame | Exception) -> Faces | Exception:
            return frame if isinstance(frame, Exception) else call_or_return_error(detect, frame)

        # A generator may reuse a frame's buffer as soon as the next frame is requested.
        needs_copies = jobs > 1 and not isinstance(frames, (list, tuple, np.ndarray))
        items = (call_or_return_error(copy_frame, frame) for frame in frames) if needs_copies else frames
        return parallel_map(detect_or_return_error, items, jobs, FRAMES_PER_JOB)

    def score_map(self, frame: Frame) -> np.ndarray:
        """Return the (height, width) float32 sum of the probabilities of the windows that cover each pixel.

        The first stage must be `fcn`. The frame is not rotated.
        """
        pixels = load_pixels(frame)
        cascade = self._cascade.adapt_to_frame(len(pixels))
        if not isinstance(stage := cascade.first_stage, SupportsScoreMap):
            raise ValueError("only a detector whose first stage is 'fcn' has a score map")
        return stage.compute_score_map(FrameContext(pixels, cascade.settings), cascade.full_frame_region)

    def _detect_in_file(self, file: ImageFile, logit_threshold: float) -> Faces:
        """Decode a JPEG no larger than the minimum face height needs."""
        if len(file.downscale_factors) == 1:
            pixels, alternate_orientation = decode_first_frame(file)
            cascade = self._cascade.adapt_to_frame(len(pixels))
            return _detect_in_pixels(cascade, pixels, alternate_orientation, logit_threshold)
        width, height = file.get_upright_size()
        max_downscale = min(self._cascade.get_max_downscale(width, height), width, height)
        downscale_factor = max(factor for factor in file.downscale_factors if factor <= max_downscale)
        cascade = self._cascade.adapt_to_frame(height, downscale_factor)
        faces = _detect_in_pixels(cascade, *decode_first_frame(file, downscale_factor), logit_threshold)
        return upscale_reduced_jpeg_faces(faces, downscale_factor, width, height) if downscale_factor > 1 else faces

    def _get_logit_threshold(self, threshold: float | None) -> float:
        if threshold is None:
            return compute_logit(self._threshold)
        check_number("threshold", threshold, 0, 1)
        return compute_logit(threshold)

    def _get_arguments(self) -> dict[str, Any]:
        options = self._cascade.settings.options
        return {"threshold": self.threshold} | {field.name: getattr(options, field.name) for field in _OPTION_FIELDS}


_OPTION_FIELDS = dataclasses.fields(DetectorOptions)


def get_default_job_count(detector: Detector) -> int:
    """Return how many frames `detector` can process at a time on the available cores."""
    return max(get_available_cpu_count() // detector._cascade.settings.options.threads, 1)


def get_cascade(detector: Detector) -> Cascade:
    """Return the detector's cascade, for the tracker, evaluation and benchmarks."""
    return detector._cascade


def _detect_in_pixels(
    cascade: Cascade, pixels: np.ndarray, alternate_orientation: int, logit_threshold: float
) -> Faces:
    return build_faces(
        cascade,
        cascade.detect_frame(pixels, logit_threshold),
        FrameSignature.from_pixels(pixels, alternate_orientation),
    )


def _parse_spec(spec: str | DetectFunction | Sequence[str | DetectFunction]) -> list[str | DetectFunction]:
    stage_specs: list[str | DetectFunction] = []
    for part in spec if isinstance(spec, (list, tuple)) else [spec]:
        if not isinstance(part, str) and not callable(part):
            raise TypeError(f"a stage is a function or one of {', '.join(REGISTRY)}, got {part!r}")
        stage_specs += [name.strip() for name in part.split("+")] if isinstance(part, str) else [part]
    if not stage_specs:
        raise ValueError(f"name at least one detector: {', '.join(REGISTRY)}")
    return stage_specs


def _create_cascade(stage_specs: list[str | DetectFunction], options: DetectorOptions) -> Cascade:
    first_spec = stage_specs[0]
    min_face_scale = get_stage_class(first_spec).min_face_scale if isinstance(first_spec, str) else 1
    settings = SearchSettings.from_options(options, min_face_scale)
    names = [spec for spec in stage_specs if isinstance(spec, str)]
    if options.models and options.models not in [find_model_directory(name, options.models) for name in names]:
        raise ModelError(
            f"{options.models} has no model for {'+'.join(names)!r}: pass the --out directory of `edgeface train`"
        )
    stages = [
        get_stage_class(spec)(settings) if isinstance(spec, str) else CallableStage(spec, settings)
        for spec in stage_specs
    ]
    return Cascade.from_new_stages(stages, settings)
