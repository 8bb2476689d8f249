"""The mask styles: how much information they keep, and which pixels they replace."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeface import Faces
from edgeface.ops.masks import MASK_STYLES, apply_masks


@pytest.mark.parametrize("style", MASK_STYLES)
@given(st.floats(-20, 150), st.floats(-20, 150), st.floats(30, 90), st.sampled_from([0, 0.25]))
def test_masked_box_has_at_most_sixteen_degrees_of_freedom(style, left, top, width, margin):
    faces = Faces(np.array([[left, top, left + width, top + 1.2 * width]]).clip(0, 200), np.ones(1))
    frames = np.random.default_rng(0).integers(0, 2, (24, 200, 200), np.uint8) * 255
    crops = [faces.crops(faces.blur(frame, margin, style), margin)[0] for frame in frames]
    # The crops span 16 dimensions, apart from the noise of rounding to bytes.
    singular_values = np.linalg.svd(np.reshape(crops, (24, -1)).astype(float), compute_uv=False)
    assert singular_values[16] < 0.35 * (np.sqrt(crops[0].size) + 5)


def test_mosaic_holds_block_averages():
    pixels = np.random.default_rng(0).integers(0, 1024, (12, 8, 2), np.uint16)
    expected = pixels.reshape(4, 3, 4, 2, 2).mean((1, 3)).repeat(3, 0).repeat(2, 1)
    apply_masks(pixels, np.array([[0, 0, 8, 12]]), 0, "mosaic")
    np.testing.assert_allclose(pixels, expected, atol=0.51)


@pytest.mark.parametrize("style", ["blur", "mosaic"])
@pytest.mark.parametrize("size", [0.2, 1, 3, 40])
def test_uniform_image_keeps_its_value(style, size):
    pixels = np.full((30, 30, 3), 255, np.uint8)
    apply_masks(pixels, np.array([[0, 0, size, size]]), 0, style)
    assert (pixels == 255).all()


def test_blur_is_elliptical(faces, sample_image):
    is_changed = (faces.blur(sample_image) != sample_image).any(2)
    rows, columns = np.nonzero(is_changed)
    assert not is_changed[rows.max() - 20, columns.min() + 20] and is_changed[rows.max() - 20, 200:250].any()


def test_solid_mask_is_opaque(faces, sample_image):
    assert faces.blur(np.dstack([sample_image, sample_image[..., 0]]), style="solid")[120, 224].tolist() == [
        0,
        0,
        0,
        255,
    ]


def test_unknown_style_is_rejected(faces, sample_image):
    with pytest.raises(ValueError, match="blur, mosaic, solid"):
        faces.blur(sample_image, style="smudge")
