#include "images/distance_transform.hpp"

#include <algorithm>
#include <limits>
#include <vector>

namespace edgeface {
namespace {

// The upper envelope of one parabola per position of a line (Felzenszwalb and Huttenlocher).
class ParabolaEnvelope {
 public:
  explicit ParabolaEnvelope(int max_length) : peaks_(std::size_t(max_length)), starts_(std::size_t(max_length)) {}

  // Calls write(position, max_score, argmax) for each of `count` positions.
  template <class Writer>
  void transform_line(const float* scores, int stride, int count, DeformationCost cost, Writer write) {
    int last = 0;
    peaks_[0] = 0;
    starts_[0] = -std::numeric_limits<double>::infinity();
    for (int q = 1; q < count; ++q) {
      const auto compute_intersection = [&](int p) {
        return (q + p) / 2.0 + (double(scores[p * stride]) - scores[q * stride]) / (2.0 * cost.stiffness * (q - p));
      };
      double start;
      while ((start = compute_intersection(peaks_[last])) <= starts_[last]) --last;
      peaks_[++last] = q;
      starts_[last] = start;
    }
    for (int p = 0, k = 0; p < count; ++p) {
      const float anchor_position = float(p) + cost.anchor;
      while (k < last && starts_[k + 1] < anchor_position) ++k;
      const float displacement = float(peaks_[k]) - anchor_position;
      write(p, scores[peaks_[k] * stride] - cost.stiffness * displacement * displacement, peaks_[k]);
    }
  }

 private:
  std::vector<int> peaks_;
  std::vector<double> starts_;
};

}  // namespace

void compute_distance_transform(const float* scores, int cols, int rows, DeformationCost cost_x, DeformationCost cost_y,
                                float* pooled, int* part_positions) {
  ParabolaEnvelope envelope(std::max(cols, rows));
  std::vector<float> row_maxima(std::size_t(cols) * rows);
  std::vector<int> columns(row_maxima.size());
  for (int y = 0; y < rows; ++y)
    envelope.transform_line(scores + y * cols, 1, cols, cost_x, [&](int x, float max_score, int col) {
      row_maxima[y * cols + x] = max_score, columns[y * cols + x] = col;
    });
  for (int x = 0; x < cols; ++x)
    envelope.transform_line(&row_maxima[x], cols, rows, cost_y, [&](int y, float max_score, int row) {
      pooled[y * cols + x] = max_score;
      part_positions[2 * (y * cols + x)] = columns[row * cols + x];
      part_positions[2 * (y * cols + x) + 1] = row;
    });
}

}  // namespace edgeface
