// Compiled once per instruction set, with EDGEFACE_TABLE and EDGEFACE_NAME naming the result.
#ifdef EDGEFACE_PLAIN
#include "simd/scalar_kernels.hpp"
#else
#include "simd/convolution_kernels.hpp"
#include "simd/float_kernels.hpp"
#include "simd/pixel_kernels.hpp"
#include "simd/shuffle_kernels.hpp"
#endif

namespace edgeface {

extern const Kernels EDGEFACE_TABLE;
const Kernels EDGEFACE_TABLE = {
    EDGEFACE_NAME,   average_rows,      update_min_max,    split_channels,     compute_luma,       compute_chroma,
    convert_yuv_row, downscale_2x,      resample_bilinear, compute_npd_planes, stretch_contrast,   interleave_cells,
    scan_dense,      scan_patches,      sum_patches,       scan_rectangles,    compute_hog_scores, transpose_rows,
    evaluate_split,  count_masked_bits, kWeightLayout,     convolve_int8,      convolve_float};

}  // namespace edgeface
