"""The hyperparameters that a model is trained with. Its file stores them, and detection reads them from there."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from edgeface import _core
from edgeface.detectors.detections import Detections, NmsConfig
from edgeface.detectors.settings import DetectorOptions
from edgeface.inference.backends import Network, create_network
from edgeface.inference.model_files import ModelError, find_model_directory, read_arrays, read_onnx, wrap_model_errors
from edgeface.inference.native import UnsupportedModelError
from edgeface.ops.boxes import FACE_ASPECT
from edgeface.utils.validation import check_number

MAX_WINDOW_CELLS = 128


class SizePenalty(NamedTuple):
    """A bias on the logit that grows with the face size, because small faces have many more windows."""

    logit_per_octave: float = 0.0
    """The gain for each doubling of the face size."""
    saturation_size: float = 48.0
    """The face size, in pixels, above which the bias is constant. A final model must not favor large blurs."""
    neutral_size: float = 48.0
    """The face size, in pixels, at which the bias is 0."""


def stored_field(key: str, **options: Any) -> Any:
    """Declare a field of a `ModelConfig` with its `key` in model files. `options` go to `dataclasses.field`."""
    return field(metadata={"key": key}, **options)


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """What every model stores. A detector subclasses it to add its own fields."""

    face_heights: tuple[float, ...] = stored_field("faces")
    """The face height of each template, ascending, in pixels of the window."""
    window_size: tuple[int, int] = stored_field("window")
    """The window's columns and rows, in cells of 2x2 pixels."""
    size_penalty: SizePenalty = stored_field("size_penalty", default=SizePenalty())
    face_aspect: float = stored_field("aspect", default=FACE_ASPECT)
    """A face's width over its height."""
    contrast_stretched: bool = stored_field("stretched", default=False)
    """Whether the model expects frames with a narrow channel to be contrast-stretched."""

    def __post_init__(self) -> None:
        for face_height in self.face_heights or (0,):
            check_number("faces", face_height, 4, 256)
        for cell_count in self.window_size:
            check_number("window", cell_count, 1, MAX_WINDOW_CELLS, int)
        check_number("aspect", self.face_aspect, 0.25, 4)
        for size in (self.size_penalty.saturation_size, self.size_penalty.neutral_size):
            check_number("a size in size_penalty", size, 1, 10**6)

    @classmethod
    def from_stored(cls, settings: dict[str, Any]) -> Self:
        """Build the configuration from a model file's settings. Keys of other model types are ignored."""
        keys = {entry.name: entry.metadata["key"] for entry in fields(cls)}
        values = {name: settings[key] for name, key in keys.items() if key in settings}
        values["face_heights"], values["window_size"] = tuple(settings["faces"]), tuple(settings["window"])
        values["size_penalty"] = SizePenalty(*settings.get("size_penalty", ()))
        return cls(**values)

    def to_stored(self) -> dict[str, Any]:
        """Return the settings to write to a model file."""
        return {entry.metadata["key"]: getattr(self, entry.name) for entry in fields(self)}

    @property
    def window_side(self) -> int:
        """The side of a square window, in cells."""
        return self.window_size[0]

    @functools.cached_property
    def crop_spec(self) -> _core.CropSpec:
        """How a box is cropped for this model."""
        return _core.CropSpec(self.face_heights[0], *self.window_size, self.face_aspect)

    @functools.cached_property
    def box_decoder(self) -> _core.BoxDecoder:
        """How this model's outputs become boxes and scores."""
        return _core.BoxDecoder(self.face_aspect, *self.size_penalty, 1.0)

    def decode_boxes(
        self, boxes: np.ndarray, outputs: np.ndarray, logit_threshold: float, nms: NmsConfig, vote_weight: float = 0
    ) -> Detections:
        """Apply bounding-box regression, the size penalty and NMS with box voting.

        Args:
            boxes: (N, 4) xyxy boxes that the model evaluated, in pixels.
            outputs: (N, 5) rows of a logit and four box deltas, or (N, 15) with five keypoints, in face sizes.
            logit_threshold: Boxes with a lower score are dropped before NMS.
            nms: How overlapping boxes are merged.
            vote_weight: The logit gain for each unit of the log of a box's vote total.
        """
        return Detections(*self.box_decoder.decode(boxes, outputs, logit_threshold, _core.NmsConfig(*nms), vote_weight))


def get_model_path(file_name: str, options: DetectorOptions) -> Path:
    """Return the path of a model file, such as `npd-head.npz`, in the user's directory or else the shipped one."""
    detector_name = file_name.partition(".")[0].partition("-")[0]
    return find_model_directory(detector_name, options.models) / file_name


def get_network_path(name: str, options: DetectorOptions) -> Path:
    """Return the path of the network `name`, such as `mtcnn-gate`, in the precision of `options`."""
    return get_model_path(f"{name}.{options.precision}.onnx", options)


def load_arrays[Config: ModelConfig](path: Path, config_type: type[Config]) -> tuple[dict[str, np.ndarray], Config]:
    """Read the arrays and the configuration of an `.npz` model."""
    arrays, settings = read_arrays(path)
    with wrap_model_errors(path):
        return arrays, config_type.from_stored(settings)


def load_network[Config: ModelConfig](
    name: str, config_type: type[Config], options: DetectorOptions
) -> tuple[Network, Config]:
    """Load the network `name` on the backend of `options`, and check that it accepts its configuration's crops."""
    model, settings = read_onnx(path := get_network_path(name, options))
    with wrap_model_errors(path):
        config = config_type.from_stored(settings)
        try:
            network = create_network(model, options.backend)
        except UnsupportedModelError as error:
            raise ModelError(f"cannot load {path}: {error}; omit `backend` to run it on a general runtime") from error
        network.run(np.zeros((1, *config.crop_spec.shape), np.uint8))
        return network, config
