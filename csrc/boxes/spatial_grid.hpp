#pragma once

#include <cmath>
#include <vector>

#include "boxes/box.hpp"
#include "threads/pooled_vector.hpp"

namespace edgeface {

// A uniform grid with a list of items in each cell. A box is compared only with its neighbors, so NMS of a crowd takes
// linear time.
template <class Item>
class SpatialGrid {
 public:
  explicit SpatialGrid(const std::vector<Detection>& detections)
      : cells_per_side_(1 + int(std::sqrt(double(detections.size()) / 64))),
        cells_(std::size_t(cells_per_side_ * cells_per_side_)),
        bounds_(compute_bounds(detections)) {}

  // Calls visitor(items) for each cell that `box` intersects.
  template <class Visitor>
  void for_each_cell(const Box& box, Visitor visitor) {
    if (cells_per_side_ == 1) return visitor(cells_[0]);
    const auto get_cell_index = [&](double coordinate, double begin, double end) {
      return int(
          std::clamp((coordinate - begin) / std::max(end - begin, 1e-6) * cells_per_side_, 0.0, cells_per_side_ - 1.0));
    };
    const int left = get_cell_index(box.x1, bounds_.x1, bounds_.x2),
              right = get_cell_index(box.x2, bounds_.x1, bounds_.x2);
    for (int y = get_cell_index(box.y1, bounds_.y1, bounds_.y2),
             bottom = get_cell_index(box.y2, bounds_.y1, bounds_.y2);
         y <= bottom; ++y)
      for (int x = left; x <= right; ++x) visitor(cells_[std::size_t(y * cells_per_side_ + x)]);
  }

 private:
  int cells_per_side_;
  PooledVector<PooledVector<Item>> cells_;
  Box bounds_;
};

}  // namespace edgeface
