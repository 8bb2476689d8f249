"""The base classes of the sliding-window detectors, which scan an image pyramid in tiles."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgeface.detectors.detections import BOX_OUTPUT_COUNT, KEYPOINT_COUNT, NO_NMS, Detections, NmsConfig
from edgeface.detectors.frame_context import FrameContext
from edgeface.detectors.model_config import MAX_WINDOW_CELLS, ModelConfig, load_network, stored_field
from edgeface.detectors.regions import Region, unpack_regions
from edgeface.detectors.settings import SearchSettings
from edgeface.detectors.stage import Stage
from edgeface.ops.boxes import build_boxes_from_centers
from edgeface.utils.parallel import parallel_map
from edgeface.utils.validation import check_number

MAX_TILE_CELLS = 256
"""The maximum side of a tile without its margins."""
LEVEL_SIZE_TOLERANCE = 1.15
"""A pyramid level detects faces that are smaller than its smallest template by up to this factor."""
MAX_FACE_TO_FRAME_RATIO = 1.2
VOTING_LOGIT_MARGIN = 2
"""Where neighboring windows raise a score, windows that are this far below the threshold still vote."""


@dataclass(frozen=True, kw_only=True)
class SlidingWindowConfig(ModelConfig):
    """The configuration of a model that slides over the image pyramid."""

    scale_factor: float = stored_field("ratio", default=math.sqrt(2))
    """The ratio between the scales of two adjacent pyramid levels."""
    stride: int = stored_field("stride", default=1)
    """The distance between two adjacent windows, in cells."""
    tile_multiple: int = stored_field("multiple", default=1)
    """A tile's width and height in cells are multiples of this."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("ratio", self.scale_factor, 1.05, 8)
        check_number("stride", self.stride, 1, MAX_WINDOW_CELLS, int)
        check_number("multiple", self.tile_multiple, 1, MAX_WINDOW_CELLS, int)


class WindowCandidates(NamedTuple):
    """The windows of a tile that may contain a face."""

    centers: np.ndarray
    """(N, 2) x and y, in cells from the tile's top left corner."""
    template_indices: np.ndarray
    """(N,) indices into the model's `face_heights`."""
    outputs: np.ndarray
    """(N, 5) or (N, 15): a logit, the deltas x, y, log width and log height, and any keypoints, in face sizes."""


class Tile(NamedTuple):
    """A rectangle of one pyramid level."""

    scale: float
    """Frame pixels per level pixel."""
    origin: tuple[int, int]
    """Its first column and row, in cells."""
    size: tuple[int, int]
    """Its columns and rows, in cells."""


