#include "images/cells.hpp"

#include <algorithm>
#include <cmath>

namespace edgeface {
namespace {

// Sample positions along one axis of a plane, in 16.16 fixed point.
struct SamplingAxis {
  std::int64_t start, step;
  int size;

  // Returns the position of sample `i` in 1/16 pixel, clamped to the plane.
  int operator[](int i) const {
    return int(std::clamp<std::int64_t>((start + i * step + 2048) >> 12, 0, 16 * std::int64_t(size - 1)));
  }
};

// Returns the samples from `first_index` of a lattice at `origin`, in a plane that starts at pixel `crop_offset` of the
// frame downscaled by 2^shift.
SamplingAxis build_sampling_axis(double origin, double step, int first_index, int shift, int crop_offset, int size) {
  const double scale = 65536.0 / double(std::int64_t(1) << shift);
  const std::int64_t fixed_step = std::llround(step * scale);
  const std::int64_t first_center = std::llround((origin + step / 2) * scale) - 32768;
  return {first_center - std::int64_t(crop_offset) * 65536 + first_index * fixed_step, fixed_step, size};
}

void build_column_taps(SamplingAxis columns, int width, std::vector<ColumnTaps>& taps) {
  taps.resize(std::size_t(width + 7) / 8);
  int x = 0;
  for (ColumnTaps& tap : taps) {
    const int offset = tap.offset = columns[x] >> 4;
    for (int i = 0; i < 8; ++i) {
      const int position = columns[x++], left = std::min((position >> 4) - offset, 14);
      tap.pairs[2 * i] = u8(left);
      tap.pairs[2 * i + 1] = u8(left + 1);
      tap.weights[i] = std::uint16_t(position & 15);
    }
  }
}

}  // namespace

void CellImage::resize(int cols, int rows) {
  cols_ = cols;
  rows_ = rows;
  stride_ = get_padded_size(std::size_t(count()));
  buffer_.reserve(6 * stride_);
}

void CellImage::sample(const Pyramid& pyramid, const CellGrid& grid) {
  resize(grid.cols, grid.rows);
  const int octave_index = pyramid.select_octave(grid.step);
  if (octave_index >= pyramid.first_octave()) return sample_octave(pyramid[octave_index], octave_index, grid, 0, 0);

  // This octave is not built: build the required crop of it, aligned to chroma samples.
  const int alignment = 2 << octave_index;
  const auto compute_crop_range = [&](double origin, int first_index, int count, int size) {
    const auto clamp_to_frame = [&](int cell, int margin) {
      return int(std::clamp(origin + 2 * cell * grid.step + margin, 0.0, size - 1.0)) / alignment * alignment;
    };
    const int begin = clamp_to_frame(first_index, -alignment);
    return std::pair(begin, std::min(clamp_to_frame(first_index + count, alignment) + alignment, size) - begin);
  };
  const auto [left, width] = compute_crop_range(grid.x, grid.col, grid.cols, pyramid.frame().width);
  const auto [top, height] = compute_crop_range(grid.y, grid.row, grid.rows, pyramid.frame().height);
  const Pyramid cropped(pyramid.frame().crop(left, top, width, height), std::min(octave_index, 1), 1, octave_index,
                        pyramid.contrast_stretch());
  sample_octave(cropped[octave_index], octave_index, grid, left >> octave_index, top >> octave_index);
}

void CellImage::sample_octave(const Octave& octave, int octave_index, const CellGrid& grid, int left, int top) {
  row_taps_.resize(std::size_t(rows_));
  const auto resample_plane = [&](const Plane& plane, SamplingAxis rows, int first_index, int row_step, int width,
                                  u8* output) {
    for (int y = 0; y < rows_; ++y) {
      const int position = rows[first_index + y * row_step];
      row_taps_[std::size_t(y)] = {plane.row(position >> 4), plane.row((position + 15) >> 4),
                                   std::uint16_t(position & 15)};
    }
    get_kernels().resample_bilinear(taps_.data(), width, row_taps_.data(), rows_, output);
  };
  build_column_taps(build_sampling_axis(grid.x, grid.step, 2 * grid.col, octave_index, left, octave.luma.width),
                    2 * cols_, taps_);
  const SamplingAxis luma_rows =
      build_sampling_axis(grid.y, grid.step, 2 * grid.row, octave_index, top, octave.luma.height);
  resample_plane(octave.luma, luma_rows, 0, 2, 2 * cols_, even());
  resample_plane(octave.luma, luma_rows, 1, 2, 2 * cols_, odd());
  build_column_taps(build_sampling_axis(grid.x, 2 * grid.step, grid.col, octave_index + 1, left / 2, octave.u.width),
                    cols_, taps_);
  const SamplingAxis chroma_rows =
      build_sampling_axis(grid.y, 2 * grid.step, grid.row, octave_index + 1, top / 2, octave.u.height);
  resample_plane(octave.u, chroma_rows, 0, 1, cols_, u());
  resample_plane(octave.v, chroma_rows, 0, 1, cols_, v());
}

}  // namespace edgeface
