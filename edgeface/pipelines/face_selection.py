"""Detection for anonymization: finds candidates at a low threshold, and selects those that are to be masked.

The constants were tuned on the held-out tenth of the WIDER FACE training set, of MAFA and of the negative images.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgeface.detector import Detector
from edgeface.faces import Faces
from edgeface.ops.box_pairs import find_intersecting_pairs
from edgeface.ops.boxes import build_boxes_from_centers, compute_box_areas, compute_box_centers, compute_face_sizes
from edgeface.ops.nms import nms
from edgeface.pipelines.anonymization_report import MIN_REVIEW_CONFIDENCE
from edgeface.pipelines.candidates import Candidates, concatenate_candidates, concatenate_faces
from edgeface.pipelines.ignored_area import IgnoredArea

DEFAULT_PRESET = "thorough"
DEFAULT_ROTATIONS = (0, 90, 180, 270)
CANDIDATE_THRESHOLD = 0.005
"""The detector's threshold. Candidates that are not selected can still continue a track in a video."""
MATCH_IOU_THRESHOLD = 0.35
"""IoU above which the boxes of two detection passes are one face."""
SECONDARY_ROTATION_THRESHOLD = 0.4
"""The threshold in rotations other than upright and the dominant one, where most detections are false positives."""
UPRIGHT_CONFIDENCE, MIN_UPRIGHT_FRACTION = 0.8, 0.3
"""A frame is evidently upright if upright detections of this confidence make up this fraction of their sum."""
PROBE_MIN_FACE, PROBE_THRESHOLD = 28, 0.6
"""The default `min_face` and the threshold of the other rotations in an evidently upright frame."""
MIN_ENCLOSED_FRACTION, ENCLOSING_CONFIDENCE_RATIO = 0.6, 0.6
"""A box that contains this fraction of a smaller one needs this ratio of its confidence: it is usually the head or the
body around that face."""

BASE_THRESHOLD, MAX_THRESHOLD = 0.135, 0.25
"""The adaptive threshold of an isolated face of `BASE_FACE_SIZE` pixels, and the limit of any face's threshold."""
BASE_FACE_SIZE, SIZE_EXPONENT = 32, 0.8
"""The threshold is proportional to this power of the size: a large false positive destroys more."""
SUPPORT_SCALE, SUPPORT_EXPONENT = 0.03, 0.5
"""The threshold is divided by `(1 + support / SUPPORT_SCALE) ** SUPPORT_EXPONENT`."""
OVERLAP_WEIGHT = 2
"""The threshold is multiplied by `exp(OVERLAP_WEIGHT * overlap)`."""
MIN_SUPPORT_CONFIDENCE = 0.1
SUPPORT_LOG_SIZE_SIGMA, SUPPORT_OFFSET_SIGMAS = 0.3, (8, 1.5)
"""Of the Gaussian that weights a neighbor: for its difference in log size, and its x, y offset in face sizes."""
SUPPORT_RADIUS = 2.5
"""In standard deviations of the offset."""

MIRRORED_KEYPOINT_ORDER = {"landmarks": [1, 0, 2, 4, 3], "parts": [0, 2, 1, 3, 4]}
"""By field of `Faces`: the permutation that exchanges the left and right keypoints."""


