#pragma once

#include <cmath>
#include <vector>

#include "boxes/box.hpp"
#include "threads/pooled_vector.hpp"

namespace edgeface {

// Two boxes are duplicates if their IoU, or their IoMin (intersection over the smaller area), exceeds its threshold.
struct NmsConfig {
  float iou_threshold = 1, iomin_threshold = 1;
  float iomin_min_score = -INFINITY;  // `apply_nms` uses IoMin only for kept boxes with at least this score
  bool mean_shift = false;            // `BoxDecoder::decode` then clusters the remaining boxes by mean shift
};

// The NMS of a detector's final output.
constexpr NmsConfig kFinalNms{0.35f, 0.85f};

// Returns whether the IoU or the IoMin of `a` and `b` exceeds its threshold in `config`.
inline bool exceeds_overlap(const Box& a, const Box& b, NmsConfig config) {
  const float intersection = a.intersection_area(b);

  const float iou_limit = config.iou_threshold * (a.area() + b.area() - intersection);
  const float iomin_limit = config.iomin_threshold * std::min(a.area(), b.area());
  // A single comparison, because a branch on a nonzero intersection is hard to predict.
  return intersection > std::max(0.f, std::min(iou_limit, iomin_limit));
}

// Greedy non-maximum suppression (NMS). Returns the kept indices by descending score; ties keep the input order.
// If not null, `group_indices` receives each detection's position in the result, or that of the box that suppressed it.
PooledVector<int> apply_nms(const std::vector<Detection>& detections, NmsConfig config,
                            std::vector<int>* group_indices = nullptr);

// Returns the indices of the `boxes` that neither duplicate nor lie mostly inside one of `tracked_boxes`.
std::vector<int> exclude_overlapping(const std::vector<Box>& boxes, const std::vector<Box>& tracked_boxes);

// Applies NMS, then replaces each kept box with the mean of its group's closely overlapping boxes, weighted by
// exp(inverse_temperature * score). Its score increases by vote_weight * log(group weight / its weight). Returns the
// kept indices, ordered by the scores before voting.
PooledVector<int> apply_nms_with_box_voting(std::vector<Detection>& detections, NmsConfig config,
                                            float inverse_temperature, float vote_weight = 0);

}  // namespace edgeface
