#include "images/features.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace edgeface {

void NpdPlanes::compute(const CellImage& cells) {
  cols_ = cells.cols();
  rows_ = cells.rows();
  const auto count = std::size_t(cells.count());
  stride_ = get_padded_size(count);
  u8* planes = buffer_.reserve((kNpdPlaneCount + 1) * stride_);
  get_kernels().compute_npd_planes(cells.even(), cells.odd(), cols_, cells.count() - cols_, planes, stride_);
  std::memcpy(planes + 8 * stride_, cells.u(), count);
  std::memcpy(planes + 9 * stride_, cells.v(), count);
  std::memset(planes + kNpdPlaneCount * stride_, 0, count);
}

std::array<std::uint32_t, kNpdFeatureCount + 1> NpdPlanes::compute_feature_offsets() const {
  std::array<std::uint32_t, kNpdFeatureCount + 1> feature_offsets;
  auto output = feature_offsets.begin();
  const int stride = int(stride_), cols = cols_;
  for (int plane_index = 0; plane_index < kNpdPlaneCount; ++plane_index)
    for (int y = 0; y < kWindowRows; ++y)
      for (int x = 0; x < kWindowCols; ++x) *output++ = std::uint32_t(plane_index * stride + y * cols + x);
  *output = std::uint32_t(kNpdPlaneCount * stride);
  return feature_offsets;
}

void NpdPlanes::copy_patch(int cell, u8* output) const {
  const std::size_t stride = stride_, cols = std::size_t(cols_);
  const u8* plane = data() + cell;
  for (int plane_index = 0; plane_index < kNpdPlaneCount; ++plane_index, plane += stride)
    for (std::size_t y = 0; y < kWindowRows; ++y, output += kWindowCols)
      std::memcpy(output, plane + y * cols, kWindowCols);
  std::memset(output, 0, kPatchBytes - kNpdFeatureCount);
}

void NpdPlanes::copy_features(u8* output) const {
  for (std::size_t plane_index = 0; plane_index < kNpdPlaneCount; ++plane_index)
    for (int y = 0; y + 1 < rows_; ++y)
      output = std::copy_n(data() + plane_index * stride_ + y * cols_, cols_ - 1, output);
  std::memset(output, 0, get_patch_size(0, 0));
}

void normalize_contrast(CellImage& cells) {
  // The statistics come from the central region, which contains the face.
  const int cols = cells.cols(), rows = cells.rows();
  int sum = 0, square_sum = 0, count = 0;
  for (int y = rows / 4; y < rows - rows / 4; ++y, count += cols) {
    const u8* row = cells.luma_row(2 * y + (y & 1)) + cols / 2;
    for (int x = 0; x < cols; ++x) sum += row[x], square_sum += row[x] * row[x];
  }
  constexpr int kTargetStddev = 36, kStddevEpsilon = 5, kTargetBrightness = 200, kBrightnessEpsilon = 40;
  const double mean = double(sum) / count;
  const double stddev = std::sqrt(std::max(0.0, double(square_sum) / count - mean * mean));
  const int gain = int(16 * kTargetStddev / (stddev + kStddevEpsilon));
  const int chroma_gain = int(16 * kTargetBrightness / (mean + kBrightnessEpsilon));
  const Kernels& kernels = get_kernels();
  for (u8* luma : {cells.even(), cells.odd()}) kernels.stretch_contrast(luma, 2 * cells.count(), int(mean), gain);
  for (u8* chroma : {cells.u(), cells.v()}) kernels.stretch_contrast(chroma, cells.count(), 128, chroma_gain);
}

void write_space_to_depth_input(const CellImage& cells, u8* output) {
  const int cols = cells.cols();
  for (int y = 0; y < cells.rows(); y += 2) {
    const u8 *even = cells.luma_row(2 * y), *odd = cells.luma_row(2 * y + 1);
    const u8 *u = cells.u() + y * cols, *v = cells.v() + y * cols;
    for (int x = 0; x < cols; x += 2) {
      for (const u8* luma : {even, odd, even + 2 * cols, odd + 2 * cols})
        std::memcpy(output, luma + 2 * x, 4), output += 4;
      for (const u8* chroma : {u, u + cols, v, v + cols}) std::memcpy(output, chroma + x, 2), output += 2;
    }
  }
}

void write_network_input(const CellImage& cells, u8* output) {
  get_kernels().interleave_cells(cells.even(), cells.odd(), cells.u(), cells.v(), cells.count(), output);
}

}  // namespace edgeface
