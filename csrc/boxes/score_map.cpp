#include "boxes/score_map.hpp"

#include <cmath>
#include <stdexcept>

#include "boxes/nms.hpp"
#include "images/integral.hpp"

namespace edgeface {
namespace {

constexpr double kMaxCellCount = 1 << 29;
constexpr float kSizeRatio = 1.2f;
constexpr double kMinRelativeContrast = 0.1;  // as a fraction of the box's mean
constexpr float kPeakFraction = 0.9f;         // cells above this fraction of the maximum belong to the peak

}  // namespace

ScoreMap::ScoreMap(const std::vector<Detection>& detections, const Box& bounds, float cell_size)
    : bounds_(bounds), cell_size_(cell_size) {
  const double cols = std::max(std::ceil(bounds.width() / cell_size), 1.f),
               rows = std::max(std::ceil(bounds.height() / cell_size), 1.f);
  if (!(cols * rows <= kMaxCellCount))
    throw std::invalid_argument("the score map is too large: it would exceed 2^29 cells");
  cols_ = int(cols), rows_ = int(rows);
  // Each box adds a delta at its four corners. The integral image of the deltas is the map.
  const std::size_t width = std::size_t(cols_) + 1, height = std::size_t(rows_) + 1;
  std::vector<double> corner_deltas(width * height), sums((width + 1) * (height + 1));
  for (const auto& [box, score] : detections) {
    const auto get_cell_index = [&](float coordinate, float origin, double max_index) {
      return std::size_t(std::clamp<double>((coordinate - origin) / cell_size + 0.5, 0, max_index));
    };
    const std::size_t left = get_cell_index(box.x1, bounds.x1, cols), right = get_cell_index(box.x2, bounds.x1, cols);
    const std::size_t top = get_cell_index(box.y1, bounds.y1, rows) * width,
                      bottom = get_cell_index(box.y2, bounds.y1, rows) * width;
    corner_deltas[top + left] += score, corner_deltas[top + right] -= score;
    corner_deltas[bottom + left] -= score, corner_deltas[bottom + right] += score;
  }
  compute_integral_image(corner_deltas.data(), width, height, sums.data());
  values_.reserve(std::size_t(cols_) * rows_);
  for (std::size_t y = 1; y < height; ++y)
    for (std::size_t x = 1; x < width; ++x) values_.push_back(float(std::max(sums[y * (width + 1) + x], 0.0)));
}

Detection ScoreMap::find_peak() const {
  const float max_value = *std::max_element(values_.begin(), values_.end());
  float x = 0, y = 0, count = 0;
  for (int i = 0; i < cols_ * rows_; ++i)
    if (values_[i] >= kPeakFraction * max_value) x += float(i % cols_), y += float(i / cols_), ++count;
  return {Box::from_center(bounds_.x1 + (x / count + 0.5f) * cell_size_, bounds_.y1 + (y / count + 0.5f) * cell_size_,
                           0, 0),
          max_value};
}

std::vector<Detection> ScoreMap::find_omega_peaks(float min_face_size, float min_score, float aspect_ratio) const {
  std::vector<double> sums(std::size_t(cols_ + 1) * (rows_ + 1));
  compute_integral_image(values_.data(), std::size_t(cols_), std::size_t(rows_), sums.data());
  const auto sum_rectangle = [&](int x, int y, int width, int height) {
    const auto get_sum = [&](int col, int row) {
      return sums[std::size_t(std::clamp(row, 0, rows_)) * (cols_ + 1) + std::clamp(col, 0, cols_)];
    };
    return get_sum(x + width, y + height) - get_sum(x, y + height) - get_sum(x + width, y) + get_sum(x, y);
  };
  const auto compute_omega = [&](int x, int y, int width, int height) {
    return std::pow(sum_rectangle(x, y, width, height), 2) / (double(width) * height);
  };
  std::vector<Detection> peaks;
  for (float size = std::max(min_face_size / cell_size_, 4.f); size <= kSizeRatio * float(rows_); size *= kSizeRatio) {
    const int height = int(size + 0.5f), width = int(size * aspect_ratio + 0.5f), step = std::max(height / 8, 1);
    for (int y = 0; y <= std::max(rows_ - height + step - 1, 0); y += step)
      for (int x = 0; x <= std::max(cols_ - width + step - 1, 0); x += step) {
        const double mean = sum_rectangle(x, y, width, height) / (double(width) * height);
        if (mean < min_score) continue;
        const int margin = (height + 3) / 4;
        const double surround_sum = sum_rectangle(x - margin, y - margin, width + 2 * margin, height + 2 * margin);
        const double contrast = mean - surround_sum / (double(width + 2 * margin) * (height + 2 * margin));
        const double omega = compute_omega(x, y, width, height);
        bool is_peak = contrast >= std::max(double(min_score), kMinRelativeContrast * mean);
        for (int k = 0; k < 9 && is_peak; ++k)
          is_peak = compute_omega(x + (k % 3 - 1) * step, y + (k / 3 - 1) * step, width, height) <= omega;
        const float left = bounds_.x1 + float(x) * cell_size_, top = bounds_.y1 + float(y) * cell_size_;
        if (is_peak)
          peaks.push_back(
              {{left, top, left + float(width) * cell_size_, top + float(height) * cell_size_}, float(contrast)});
      }
  }
  return peaks;
}

std::vector<Detection> find_omega_boxes(const std::vector<Detection>& detections, float min_face_size, float min_score,
                                        float aspect_ratio) {
  if (!(min_face_size >= 1 && min_score > 0))
    throw std::invalid_argument("min_face_size must be at least 1 and min_score must be positive");
  if (detections.empty()) return {};
  const auto peaks = ScoreMap(detections, compute_bounds(detections), min_face_size / 6)
                         .find_omega_peaks(min_face_size, min_score, aspect_ratio);
  return select_by_index(peaks, apply_nms(peaks, {0.5f, 1}));
}

}  // namespace edgeface
