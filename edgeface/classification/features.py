"""The feature extractors of the baselines. Each maps (N, 24, 24, 3) uint8 RGB patches to (N, F) uint8 features."""

from __future__ import annotations

import itertools

import numpy as np

from edgeface.classification.patches import PATCH_SIZE

NEIGHBOR_POSITIONS = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))
"""The row and column of the outer blocks of a 3x3 grid, clockwise from the most significant bit."""
LOG_INTENSITIES = np.rint(127 * np.log1p(np.arange(256) / 8) / np.log1p(255 / 8)).astype(np.uint8)

LBP_WINDOW_SIZE, LBP_WINDOW_STRIDE = 6, 4
LOMO_WINDOW_SIZE, LOMO_WINDOW_STRIDE = 10, 5
LOMO_SCALE_COUNT = 2
HSV_BIN_COUNT = 8**3
SILTP_BIN_COUNT = 3**4
SILTP_TOLERANCE = 0.3
SILTP_RADII = (3, 5)
RETINEX_SIGMAS = (5, 20)


def _build_uniform_pattern_bins() -> np.ndarray:
    codes = np.arange(256)
    rotated_codes = codes >> 1 | (codes & 1) << 7
    is_uniform = np.bitwise_count(codes ^ rotated_codes) <= 2
    return np.where(is_uniform, np.cumsum(is_uniform), 0)


UNIFORM_PATTERN_BINS = _build_uniform_pattern_bins()
"""Maps each 8-bit code with at most two circular bit transitions to a bin from 1 to 58, and the others to bin 0."""


def extract_log_intensities(patches: np.ndarray) -> np.ndarray:
    """Return the logarithm of each gray pixel, for the normalized pixel difference (NPD).

    The NPD (a - b) / (a + b) is monotonic in log(a) - log(b), and a tree's split thresholds that difference.
    """
    return LOG_INTENSITIES[convert_to_gray(patches)].reshape(len(patches), -1)


def extract_lbp(patches: np.ndarray) -> np.ndarray:
    """Return histograms of uniform local binary patterns (LBP) in a 5x5 grid of overlapping windows."""
    pixels = np.ascontiguousarray(convert_to_gray(patches).transpose(1, 2, 0))
    bins = UNIFORM_PATTERN_BINS[_compute_lbp_codes(pixels, 1, 1)].transpose(2, 0, 1)
    histograms = _compute_window_histograms(bins, UNIFORM_PATTERN_BINS.max() + 1, LBP_WINDOW_SIZE, LBP_WINDOW_STRIDE)
    return histograms.reshape(len(patches), -1)


