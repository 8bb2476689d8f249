"""DeepFace DPM: root and part filters on a CNN feature pyramid, with distance-transform pooling."""

from __future__ import annotations

import numpy as np

from edgeface import _core
from edgeface.detectors.detections import BOX_OUTPUT_COUNT, KEYPOINT_COUNT
from edgeface.detectors.model_config import get_model_path
from edgeface.detectors.settings import SearchSettings
from edgeface.detectors.sliding_window import ConvolutionalStage, WindowCandidates, extract_candidates
from edgeface.inference.model_files import read_arrays, wrap_model_errors

ROOT_FILTER_RADIUS = 3
"""The distance from the center of a root filter to its edge, in positions of the feature map."""


class Dpm(ConvolutionalStage):
    """The network outputs each component's root logit and box deltas, and then each part filter's response."""

    model_name = "dpm"
    keypoint_type = "parts"
    default_nms_method = "intuitive"
    vote_weight = 0.5

    def __init__(self, settings: SearchSettings) -> None:
        super().__init__(settings)
        arrays, _ = read_arrays(path := get_model_path("dpm-parts.npz", settings.options))
        with wrap_model_errors(path):
            self._part_components = arrays["owners"]
            part_count = len(self._part_components)
            # Each part's anchor and quadratic cost, in x and in y.
            self._deformation_costs = arrays["springs"].reshape(part_count, 4)
            # For each component, the parts that it reports, from 1. Index 0 is the root, for a part that it lacks.
            self._reported_parts = arrays["reported"].reshape(-1, KEYPOINT_COUNT)
            if (self._part_components >= len(self._reported_parts)).any() or (self._reported_parts > part_count).any():
                raise ValueError("its part indices do not match its components")

    def score_tile(self, cells: np.ndarray, logit_threshold: float) -> WindowCandidates:
        roots, part_positions = self._pool_parts(self.network.run(cells[None])[0])
        stride, margin = self.config.stride, self.config.window_side // 2
        candidates = extract_candidates(roots, logit_threshold, stride, margin)
        components = candidates.template_indices
        columns, rows = ((candidates.centers - margin) // stride).T

        positions = np.stack([position_map[rows, columns] for position_map in part_positions], 1)
        offsets_from_root = positions - positions[:, :1]
        reported_offsets = np.take_along_axis(offsets_from_root, self._reported_parts[components][..., None], 1)
        face_sizes_per_position = 2 * stride / self.config.face_heights[0]
        keypoints = reported_offsets.reshape(-1, 2 * KEYPOINT_COUNT) * face_sizes_per_position
        outputs = np.hstack([candidates.outputs, keypoints])

        is_best_component = components == roots[rows, columns, :, 0].argmax(1)
        template_indices = np.zeros(is_best_component.sum(), int)
        return WindowCandidates(candidates.centers[is_best_component], template_indices, outputs[is_best_component])

    def _pool_parts(self, maps: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Add each part's best deformed score to its root.

        Returns:
            The (rows, columns, components, 5) root outputs, and a (rows, columns, 2) map of x and y for the root
            and for each part.
        """
        interior = (slice(ROOT_FILTER_RADIUS, -ROOT_FILTER_RADIUS),) * 2
        root_channel_count = BOX_OUTPUT_COUNT * len(self._reported_parts)
        root_maps = maps[interior][..., :root_channel_count]
        roots = root_maps.reshape(*root_maps.shape[:2], len(self._reported_parts), BOX_OUTPUT_COUNT).copy()
        part_positions = [np.indices(maps.shape[:2])[::-1].transpose(1, 2, 0)[interior]]
        for index, (component, cost) in enumerate(zip(self._part_components, self._deformation_costs)):
            scores, positions = _core.compute_distance_transform(maps[..., root_channel_count + index], cost)
            roots[:, :, component, 0] += scores[interior]
            part_positions.append(positions[interior])
        return roots, part_positions