class SlidingWindowStage(Stage):
    """A subclass sets `config` and implements `score_tile`."""

    config: SlidingWindowConfig
    vote_weight = 0.0
    """The logit gain for each unit of the log of a box's vote total."""

    @abstractmethod
    def score_tile(self, cells: np.ndarray, logit_threshold: float) -> WindowCandidates:
        """Return the windows of a (rows, columns, 8) uint8 tile whose logit is at least `logit_threshold`."""

    def scan(self, frame: FrameContext, regions: np.ndarray, logit_threshold: float) -> Detections:
        config = self.config
        is_voting = self.vote_weight or self.nms.mean_shift
        relaxed_threshold = logit_threshold - (VOTING_LOGIT_MARGIN if is_voting else 0)
        max_size_bias = config.box_decoder.compute_size_bias(config.size_penalty.saturation_size)
        boxes, outputs = self.scan_windows(frame, regions, relaxed_threshold - max_size_bias)
        detections = config.decode_boxes(boxes, outputs, relaxed_threshold, self.nms, self.vote_weight)
        detections = detections.take(detections.scores >= logit_threshold)
        # Voting has moved the boxes and changed their order.
        return detections.apply_nms(NO_NMS if self.nms.mean_shift else self.nms)

    def scan_windows(
        self, frame: FrameContext, regions: np.ndarray, logit_threshold: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N, 4) xyxy windows that reach `logit_threshold` and their outputs, before decoding and NMS."""
        pyramid = frame.get_pyramid(self.config)
        face_heights = np.array(self.config.face_heights)

        def scan_tile(tile: Tile) -> tuple[np.ndarray, np.ndarray]:
            candidates = self.score_tile(pyramid.extract_cells(tile.scale, *tile.origin, *tile.size), logit_threshold)
            centers = 2 * (candidates.centers + tile.origin)
            box_sizes = face_heights[candidates.template_indices, None] * (self.config.face_aspect, 1)
            return build_boxes_from_centers(centers, box_sizes) * tile.scale, candidates.outputs

        height, width = frame.pixels.shape[:2]
        tiles = (tile for region in unpack_regions(regions) for tile in self._iter_tiles(region, width, height))
        output_count = BOX_OUTPUT_COUNT + (2 * KEYPOINT_COUNT if self.keypoint_type else 0)
        no_windows = np.zeros((0, 4)), np.zeros((0, output_count))
        boxes, outputs = zip(no_windows, *parallel_map(scan_tile, tiles, self.settings.options.threads))
        return np.concatenate(boxes), np.concatenate(outputs)

    def _iter_tiles(self, region: Region, width: int, height: int) -> Iterator[Tile]:
        config = self.config
        smallest_template, largest_template = config.face_heights[0], config.face_heights[-1]
        # A level covers the faces from its smallest template up to the next level's.
        scale = region.min_face * min(math.sqrt(config.scale_factor), LEVEL_SIZE_TOLERANCE) / smallest_template
        max_face = min(region.max_face, MAX_FACE_TO_FRAME_RATIO * min(height, width / config.face_aspect))
        while scale * smallest_template <= LEVEL_SIZE_TOLERANCE * max_face:
            column_spans = self._split_axis(region.left, region.right, width, scale)
            for top, row_count in self._split_axis(region.top, region.bottom, height, scale):
                yield from (Tile(scale, (left, top), (column_count, row_count)) for left, column_count in column_spans)
            if scale * largest_template >= max_face:
                return
            scale *= config.scale_factor

    def _split_axis(self, start: float, end: float, frame_length: int, scale: float) -> list[tuple[int, int]]:
        """Return the first cell and the cell count of each tile along one axis. The arguments are in frame pixels."""
        margin, multiple = self.config.window_side // 2, self.config.tile_multiple
        cell_size = 2 * scale
        start_cell = int(max(min(start, frame_length), 0) / cell_size)
        end_cell = math.ceil(min(end, frame_length) / cell_size)
        spans = []
        for first_cell in range(start_cell, end_cell, MAX_TILE_CELLS):
            cell_count = min(end_cell - first_cell, MAX_TILE_CELLS) + 2 * margin
            spans.append((first_cell - margin, math.ceil(cell_count / multiple) * multiple))
        return spans


class RigidTemplateStage(SlidingWindowStage):
    """A detector without box regression. Box voting among overlapping windows gives a face its position and score."""

    nms = NmsConfig(iou_threshold=0.3, iomin_threshold=0.5)
    vote_weight = 1.5


class ConvolutionalStage(SlidingWindowStage):
    """A fully convolutional network, loaded from the file `model_name`."""

    model_name: str
    config_type = SlidingWindowConfig

    def __init__(self, settings: SearchSettings) -> None:
        super().__init__(settings)
        self.network, self.config = load_network(self.model_name, self.config_type, settings.options)
        self.networks = [self.network]

    def score_tile(self, cells: np.ndarray, logit_threshold: float) -> WindowCandidates:
        maps = self.network.run(cells[None])[0]
        return extract_candidates(maps, logit_threshold, self.config.stride, self.config.window_side // 2)


def extract_candidates(
    maps: np.ndarray, logit_threshold: float, stride: int, first_center: float, output_count: int = BOX_OUTPUT_COUNT
) -> WindowCandidates:
    """Return the positions of a model's output maps whose logit is at least `logit_threshold`.

    Args:
        maps: (rows, columns, templates * output_count). A template's first output is its logit.
        logit_threshold: The minimum logit.
        stride: The distance between two positions of `maps`, in cells.
        first_center: The x and y of the first position, in cells.
        output_count: The outputs of each template. Missing box deltas are 0.
    """
    maps = maps.reshape(*maps.shape[:2], -1, output_count)
    rows, columns, template_indices = np.nonzero(maps[..., 0] >= logit_threshold)
    outputs = np.zeros((len(rows), BOX_OUTPUT_COUNT), np.float32)
    outputs[:, :output_count] = maps[rows, columns, template_indices]
    return WindowCandidates(np.stack([columns, rows], 1) * stride + first_center, template_indices, outputs)
