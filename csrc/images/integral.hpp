#pragma once

#include <algorithm>
#include <cstddef>

namespace edgeface {

// Writes the (height + 1, width + 1) integral image of (height, width) `values`. Output rows are `pitch` elements
// apart, or contiguous if `pitch` is 0.
template <class Value, class Sum>
void compute_integral_image(const Value* values, std::size_t width, std::size_t height, Sum* sums,
                            std::size_t pitch = 0) {
  if (!pitch) pitch = width + 1;
  std::fill_n(sums, width + 1, Sum(0));
  for (std::size_t y = 0; y < height; ++y, values += width, sums += pitch) {
    Sum* row = sums + pitch;
    Sum row_sum = row[0] = 0;
    for (std::size_t x = 0; x < width; ++x) row[x + 1] = sums[x + 1] + (row_sum += values[x]);
  }
}

}  // namespace edgeface
