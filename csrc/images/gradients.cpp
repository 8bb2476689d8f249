#include "images/gradients.hpp"

#include <cmath>
#include <cstring>
#include <vector>

#include "images/features.hpp"

namespace edgeface {

void copy_luma(const u8* cells, int cols, int rows, u8* luma) {
  for (int y = 0; y < rows; ++y, luma += 4 * cols)
    for (int x = 0; x < cols; ++x, cells += kNetworkInputChannels) {
      std::memcpy(luma + 2 * x, cells, 2);
      std::memcpy(luma + 2 * (cols + x), cells + 2, 2);
    }
}

void accumulate_gradients(const u8* cells, int cols, int rows, bool is_signed, std::uint16_t* planes) {
  const int width = 2 * cols, plane_size = cols * rows;
  const short opposite_bin_offset = is_signed ? 6 : 0;
  std::vector<u8> luma(4 * std::size_t(plane_size));
  copy_luma(cells, cols, rows, luma.data());
  std::vector<short> bins(std::size_t(width), 0), magnitudes(bins);
  for (int y = 1; y + 1 < 2 * rows; ++y) {
    const u8* row = &luma[std::size_t(y) * width];
    for (int x = 1; x + 1 < width; ++x) {
      const short dx = short(row[x + 1] - row[x - 1]), dy = short(row[x + width] - row[x - width]);
      const short abs_dx = dx < 0 ? short(-dx) : dx, abs_dy = dy < 0 ? short(-dy) : dy;
      // Bins are centered on multiples of 30 degrees; 15 / 56 is the tangent of 15.
      const short quadrant_bin = short((short(56 * abs_dy) > short(15 * abs_dx)) + (abs_dy > abs_dx) +
                                       (short(15 * abs_dy) > short(56 * abs_dx)));
      const short sign_offset = (quadrant_bin ? dy : dx) < 0 ? opposite_bin_offset : short(0);
      const bool is_mirrored = ((dx ^ dy) < 0) & (quadrant_bin > 0);
      bins[x] = short((is_mirrored ? 6 - quadrant_bin : quadrant_bin) + sign_offset);
      magnitudes[x] = short(std::sqrt(float(dx) * float(dx) + float(dy) * float(dy)));
    }
    std::uint16_t* output = planes + std::size_t(y / 2) * cols;
    for (int phase = 0; phase < 2; ++phase)  // two passes avoid a store-to-load dependency on a shared bin
      for (int x = 0; x < cols; ++x) output[bins[2 * x + phase] * plane_size + x] += magnitudes[2 * x + phase];
  }
}

}  // namespace edgeface
