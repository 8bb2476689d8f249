import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

import edgeface


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, min_side=0, max_side=30)))
def test_integral_image_equals_cumulative_sums(values):
    expected = np.pad(values.astype(int).cumsum(axis=0).cumsum(axis=1), ((1, 0), (1, 0)))
    np.testing.assert_array_equal(edgeface.integral_image(values), expected)
    np.testing.assert_array_equal(edgeface.integral_image(values.T / 4), expected.T / 4)


def test_integral_image_does_not_overflow_32_bits():
    assert edgeface.integral_image(np.full((5000, 5000), 255, np.uint8))[-1, -1] == 255 * 5000**2
