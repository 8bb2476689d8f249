"""The features, scans and score maps of the sliding-window detectors, compared with their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeface import _core, _training
from edgeface.detectors.boosted_templates import BoostedTemplate
from edgeface.detectors.detections import MEAN_SHIFT_NMS, Detections
from edgeface.ops.boxes import build_boxes_from_centers, compute_box_iou
from edgeface.training.recipes.headhunter import sample_channel_features
from edgeface.training.recipes.vj import sample_haar_features

CELL_CHANNELS = 8
MIRRORED_CELL_CHANNELS = [1, 0, 3, 2, 4, 5, 6, 7]
FEATURE_COUNT = 30
TREE_COUNT = 12
MIN_LOGIT = -99
"""A threshold that every window reaches, unless the soft cascade rejects it."""

seeds = st.integers(0, 1000)


def create_random_cells(rng, row_count, column_count):
    return rng.integers(0, 256, (row_count, column_count, CELL_CHANNELS), np.uint8)


def extract_windows(cells, window_side, stride=1):
    """Return one flattened row for each square window of `cells`."""
    windows = np.lib.stride_tricks.sliding_window_view(cells, (window_side, window_side, CELL_CHANNELS))
    return windows[::stride, ::stride].reshape(-1, window_side**2 * CELL_CHANNELS)


def create_random_template_arrays(rng, is_haar, window_side):
    """Return the arrays of a model whose features span the quantization range on random cells."""
    sample_features = sample_haar_features if is_haar else sample_channel_features
    features = sample_features(FEATURE_COUNT, rng).astype(np.float32)
    windows = extract_windows(create_random_cells(rng, window_side + 5, window_side + 5), window_side)
    values = _core.RectangleFeatures(is_haar, window_side, features).compute_values(windows)
    gains = 30 / (values.std(0) + 1e-3)
    offset_column, weight_columns = 1, [6, 11]
    features[:, weight_columns] *= gains[:, None]
    features[:, offset_column] = 64 - values.mean(0) * gains
    leaf_count = 2 ** rng.integers(1, 3)
    return {
        "features": features,
        "tests": rng.integers(0, (FEATURE_COUNT, 1, 256, 200), (TREE_COUNT, leaf_count - 1, 4)),
        "leaves": rng.integers(-4, 5, (TREE_COUNT, leaf_count)),
        "cuts": np.full(TREE_COUNT, -7),
        "blend": np.array([1, 0]),
    }


def scan_template(arrays, is_haar, window_side, cells, mirrored=False):
    template = BoostedTemplate(is_haar, window_side, arrays, mirrored)
    return template.scan(_core.IntegralChannels(is_haar, window_side, cells), MIN_LOGIT)


@given(seeds, st.booleans())
def test_template_scan_matches_the_forest_on_every_window(seed, is_haar):
    rng, window_side = np.random.default_rng(seed), 12 if is_haar else 20
    arrays = create_random_template_arrays(rng, is_haar, window_side)
    cells = create_random_cells(rng, window_side + 2, window_side + rng.integers(40))
    features = _core.RectangleFeatures(is_haar, window_side, arrays["features"])
    values = features.compute_values(extract_windows(cells, window_side)).clip(0, _core.RECT_LEVELS - 1)
    # A forest's split subtracts a second feature, so that one is an appended column of zeros.
    padded_values = np.pad(values.astype(np.uint8), ((0, 0), (0, 1)))
    splits = arrays["tests"] + (0, FEATURE_COUNT, 0, 0)
    forest = _core.Forest(splits, arrays["leaves"], arrays["cuts"], FEATURE_COUNT + 1)
    expected_scores = forest.compute_scores(padded_values).reshape(3, -1)

    columns, rows, logits = scan_template(arrays, is_haar, window_side, cells).T
    actual_scores = np.full_like(expected_scores, -np.inf)
    actual_scores[rows.astype(int), columns.astype(int)] = logits
    np.testing.assert_array_equal(actual_scores, expected_scores)


@given(seeds)
def test_mirrored_template_gives_the_same_scores_on_mirrored_cells(seed):
    rng, window_side, column_count = np.random.default_rng(seed), 20, 30
    arrays = create_random_template_arrays(rng, False, window_side)
    cells = create_random_cells(rng, window_side, column_count)
    windows = scan_template(arrays, False, window_side, cells[:, ::-1, MIRRORED_CELL_CHANNELS], mirrored=True)[::-1]
    windows[:, 0] = column_count - window_side - windows[:, 0]
    np.testing.assert_array_equal(windows, scan_template(arrays, False, window_side, cells))


@given(seeds)
def test_hog_scores_are_the_dot_product_of_weights_and_window_features(seed):
    rng, window_side = np.random.default_rng(seed), 2 * _core.HOG_SPAN
    cells = create_random_cells(rng, window_side + 2, window_side + rng.integers(45))
    weights = rng.normal(0, 1, _core.HOG_FEATURES)
    expected_scores = _training.compute_hog_features(extract_windows(cells, window_side, stride=2)) @ weights
    np.testing.assert_allclose(_core.compute_hog_scores(cells, weights).ravel(), expected_scores, atol=1e-3)


@pytest.mark.parametrize("orientation_bin", range(12))
def test_hog_of_a_linear_ramp_fills_one_orientation_bin(orientation_bin):
    y, x = np.mgrid[-22:22, -22:22]
    angle = orientation_bin * np.pi / 6
    ramp = (128 + 4 * (x * np.cos(angle) + y * np.sin(angle))).astype(np.uint8)
    cells = _core.Pyramid(ramp[..., None], 0).extract_cells(1, 0, 0, 22, 22)
    features = _training.compute_hog_features(cells.reshape(1, -1))
    block_energy = np.square(features.reshape(7, 3, 12, 7, 3)).sum((1, 4))
    assert (block_energy[:, orientation_bin] > 0.8).all()
    assert (block_energy.sum(1) <= 1).all()


@given(seeds, st.integers(1, 9), st.integers(1, 9))
def test_distance_transform_matches_brute_force(seed, row_count, column_count):
    rng = np.random.default_rng(seed)
    scores = rng.normal(0, 3, (row_count, column_count))
    anchor, stiffness = rng.uniform(-3, 3, 2), rng.uniform(0.01, 2, 2)
    positions = np.indices(scores.shape)[::-1].reshape(2, -1).T
    displacements = positions - positions[:, None] - anchor
    deformed_scores = scores.ravel() - (stiffness * displacements**2).sum(2)
    expected_maxima = deformed_scores.max(1)

    maxima, best_positions = _core.compute_distance_transform(scores, np.append(anchor, stiffness))
    np.testing.assert_allclose(maxima.ravel(), expected_maxima, atol=1e-4)
    best_indices = best_positions.reshape(-1, 2) @ (1, column_count)
    np.testing.assert_allclose(deformed_scores[range(scores.size), best_indices], expected_maxima, atol=1e-4)


@given(seeds)
def test_score_map_sums_the_boxes_that_cover_each_pixel(seed):
    rng = np.random.default_rng(seed)
    top_left, scores = rng.integers(-10, 40, (9, 2)), rng.random(9)
    boxes = np.hstack([top_left, top_left + rng.integers(1, 25, (9, 2))])
    expected_map = np.zeros((30, 40))
    for (left, top, right, bottom), score in zip(boxes.clip(0), scores):
        expected_map[top:bottom, left:right] += score
    np.testing.assert_allclose(_core.compute_score_map(boxes, scores, 40, 30), expected_map, atol=1e-5)


def test_omega_boxes_match_the_regions_above_the_minimum_score():
    centers = np.array([[100, 100], [400, 150], [900, 900], [500, 400]])
    input_boxes = build_boxes_from_centers(centers, np.outer([1, 3, 2, 1], [40, 50]))
    omega_boxes, _ = _core.find_omega_boxes(input_boxes, [3, 2, 1, 0.1], 30, 0.2, 0.8)
    iou = compute_box_iou(input_boxes, omega_boxes)
    assert (iou[:3].max(1) > 0.7).all()
    assert iou[0, 0] > 0.9
    assert iou[3].max() < 0.1


def test_mean_shift_nms_merges_a_cluster_at_its_mode():
    cluster = np.array([[100, 100, 180, 200]] * 5) + np.array([-4, -2, 0, 2, 4])[:, None]
    offset_box, nested_box, distant_box = [120, 100, 200, 200], [130, 130, 150, 155], [300, 100, 340, 150]
    boxes = np.vstack([cluster, offset_box, nested_box, distant_box]).astype(np.float32)
    scores, keypoints = np.array([1, 1, 1, 1, 1, 1.2, 0, 2]), np.arange(80).reshape(8, 5, 2)
    detections = Detections(boxes, scores, keypoints).apply_nms(MEAN_SHIFT_NMS)
    assert len(detections.boxes) == 2
    assert detections.keypoints[:, 0, 0].tolist() == [50, 70]
    np.testing.assert_allclose(detections.boxes, [cluster[2], distant_box], atol=11)
    assert detections.scores[0] > 3
    assert detections.scores[1] == pytest.approx(2)


@given(st.integers(0, 600))
def test_mean_shift_nms_returns_distinct_boxes_by_descending_score(box_count):
    rng = np.random.default_rng(box_count)
    input_boxes = build_boxes_from_centers(rng.uniform(0, 400, (box_count, 2)), rng.uniform(0, 60, (box_count, 2)))
    input_scores = rng.normal(0, 9, box_count)
    boxes, scores, _ = Detections(input_boxes, input_scores).apply_nms(MEAN_SHIFT_NMS)
    assert (np.triu(compute_box_iou(boxes, boxes), 1) <= 0.301).all()
    assert (np.diff(scores) <= 0).all()
    assert scores.max(initial=0) >= input_scores.max(initial=0) - 1e-4