class FaceSelector:
    """Decides which faces of a frame to anonymize. One selector can be shared by threads.

    Args:
        spec: The detector's stages, as for `Detector`.
        detector_options: Keyword arguments of `Detector`. `preset` defaults to "thorough" and `rotations` to all
            four. With a `threshold`, exactly the detections that reach it are selected, at every size and
            rotation. Without one, `compute_adaptive_thresholds` decides.

    Attributes:
        detector: A detector with these options, except `ignore`.
        ignored_area: The area of `ignore`.
        has_zones: Whether the detector is restricted to `zones`, which do not apply to a transformed frame.
        is_adaptive: Whether there is no explicit `threshold`.
    """

    def __init__(self, spec: Any = "npd+mtcnn", **detector_options: Any) -> None:
        options: dict[str, Any] = {"preset": DEFAULT_PRESET, "rotations": DEFAULT_ROTATIONS} | detector_options
        self.ignored_area = IgnoredArea(options.pop("ignore", None))
        self.has_zones = options.get("zones") is not None
        self.detector = Detector(spec, **options)
        self._fixed_threshold: float | None = options.get("threshold")
        self.is_adaptive = self._fixed_threshold is None
        rotations = sorted(set(options["rotations"])) if self.is_adaptive else []
        self._detectors_by_rotation: dict[int, Detector] = {}
        self._probes_by_rotation: dict[int, Detector] = {}
        uses_probes = 0 in rotations and options["preset"] == DEFAULT_PRESET and options.get("min_face") is None
        uses_probes &= (options.get("max_face") or PROBE_MIN_FACE) >= PROBE_MIN_FACE
        for rotation in rotations:
            options.update(rotations=(rotation,), threshold=CANDIDATE_THRESHOLD)
            self._detectors_by_rotation[rotation] = Detector(spec, **options)
            if uses_probes and rotation != 0:
                probe_options: dict[str, Any] = {"min_face": PROBE_MIN_FACE, "threshold": MIN_REVIEW_CONFIDENCE}
                self._probes_by_rotation[rotation] = Detector(spec, **options | probe_options)

    def detect_candidates(self, pixels: np.ndarray) -> Candidates:
        """Return the candidates of an (H, W, C) uint8 frame, in order of decreasing confidence."""
        return _merge_candidates([self._detect_in_rendering(rendering) for rendering in _iter_renderings(pixels)])

    def _detect_in_rendering(self, pixels: np.ndarray) -> Candidates:
        if self._fixed_threshold is not None:
            faces = self.detector.detect(pixels, threshold=min(self._fixed_threshold, MIN_REVIEW_CONFIDENCE))
            return Candidates(faces, faces.confidence >= self._fixed_threshold)
        faces_by_rotation: dict[int, Faces] = {}
        probes: dict[int, Detector] = {}
        for rotation, detector in self._detectors_by_rotation.items():
            faces_by_rotation[rotation] = probes.get(rotation, detector).detect(pixels)
            if rotation == 0 and _is_evidently_upright(faces_by_rotation[0]):
                probes = self._probes_by_rotation
        dominant_rotation = max(faces_by_rotation, key=lambda rotation: _sum_evidence(faces_by_rotation[rotation]))
        if dominant_rotation in probes:
            faces_by_rotation[dominant_rotation] = self._detectors_by_rotation[dominant_rotation].detect(pixels)
        candidates = []
        for rotation, faces in faces_by_rotation.items():
            if rotation in (0, dominant_rotation):
                candidates.append(self._select_adaptively(pixels, rotation, faces))
            else:
                plausible_faces = faces[faces.confidence >= MIN_REVIEW_CONFIDENCE]
                threshold = PROBE_THRESHOLD if probes else SECONDARY_ROTATION_THRESHOLD
                candidates.append(Candidates(plausible_faces, plausible_faces.confidence >= threshold))
        return _remove_enclosing_boxes(_merge_candidates(candidates))

    def _select_adaptively(self, pixels: np.ndarray, rotation: int, faces: Faces) -> Candidates:
        if not self.has_zones:
            axis = 1 if rotation in (0, 180) else 0  # the array axis that runs from ear to ear
            mirrored_faces = self._detectors_by_rotation[rotation].detect(np.flip(pixels, axis))
            faces = _average_passes([faces, _flip_faces(mirrored_faces, axis)])
        return Candidates(faces, faces.confidence >= compute_adaptive_thresholds(faces.xyxy, faces.confidence))


def compute_adaptive_thresholds(boxes: np.ndarray, confidences: np.ndarray) -> np.ndarray:
    """Return the (N,) confidence from which each detection of one frame is masked.

    The threshold rises with a box's size and with its overlap with a more confident detection, of which it is probably
    a duplicate. It falls with its support, because a weak detection in a row of faces is often a face too.

    Args:
        boxes: (N, 4) xyxy boxes in pixels.
        confidences: (N,) confidences in 0..1.
    """
    size_factors = (compute_face_sizes(boxes) / BASE_FACE_SIZE) ** SIZE_EXPONENT
    overlap_factors = np.exp(OVERLAP_WEIGHT * compute_overlaps(boxes, confidences))
    support_factors = (1 + compute_support(boxes, confidences) / SUPPORT_SCALE) ** SUPPORT_EXPONENT
    return (BASE_THRESHOLD * size_factors * overlap_factors / support_factors).clip(CANDIDATE_THRESHOLD, MAX_THRESHOLD)


def compute_support(boxes: np.ndarray, confidences: np.ndarray) -> np.ndarray:
    """Return, for (N, 4) xyxy boxes, the (N,) sums of the squared confidences of their neighbors of a similar size."""
    sizes, centers = compute_face_sizes(boxes), compute_box_centers(boxes)
    offset_sigmas = sizes[:, None] * SUPPORT_OFFSET_SIGMAS
    neighborhoods = build_boxes_from_centers(centers, 2 * SUPPORT_RADIUS * offset_sigmas)
    supporters = np.flatnonzero(confidences >= MIN_SUPPORT_CONFIDENCE)
    indices, supporter_positions, _ = find_intersecting_pairs(neighborhoods, np.tile(centers[supporters], 2))
    neighbors = supporters[supporter_positions]
    squared_distances = (((centers[indices] - centers[neighbors]) / offset_sigmas[indices]) ** 2).sum(1)
    squared_distances += (np.log(sizes[indices] / sizes[neighbors]) / SUPPORT_LOG_SIZE_SIGMA) ** 2
    votes = np.exp(-squared_distances / 2) * confidences[neighbors] ** 2
    return np.bincount(indices, votes * (indices != neighbors), len(boxes))


