#include "boxes/nms.hpp"

#include <algorithm>
#include <climits>
#include <cmath>
#include <numeric>

#include "boxes/spatial_grid.hpp"

namespace edgeface {
namespace {

constexpr NmsConfig kVotingOverlap{0.45f, 1};
constexpr float kMaxContainedFraction = 0.75f;

// Kept boxes in structure-of-arrays layout, so that the compiler compares a box with all of them in a few vectors.
struct KeptBoxBlock {
  static constexpr int kCapacity = 8;

  // Unused entries are empty boxes, which overlap nothing.
  float x1[kCapacity]{}, y1[kCapacity]{}, x2[kCapacity]{}, y2[kCapacity]{}, iomin_thresholds[kCapacity]{};
  int group_indices[kCapacity]{};
  int count = 0;

  bool is_full() const { return count == kCapacity; }

  void append(const Box& box, float iomin_threshold, int group_index) {
    x1[count] = box.x1, y1[count] = box.y1, x2[count] = box.x2, y2[count] = box.y2;
    iomin_thresholds[count] = iomin_threshold;
    group_indices[count++] = group_index;
  }

  // Returns the lowest group index among the boxes that suppress `box`, or INT_MAX.
  int find_overlapping_group(const Box& box, float iou_threshold) const {
    int matches[kCapacity], match_count = 0;
#pragma GCC unroll 1
    for (int k = 0; k < kCapacity; ++k) {
      matches[k] = exceeds_overlap({x1[k], y1[k], x2[k], y2[k]}, box, {iou_threshold, iomin_thresholds[k]});
      match_count += matches[k];
    }
    return match_count ? group_indices[std::find(matches, matches + kCapacity, 1) - matches] : INT_MAX;
  }
};

}  // namespace

PooledVector<int> apply_nms(const std::vector<Detection>& detections, NmsConfig config,
                            std::vector<int>* group_indices) {
  PooledVector<int> order(detections.size()), kept_indices;
  if (group_indices) group_indices->resize(detections.size());
  if (detections.empty()) return kept_indices;
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int a, int b) {
    return detections[a].score > detections[b].score || (detections[a].score == detections[b].score && a < b);
  });
  if (std::min(config.iou_threshold, config.iomin_threshold) >= 1) {  // nothing can be suppressed
    for (std::size_t k = 0; group_indices && k < order.size(); ++k) (*group_indices)[order[k]] = int(k);
    return order;
  }
  SpatialGrid<KeptBoxBlock> grid(detections);
  for (const int i : order) {
    const Box& box = detections[i].box;
    const int new_group_index = int(kept_indices.size());
    int group_index = new_group_index;
    grid.for_each_cell(box, [&](const std::vector<KeptBoxBlock>& blocks) {
      // The blocks are in the order of their groups, so the first match is the cell's best.
      for (auto block = blocks.begin(); block != blocks.end() && block->group_indices[0] < group_index; ++block)
        group_index = std::min(group_index, block->find_overlapping_group(box, config.iou_threshold));
    });
    if (group_indices) (*group_indices)[i] = group_index;
    if (group_index < new_group_index) continue;
    kept_indices.push_back(i);
    const float iomin_threshold = detections[i].score >= config.iomin_min_score ? config.iomin_threshold : 1;
    grid.for_each_cell(box, [&](std::vector<KeptBoxBlock>& blocks) {
      if (blocks.empty() || blocks.back().is_full()) blocks.emplace_back();
      blocks.back().append(box, iomin_threshold, new_group_index);
    });
  }
  return kept_indices;
}

std::vector<int> exclude_overlapping(const std::vector<Box>& boxes, const std::vector<Box>& tracked_boxes) {
  std::vector<int> kept_indices;
  for (int i = 0; i < int(boxes.size()); ++i) {
    const auto matches = [&, box = boxes[i]](const Box& face) {
      return face.iou(box) > kFinalNms.iou_threshold ||
             face.intersection_area(box) > kMaxContainedFraction * box.area();
    };
    if (std::none_of(tracked_boxes.begin(), tracked_boxes.end(), matches)) kept_indices.push_back(i);
  }
  return kept_indices;
}

PooledVector<int> apply_nms_with_box_voting(std::vector<Detection>& detections, NmsConfig config,
                                            float inverse_temperature, float vote_weight) {
  PooledVector<int> group_indices;
  PooledVector<int> kept_indices = apply_nms(detections, config, &group_indices);
  struct Vote {
    Box offset_sum{};      // weighted offsets from the kept box
    float weight_sum = 1;  // the kept box has weight 1
  };
  PooledVector<Vote> votes(kept_indices.size());
  for (std::size_t i = 0; i < detections.size(); ++i) {
    const Detection &best = detections[kept_indices[group_indices[i]]], &other = detections[i];
    if (&best == &other || !exceeds_overlap(best.box, other.box, kVotingOverlap)) continue;
    const float weight = std::exp(inverse_temperature * (other.score - best.score));
    auto& [offset_sum, weight_sum] = votes[group_indices[i]];
    for (float Box::* edge : {&Box::x1, &Box::y1, &Box::x2, &Box::y2})
      offset_sum.*edge += weight * (other.box.*edge - best.box.*edge);
    weight_sum += weight;
  }
  for (std::size_t k = 0; k < kept_indices.size(); ++k) {
    detections[kept_indices[k]].score += vote_weight * std::log(votes[k].weight_sum);
    for (float Box::* edge : {&Box::x1, &Box::y1, &Box::x2, &Box::y2})
      detections[kept_indices[k]].box.*edge += votes[k].offset_sum.*edge / votes[k].weight_sum;
  }
  return kept_indices;
}

}  // namespace edgeface
