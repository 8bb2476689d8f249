"""The multi-scale FCN cascade of Yang and Nevatia: heatmaps sum to a score map, and two more FCNs zoom in."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from edgeface import _core
from edgeface.detectors.crop_network import CropNetworkConfig
from edgeface.detectors.detections import BOX_OUTPUT_COUNT, NO_NMS, PROPOSAL_NMS, Detections, NmsConfig
from edgeface.detectors.frame_context import FrameContext
from edgeface.detectors.model_config import MAX_WINDOW_CELLS, load_network, stored_field
from edgeface.detectors.regions import MIN_FACE_COLUMN
from edgeface.detectors.settings import DetectorOptions, SearchSettings
from edgeface.detectors.sliding_window import ConvolutionalStage
from edgeface.detectors.stage import Stage
from edgeface.ops.boxes import compute_face_sizes, scale_boxes
from edgeface.utils.validation import check_number

HEATMAP_MIN_LOGIT = -3.5
"""Windows with a lower logit add nothing to the score map."""
PROJECTED_BOX_SCALE = 0.7
"""Only this central part of a window's face is added to the score map, which keeps adjacent faces separate."""
MIN_PROPOSAL_CONTRAST = 0.07
"""By how much the score map inside a proposal must exceed its surroundings."""
MIN_PROPOSAL_SIZE = 5
"""In pixels."""
MIN_FACE_TOLERANCE = 0.8
"""Proposals are searched for from `min_face` times this."""
FIRST_ZOOM_LOGIT_THRESHOLD = -2.0
NEIGHBOR_OFFSETS = np.array([(x, y, x, y) for y in (-1, 0, 1) for x in (-1, 0, 1)], np.float32)
"""(9, 4) translations of an xyxy box to its 3x3 neighborhood, in strides."""


@dataclass(frozen=True, kw_only=True)
class ZoomNetworkConfig(CropNetworkConfig):
    """The configuration of `fcn-zoom1` and `fcn-zoom2`."""

    stride: int = stored_field("stride", default=1)
    """The distance between two positions of the network's heatmap, in cells."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("stride", self.stride, 1, MAX_WINDOW_CELLS, int)


class MultiScaleStreams(ConvolutionalStage):
    """One shallow network on every pyramid level. Six levels cover faces from 32 to 450 px."""

    model_name = "fcn-streams"

    def project_heatmaps(self, frame: FrameContext, regions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the heatmaps' active positions as (N, 4) xyxy boxes in the frame, and their (N,) probabilities."""
        boxes, outputs = self.scan_windows(frame, regions, HEATMAP_MIN_LOGIT)
        detections = self.config.decode_boxes(boxes, outputs, HEATMAP_MIN_LOGIT, NO_NMS)
        return scale_boxes(detections.boxes, PROJECTED_BOX_SCALE), 1 / (1 + np.exp(-detections.scores))

    def propose(self, frame: FrameContext, regions: np.ndarray) -> Detections:
        min_face = float(regions[:, MIN_FACE_COLUMN].min(initial=1e6))
        min_size = max(MIN_FACE_TOLERANCE * PROJECTED_BOX_SCALE * min_face, MIN_PROPOSAL_SIZE)
        boxes, contrasts = _core.find_omega_boxes(
            *self.project_heatmaps(frame, regions), min_size, MIN_PROPOSAL_CONTRAST, self.config.face_aspect
        )
        return Detections(scale_boxes(boxes, 1 / PROJECTED_BOX_SCALE), np.log(contrasts))


class ZoomNetwork:
    """A fully convolutional network on an enlarged crop. Its heatmap covers the box and eight neighbors."""

    def __init__(self, name: str, options: DetectorOptions) -> None:
        self.network, config = load_network(name, ZoomNetworkConfig, options)
        self._config, self._threads = config, options.threads
        enlarged_side = config.window_side + 2 * config.stride
        self._crop_spec = replace(config, window_size=(enlarged_side, enlarged_side)).crop_spec
        self._neighbor_offsets = NEIGHBOR_OFFSETS * np.float32(2 * config.stride / config.face_heights[0])

    def verify_boxes(
        self, frame: FrameContext, boxes: np.ndarray, logit_threshold: float, nms: NmsConfig
    ) -> Detections:
        """Return the windows around the (N, 4) xyxy `boxes` that reach `logit_threshold`, decoded and merged."""
        pyramid = frame.get_pyramid(self._config, len(boxes))
        outputs = _core.run_network_on_crops(self.network.core_network, self._crop_spec, pyramid, boxes, self._threads)
        face_sizes = compute_face_sizes(boxes, self._config.face_aspect)
        windows = boxes[:, None] + self._neighbor_offsets * face_sizes[:, None, None]
        return self._config.decode_boxes(
            windows.reshape(-1, 4), outputs.reshape(-1, BOX_OUTPUT_COUNT), logit_threshold, nms
        )


class Fcn(Stage):
    """As a later stage it runs only the two zoom networks."""

    def __init__(self, settings: SearchSettings) -> None:
        super().__init__(settings)
        self._streams = MultiScaleStreams(settings)
        self._first_zoom = ZoomNetwork("fcn-zoom1", settings.options)
        self._second_zoom = ZoomNetwork("fcn-zoom2", settings.options)
        self.networks = [self._streams.network, self._first_zoom.network, self._second_zoom.network]

    def compute_score_map(self, frame: FrameContext, regions: np.ndarray) -> np.ndarray:
        """Return the (height, width) float32 sum of the probabilities of the windows that cover each pixel."""
        height, width = frame.pixels.shape[:2]
        return _core.compute_score_map(*self._streams.project_heatmaps(frame, regions), width, height)

    def scan(self, frame: FrameContext, regions: np.ndarray, logit_threshold: float) -> Detections:
        return self.verify_boxes(frame, self._streams.propose(frame, regions).boxes, logit_threshold)

    def verify_boxes(self, frame: FrameContext, boxes: np.ndarray, logit_threshold: float) -> Detections:
        aligned = self._first_zoom.verify_boxes(frame, boxes, FIRST_ZOOM_LOGIT_THRESHOLD, PROPOSAL_NMS)
        return self.verify_tracked_boxes(frame, aligned.boxes, logit_threshold)

    def verify_tracked_boxes(self, frame: FrameContext, boxes: np.ndarray, logit_threshold: float) -> Detections:
        return self._second_zoom.verify_boxes(frame, boxes, logit_threshold, self.nms)
