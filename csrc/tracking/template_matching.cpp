#include "tracking/template_matching.hpp"

#include <cmath>
#include <numeric>

#include "tracking/pixel_access.hpp"

namespace edgeface {
namespace {

constexpr int kSize = NccTemplate::kSize;
constexpr int kSearchRadius = 2;  // cells
constexpr float kEarlyExitCorrelation = 0.99f;

// Samples a square grid of cells centered on (x, y). Each cell is the sum of four green values.
template <int kCellsPerSide>
std::array<float, kCellsPerSide * kCellsPerSide> sample_cells(const ImageView& frame, float x, float y,
                                                              float cell_size) {
  const auto get_sample_position = [&](float center, int i) {
    return center + (float(i - kCellsPerSide) + 0.5f) * cell_size / 2;
  };
  std::ptrdiff_t columns[2 * kCellsPerSide];
  for (int i = 0; i < 2 * kCellsPerSide; ++i)
    columns[i] = clamp_coordinate(get_sample_position(x, i), frame.width) * frame.pixel_stride;
  std::array<float, kCellsPerSide * kCellsPerSide> cells;
  for (int row = 0; row < kCellsPerSide; ++row) {
    const u8* upper = get_pixel(frame, 0, get_sample_position(y, 2 * row)) + frame.channel_stride;
    const u8* lower = get_pixel(frame, 0, get_sample_position(y, 2 * row + 1)) + frame.channel_stride;
    for (int col = 0; col < kCellsPerSide; ++col) {
      const auto left = columns[2 * col], right = columns[2 * col + 1];
      cells[row * kCellsPerSide + col] = float(upper[left] + upper[right] + lower[left] + lower[right]);
    }
  }
  return cells;
}

// Returns the normalized cross-correlation of the template `values` with `cells`, whose rows are `stride` apart.
float compute_correlation(const float* values, const float* cells, int stride) {
  float products[kSize] = {}, sums[kSize] = {}, square_sums[kSize] = {};
  for (int row = 0; row < kSize; ++row)
    for (int col = 0; col < kSize; ++col) {
      const float value = cells[row * stride + col] - cells[0];
      products[col] += value * values[row * kSize + col], sums[col] += value, square_sums[col] += value * value;
    }
  const auto sum_columns = [](const float* columns) { return std::accumulate(columns, columns + kSize, 0.f); };
  const float sum = sum_columns(sums);
  const float centered_square_sum = sum_columns(square_sums) - sum * sum / (kSize * kSize);
  return sum_columns(products) / std::sqrt(std::max(centered_square_sum, 1.f));
}

// Returns the subpixel offset of the vertex of the parabola through three adjacent values.
float interpolate_peak(float before, float middle, float after) {
  const float curvature = before - 2 * middle + after;
  return curvature < 0 ? std::clamp((before - after) / (2 * curvature), -1.f, 1.f) : 0;
}

}  // namespace

NccTemplate::NccTemplate(const ImageView& frame, const Box& box)
    : values_(sample_cells<kSize>(frame, box.center_x(), box.center_y(), box.size() / kSize)) {
  const float mean = std::accumulate(values_.begin(), values_.end(), 0.f) / float(values_.size());
  for (float& value : values_) value -= mean;
  const float norm = std::sqrt(std::inner_product(values_.begin(), values_.end(), values_.begin(), 1.f));
  for (float& value : values_) value /= norm;
}

NccTemplate::Match NccTemplate::match(const ImageView& frame, const Box& box) const {
  constexpr int kSearchSize = kSize + 2 * kSearchRadius;
  const float cell_size = box.size() / kSize;
  const auto cells = sample_cells<kSearchSize>(frame, box.center_x(), box.center_y(), cell_size);
  const auto correlate_at = [&](int dx, int dy) {
    return compute_correlation(values_.data(), &cells[(dy + kSearchRadius) * kSearchSize + dx + kSearchRadius],
                               kSearchSize);
  };
  int x = 0, y = 0;
  float best_correlation = correlate_at(0, 0);
  if (best_correlation > kEarlyExitCorrelation) return {0, 0, best_correlation};
  for (int dy = 1 - kSearchRadius; dy < kSearchRadius; ++dy)
    for (int dx = 1 - kSearchRadius; dx < kSearchRadius; ++dx) {
      if (dx == 0 && dy == 0) continue;
      const float correlation = correlate_at(dx, dy);
      if (correlation > best_correlation) best_correlation = correlation, x = dx, y = dy;
    }
  const float dx =
      cell_size * (float(x) + interpolate_peak(correlate_at(x - 1, y), best_correlation, correlate_at(x + 1, y)));
  const float dy =
      cell_size * (float(y) + interpolate_peak(correlate_at(x, y - 1), best_correlation, correlate_at(x, y + 1)));
  const auto matched_cells = sample_cells<kSize>(frame, box.center_x() + dx, box.center_y() + dy, cell_size);
  return {dx, dy, std::max(best_correlation, compute_correlation(values_.data(), matched_cells.data(), kSize))};
}

}  // namespace edgeface