def extract_mblbp(patches: np.ndarray) -> np.ndarray:
    """Return the multi-block LBP codes of all 8,464 placements and sizes of a 3x3 grid of blocks."""
    # The uint16 integral image overflows, but block sums are below 2**16, so their modular differences are exact.
    integral = np.zeros((PATCH_SIZE + 1, PATCH_SIZE + 1, len(patches)), np.uint16)
    integral[1:, 1:] = convert_to_gray(patches).transpose(1, 2, 0).cumsum(0, np.uint16).cumsum(1, np.uint16)
    codes = []
    for block_height, block_width in itertools.product(range(1, PATCH_SIZE // 3 + 1), repeat=2):
        strip_sums = integral[block_height:] - integral[:-block_height]
        block_sums = strip_sums[:, block_width:] - strip_sums[:, :-block_width]
        codes.append(_compute_lbp_codes(block_sums, block_height, block_width).reshape(-1, len(patches)))
    return np.concatenate(codes).T


def extract_lomo(patches: np.ndarray) -> np.ndarray:
    """Return local maximal occurrence (LOMO) features: each color and texture bin's maximum over a row of windows."""
    color_planes = _apply_retinex(np.ascontiguousarray(patches.transpose(3, 0, 1, 2), np.float32))
    gray = convert_to_gray(patches).astype(np.float32)
    row_maxima = []
    for _ in range(LOMO_SCALE_COUNT):
        code_maps = [(_quantize_hsv(color_planes), HSV_BIN_COUNT)]
        code_maps += [(compute_siltp_codes(gray, radius), SILTP_BIN_COUNT) for radius in SILTP_RADII]
        for codes, bin_count in code_maps:
            histograms = _compute_window_histograms(codes, bin_count, LOMO_WINDOW_SIZE, LOMO_WINDOW_STRIDE)
            row_maxima.append(histograms.max(axis=2).reshape(len(patches), -1))
        color_planes, gray = _downscale_2x(color_planes), _downscale_2x(gray)
    return np.hstack(row_maxima)


def convert_to_gray(patches: np.ndarray) -> np.ndarray:
    """Return the (N, height, width) uint8 luma, approximated as (R + 2G + B) / 4."""
    red, green, blue = patches.transpose(3, 0, 1, 2).astype(np.uint16)
    return ((red + 2 * green + blue) // 4).astype(np.uint8)


def compute_siltp_codes(gray: np.ndarray, radius: int) -> np.ndarray:
    """Return the scale-invariant local ternary pattern (SILTP) of each pixel of (N, size, size) `gray`.

    Each of the four neighbors at `radius` contributes a base-3 digit: 0 if similar, 1 if darker and 2 if brighter.
    """
    positions = np.arange(gray.shape[1])
    lower_bounds, upper_bounds = (1 - SILTP_TOLERANCE) * gray, (1 + SILTP_TOLERANCE) * gray
    codes = np.zeros(gray.shape, np.uint8)
    for axis, offset in itertools.product((1, 2), (-radius, radius)):
        neighbors = gray.take(positions + offset, axis, mode="clip")
        codes = 3 * codes + (neighbors < lower_bounds) + np.uint8(2) * (neighbors > upper_bounds)
    return codes


def _compute_lbp_codes(block_sums: np.ndarray, block_height: int, block_width: int) -> np.ndarray:
    """Compare the outer blocks of each 3x3 grid with its center. `block_sums` has the shape (rows, columns, N)."""
    row_count, column_count = block_sums.shape[0] - 2 * block_height, block_sums.shape[1] - 2 * block_width

    def get_blocks(row: int, column: int) -> np.ndarray:
        return block_sums[row * block_height :, column * block_width :][:row_count, :column_count]

    centers = get_blocks(1, 1)
    codes = np.zeros(centers.shape, np.uint8)
    for position in NEIGHBOR_POSITIONS:
        codes += codes + (get_blocks(*position) >= centers)  # Shifts left by one bit, and appends the comparison.
    return codes


def _compute_window_histograms(codes: np.ndarray, bin_count: int, window_size: int, stride: int) -> np.ndarray:
    """Return (N, rows, columns, bin_count) histograms of square windows of (N, height, width) `codes`."""
    windows = np.lib.stride_tricks.sliding_window_view(codes, (window_size, window_size), (1, 2))[:, ::stride, ::stride]
    grid_shape = windows.shape[:3]
    window_count = int(np.prod(grid_shape))
    bin_offsets = (np.arange(window_count) * bin_count).reshape(*grid_shape, 1, 1)
    counts = np.bincount((windows + bin_offsets).ravel(), minlength=window_count * bin_count)
    return counts.astype(np.uint8).reshape(*grid_shape, bin_count)


def _apply_retinex(planes: np.ndarray) -> np.ndarray:
    """Return the log ratio of each color plane to its Gaussian surround, mapped to the range from 0 to 1."""
    planes = planes + 4  # Keeps the logarithm finite.
    positions = np.arange(PATCH_SIZE, dtype=np.float32)
    distances = np.subtract.outer(positions, positions)
    log_ratios = np.zeros_like(planes)
    for sigma in RETINEX_SIGMAS:
        blur_matrix = np.exp(-0.5 * (distances / sigma) ** 2)
        blur_matrix /= blur_matrix.sum(axis=1, keepdims=True)
        log_ratios += np.log(planes / (blur_matrix @ planes @ blur_matrix.T))
    return (0.56 + 0.2 * log_ratios).clip(0.001, 0.999)


def _quantize_hsv(planes: np.ndarray) -> np.ndarray:
    """Return joint codes of eight levels each of hue, saturation and value, for RGB `planes` between 0 and 1."""
    red, green, blue = planes
    value = planes.max(axis=0)
    saturation = (value - planes.min(axis=0)) / value
    hue_angle = np.arctan2(np.float32(3**0.5) * (blue - green), green + blue - 2 * red)
    hue = hue_angle / np.float32(2.001 * np.pi) + 0.5  # 2.001 keeps the hue below 1.
    hue_level, saturation_level, value_level = ((8 * channel).astype(np.int16) for channel in (hue, saturation, value))
    return 64 * hue_level + 8 * saturation_level + value_level


def _downscale_2x(planes: np.ndarray) -> np.ndarray:
    row_sums = planes[..., ::2, :] + planes[..., 1::2, :]
    return (row_sums[..., ::2] + row_sums[..., 1::2]) / 4
