#pragma once

#include "images/image.hpp"

namespace edgeface {

// `red_weight` and `blue_weight` are the luma coefficients Kr and Kb. Limited range is [16, 235] for luma and [16, 240]
// for chroma.
YuvMatrix build_yuv_matrix(double red_weight, double blue_weight, bool full_range);

// Writes (height, width, 3) RGB from single-channel views. Chroma has half the luma width, and its full or half height.
void convert_yuv_to_rgb(const ImageView& y, const ImageView& u, const ImageView& v, YuvMatrix matrix, u8* rgb);

}  // namespace edgeface
