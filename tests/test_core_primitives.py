"""Routines of the C++ core, compared with their definitions in NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeface import _core

SAMPLE_COUNT = 70
FEATURE_COUNT = 816


@given(st.floats(10, 200), st.floats(-20, 20), st.floats(-20, 20))
def test_crops_are_centered_on_their_boxes(size, x_offset, y_offset):
    """The mean of a centered crop of a linear ramp is the ramp's value at the box center."""
    y, x = np.mgrid[:510, :510]
    center_x, center_y = 255 + x_offset, 255 + y_offset
    box = np.array([[-0.4, -0.5, 0.4, 0.5]]) * size + [center_x, center_y, center_x, center_y]
    for ramp, center in ((x, center_x), (y, center_y)):
        constant = np.full_like(ramp, 100)
        pixels = np.dstack([ramp // 4 + 100, constant, constant]).astype(np.uint8)
        features = _core.Pyramid(pixels).extract_npd_patches(box, _core.CropSpec(14, 8, 10, 0.8))
        planes = features[0, :800].reshape(10, 80)
        expected_mean = center / 4 - 0.5  # The ramp is rounded down.
        assert planes[8].mean() - 128 == pytest.approx(expected_mean, abs=1.2)


def create_random_splits(rng, *shape):
    """Return (*shape, 4) splits: two feature indices, and the start and length of an interval."""
    return np.concatenate([rng.integers(0, 801, (*shape, 2)), rng.integers(0, 256, (*shape, 2))], axis=-1)


def evaluate_splits(features, splits):
    """Return whether each sample's feature difference is outside the interval, for one split or one per sample."""
    first_index, second_index, low, span = splits.T
    sample_indices = np.arange(len(features))
    differences = features[sample_indices, first_index].astype(int) - features[sample_indices, second_index]
    return (differences - low) % 256 > span


@given(st.integers(0, 1000))
def test_fern_scores_match_reference(seed):
    rng = np.random.default_rng(seed)
    features = rng.integers(0, 256, (SAMPLE_COUNT, FEATURE_COUNT), np.uint8)
    splits, leaves = create_random_splits(rng, 8, 6), rng.integers(-128, 128, (8, 64))
    expected_scores = np.zeros(SAMPLE_COUNT)
    for fern_splits, fern_leaves in zip(splits, leaves):
        leaf_indices = np.zeros(SAMPLE_COUNT, int)
        for split in fern_splits:
            leaf_indices = 2 * leaf_indices + evaluate_splits(features, split)
        expected_scores += fern_leaves[leaf_indices]
    np.testing.assert_array_equal(_core.Ferns(splits, leaves).compute_scores(features), expected_scores)


@given(st.integers(0, 1000))
def test_forest_scores_match_reference(seed):
    rng = np.random.default_rng(seed)
    tree_count, depth, node_count, rejection_threshold = 5, 3, 7, -6
    features = rng.integers(0, 256, (SAMPLE_COUNT, FEATURE_COUNT), np.uint8)
    splits = create_random_splits(rng, tree_count, node_count)
    leaves = rng.integers(-9, 10, (tree_count, node_count + 1))
    expected_scores = np.zeros(SAMPLE_COUNT)
    for tree_splits, tree_leaves in zip(splits, leaves):
        node_indices = np.zeros(SAMPLE_COUNT, int)
        for _ in range(depth):
            node_indices = 2 * node_indices + 1 + evaluate_splits(features, tree_splits[node_indices])
        expected_scores += tree_leaves[node_indices - node_count]
        expected_scores[expected_scores < rejection_threshold] = -np.inf
    forest = _core.Forest(splits, leaves, np.full(tree_count, rejection_threshold), FEATURE_COUNT)
    np.testing.assert_array_equal(forest.compute_scores(features), expected_scores)


@given(st.integers(0, 1000), st.sampled_from([1, 3, 4]), st.booleans())
def test_contrast_stretch_clips_only_isolated_pixels(seed, channel_count, reverse_channels):
    rng = np.random.default_rng(seed)
    low = rng.integers(0, 100, channel_count)
    high = low + rng.integers(45, 110, channel_count)
    frame = np.tile(((low + high) // 2).astype(np.uint8), (90, rng.integers(30, 300), 1))
    dark_region, bright_region = np.s_[3:11, :2], np.s_[70:78, -2:]
    frame[dark_region], frame[bright_region] = low, high
    frame[4, 9], frame[12, 20] = 0, 255
    if reverse_channels and channel_count == 3:
        frame, low, high = frame[..., ::-1], low[::-1], high[::-1]
    for lookup_table, darkest, brightest in zip(
        _core.ContrastStretch(frame).get_lookup_table().astype(int), low[:3], high[:3]
    ):
        assert 22 <= lookup_table[darkest] <= 32
        assert 220 <= lookup_table[brightest] <= 230
        assert (np.diff(lookup_table[darkest : brightest + 1]) > 0).all()
    frame[dark_region], frame[bright_region] = 60, 170
    assert not _core.ContrastStretch(frame).is_needed