def compute_overlaps(boxes: np.ndarray, confidences: np.ndarray) -> np.ndarray:
    """Return, for (N, 4) xyxy boxes, the (N,) maxima of IoMin times confidence over the more confident boxes."""
    indices, others, intersections = find_intersecting_pairs(boxes, boxes)
    areas, overlaps = compute_box_areas(boxes), np.zeros(len(boxes))
    fractions = compute_box_areas(intersections) / np.minimum(areas[indices], areas[others])
    np.maximum.at(overlaps, indices, fractions * confidences[others] * (confidences[others] > confidences[indices]))
    return overlaps


def _is_evidently_upright(upright_faces: Faces) -> bool:
    confidences = upright_faces.confidence[upright_faces.confidence >= MIN_SUPPORT_CONFIDENCE]
    return bool(confidences[confidences >= UPRIGHT_CONFIDENCE].sum() > MIN_UPRIGHT_FRACTION * confidences.sum())


def _remove_enclosing_boxes(candidates: Candidates) -> Candidates:
    """Remove each candidate that encloses a smaller and much more confident one."""
    boxes, confidences = candidates.faces.xyxy, candidates.faces.confidence
    outer, inner, intersections = find_intersecting_pairs(boxes, boxes)
    areas = compute_box_areas(boxes)
    encloses = (areas[outer] > areas[inner]) & (compute_box_areas(intersections) > MIN_ENCLOSED_FRACTION * areas[inner])
    is_outweighed = candidates.is_selected[inner] & (
        confidences[outer] < ENCLOSING_CONFIDENCE_RATIO * confidences[inner]
    )
    return candidates.select_rows(np.delete(np.arange(len(boxes)), outer[encloses & is_outweighed]))


def _sum_evidence(faces: Faces) -> float:
    return float(faces.confidence[faces.confidence >= SECONDARY_ROTATION_THRESHOLD].sum())


def _iter_renderings(pixels: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the frame and, if its alpha channel varies, the other images that a viewer or an editor can show of it."""
    yield pixels
    if pixels.shape[2] not in (2, 4) or np.ptp(alpha := pixels[..., -1:]) == 0:
        return
    over_black = (pixels[..., :-1].astype(np.uint16) * alpha // 255).astype(np.uint8)
    yield over_black
    yield over_black + (255 - alpha)  # over white
    yield alpha
    yield 255 - alpha


def _flip_faces(faces: Faces, axis: int) -> Faces:
    """Map the faces of a frame that was flipped along array axis `axis` back to the frame."""
    coordinate = 1 - axis
    extent = faces.frame_size[coordinate]
    boxes = faces.xyxy.copy()
    boxes[:, [coordinate + 2, coordinate]] = extent - faces.xyxy[:, [coordinate, coordinate + 2]]
    keypoints_by_field: dict[str, Any] = {}
    for field_name, order in MIRRORED_KEYPOINT_ORDER.items():
        if (keypoints := getattr(faces, field_name)) is not None:
            keypoints_by_field[field_name] = flipped = keypoints[:, order]
            flipped[..., coordinate] = extent - flipped[..., coordinate]
    return replace(faces, xyxy=boxes, **keypoints_by_field)


def _average_passes(passes: Sequence[Faces]) -> Faces:
    """Return each face's best box, with its mean confidence over the passes. A pass that missed it counts as 0."""
    faces = concatenate_faces(passes)
    if not faces:
        return faces
    kept = faces[nms(faces.xyxy, faces.confidence, MATCH_IOU_THRESHOLD)]
    kept_indices, face_indices, intersections = find_intersecting_pairs(kept.xyxy, faces.xyxy)
    intersection_areas = compute_box_areas(intersections)
    summed_areas = compute_box_areas(kept.xyxy)[kept_indices] + compute_box_areas(faces.xyxy)[face_indices]
    by_decreasing_iou = np.argsort(-intersection_areas / (summed_areas - intersection_areas))
    _, best_pairs = np.unique(face_indices[by_decreasing_iou], return_index=True)
    cluster_indices = kept_indices[by_decreasing_iou[best_pairs]]
    confidences = np.bincount(cluster_indices, faces.confidence, len(kept)) / len(passes)
    averaged = replace(kept, confidence=confidences.clip(0, 1).astype(np.float32))
    return averaged[np.argsort(-confidences, kind="stable")]


def _merge_candidates(passes: Sequence[Candidates]) -> Candidates:
    """Apply NMS across passes. An unselected candidate never suppresses a selected one."""
    if len(passes) == 1:
        return passes[0]
    merged = concatenate_candidates(passes)
    kept = nms(merged.faces.xyxy, merged.faces.confidence + merged.is_selected, MATCH_IOU_THRESHOLD)
    return merged.select_rows(kept).sort_by_confidence()
