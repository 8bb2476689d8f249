#pragma once

#include <cstdint>

#include "simd/kernels.hpp"

namespace edgeface {

// Writes the (2 * rows, 2 * cols) luma of (rows, cols, kNetworkInputChannels) `cells`.
void copy_luma(const u8* cells, int cols, int rows, u8* luma);

// Adds each pixel's gradient magnitude to its cell in the (bins, rows, cols) `planes`. Orientation bins are 30 degrees
// apart: 12 if `is_signed`, otherwise 6. Border pixels are skipped.
void accumulate_gradients(const u8* cells, int cols, int rows, bool is_signed, std::uint16_t* planes);

}  // namespace edgeface
