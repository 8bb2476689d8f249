#include "boxes/mean_shift_nms.hpp"

#include <cmath>

#include "boxes/nms.hpp"
#include "boxes/score_map.hpp"
#include "boxes/spatial_grid.hpp"

namespace edgeface {
namespace {

constexpr NmsConfig kMeanShiftKernel{0.45f, 1}, kPeakNms{0.3f, 0.5f};
constexpr float kTemperature = 1.5f;  // a box's weight is exp(logit / kTemperature)
constexpr int kMaxIterations = 8, kScoreMapSize = 48;

// The boxes within the kernel of a mode, with their weights as scores.
struct Cluster {
  std::vector<int> indices;
  std::vector<Detection> weighted;
  int best_index = 0;

  Box compute_mean_box() const {
    double weight_sum = 0, edges[4] = {};
    for (const auto& [box, weight] : weighted) {
      weight_sum += weight;
      int k = 0;
      for (const double edge : {box.x1, box.y1, box.x2, box.y2}) edges[k++] += weight * edge;
    }
    return {float(edges[0] / weight_sum), float(edges[1] / weight_sum), float(edges[2] / weight_sum),
            float(edges[3] / weight_sum)};
  }
};

Cluster find_cluster(const Box& mode, const std::vector<Detection>& detections, SpatialGrid<int>& grid) {
  Cluster cluster;
  grid.for_each_cell(mode, [&](const std::vector<int>& indices) {
    for (const int i : indices)
      if (exceeds_overlap(mode, detections[i].box, kMeanShiftKernel)) cluster.indices.push_back(i);
  });
  if (cluster.indices.empty()) return cluster;
  std::sort(cluster.indices.begin(), cluster.indices.end());
  cluster.best_index = *std::max_element(cluster.indices.begin(), cluster.indices.end(),
                                         [&](int a, int b) { return detections[a].score < detections[b].score; });
  for (const int i : cluster.indices)
    cluster.weighted.push_back(
        {detections[i].box, std::exp((detections[i].score - detections[cluster.best_index].score) / kTemperature)});
  return cluster;
}

}  // namespace

std::vector<int> apply_mean_shift_nms(std::vector<Detection>& detections) {
  if (detections.empty()) return {};
  SpatialGrid<int> grid(detections);
  for (int i = 0; i < int(detections.size()); ++i) {
    const Box center = Box::from_center(detections[i].box.center_x(), detections[i].box.center_y(), 0, 0);
    grid.for_each_cell(center, [&](std::vector<int>& indices) { indices.push_back(i); });
  }
  std::vector<Detection> peaks;
  std::vector<int> best_indices;
  for (const int seed : apply_nms(detections, kMeanShiftKernel)) {
    Cluster cluster = find_cluster(detections[seed].box, detections, grid);
    if (cluster.indices.empty()) continue;  // an empty box
    for (int iteration = 0; iteration < kMaxIterations; ++iteration) {
      Cluster shifted = find_cluster(cluster.compute_mean_box(), detections, grid);
      if (shifted.indices.empty() || shifted.indices == cluster.indices) break;
      cluster = std::move(shifted);
    }
    const Box bounds = compute_bounds(cluster.weighted), mode = cluster.compute_mean_box();
    const float cell_size = std::max(bounds.width(), bounds.height()) / kScoreMapSize;
    const auto [peak, peak_value] = ScoreMap(cluster.weighted, bounds, cell_size).find_peak();
    peaks.push_back({Box::from_center(peak.x1, peak.y1, mode.width(), mode.height()),
                     detections[cluster.best_index].score + kTemperature * std::log(std::max(peak_value, 1.f))});
    best_indices.push_back(cluster.best_index);
  }
  std::vector<int> kept_indices;
  std::vector<bool> is_used(detections.size());
  for (const int k : apply_nms(peaks, kPeakNms))
    if (!is_used[best_indices[k]]) {
      is_used[best_indices[k]] = true;
      detections[kept_indices.emplace_back(best_indices[k])] = peaks[k];
    }
  return kept_indices;
}

}  // namespace edgeface
