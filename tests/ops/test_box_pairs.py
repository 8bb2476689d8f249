"""The sparse search for intersecting boxes, against a dense reference."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgeface.ops.box_pairs import find_intersecting_pairs
from edgeface.ops.boxes import compute_box_areas, compute_intersection_areas


@given(st.integers(0, 10**6), st.integers(0, 30), st.integers(0, 30))
def test_pairs_match_dense_reference(seed, first_count, second_count):
    corners = np.random.default_rng(seed).integers(0, 12, (first_count + second_count, 2, 2))
    boxes1, boxes2 = np.split(np.sort(corners, 1).reshape(-1, 4), [first_count])
    expected = ((boxes1[:, None, :2] <= boxes2[:, 2:]) & (boxes2[:, :2] <= boxes1[:, None, 2:])).all(2)
    indices1, indices2, intersections = find_intersecting_pairs(boxes1, boxes2)
    assert sorted(zip(indices1, indices2)) == list(zip(*np.nonzero(expected)))
    expected_areas = compute_intersection_areas(boxes1, boxes2)[indices1, indices2]
    np.testing.assert_array_equal(compute_box_areas(intersections), expected_areas)
