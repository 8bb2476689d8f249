#include "boxes/box_decoder.hpp"

#include <cmath>
#include <stdexcept>

#include "boxes/mean_shift_nms.hpp"

namespace edgeface {
namespace {

constexpr float kMinBiasedFaceSize = 12;  // pixels; the size bias is constant below it
constexpr float kMaxLogSizeDelta = 2;

enum OutputColumn { kLogit, kDeltaX, kDeltaY, kLogWidth, kLogHeight };

// Each cluster keeps the landmarks of its best member.
PooledVector<Face> cluster_by_mean_shift(const std::vector<Face>& faces) {
  std::vector<Detection> detections(faces.begin(), faces.end());
  PooledVector<Face> clusters;
  for (const int i : apply_mean_shift_nms(detections)) clusters.push_back({detections[i], faces[i].landmarks});
  return clusters;
}

}  // namespace

float SizeBias::compute(float size) const {
  return gain != 0 ? gain * std::log2(std::min(std::max(size, kMinBiasedFaceSize), max_size) / reference_size) : 0;
}

PooledVector<Face> BoxDecoder::decode(const std::vector<Box>& proposals, const float* outputs, int column_count,
                                      float logit_threshold, NmsConfig nms_config, float vote_weight,
                                      ScoreFusion fusion, const float* previous_scores) const {
  if (column_count != kBoxOutputCount && column_count != kLandmarkOutputCount)
    throw std::invalid_argument("the network output has the wrong shape: expected 5 or 15 columns");
  PooledVector<Detection> detections;
  PooledVector<std::size_t> proposal_indices;
  for (std::size_t i = 0; i < proposals.size(); ++i) {
    const float *row = outputs + i * column_count, size = proposals[i].size(aspect_ratio);
    if (!std::all_of(row, row + column_count, [](float value) { return std::abs(value) < 1e6f; }))
      throw std::invalid_argument("the network output is not finite, or has a magnitude of 1e6 or more");
    const float logit =
        fusion.fuse_logit(row[kLogit], previous_scores ? previous_scores[i] : 0) + size_bias.compute(size);
    if (logit < logit_threshold) continue;
    const auto decode_size = [&](float log_delta) {
      return size * std::exp(std::clamp(size_delta_scale * log_delta, -kMaxLogSizeDelta, kMaxLogSizeDelta));
    };
    const float center_x = proposals[i].center_x() + row[kDeltaX] * size;
    const float center_y = proposals[i].center_y() + row[kDeltaY] * size;
    const float width = aspect_ratio * decode_size(row[kLogWidth]), height = decode_size(row[kLogHeight]);
    detections.push_back({Box::from_center(center_x, center_y, width, height), logit});
    proposal_indices.push_back(i);
  }
  PooledVector<Face> faces;
  for (const int k : apply_nms_with_box_voting(detections, nms_config, 1, vote_weight)) {
    const Box& box = proposals[proposal_indices[k]];
    const float* landmark_deltas = outputs + proposal_indices[k] * column_count + kBoxOutputCount;
    Face& face = faces.emplace_back(Face{detections[k], {}});
    for (int j = 0; j < column_count - kBoxOutputCount; ++j)
      face.landmarks[j] = (j % 2 ? box.center_y() : box.center_x()) + landmark_deltas[j] * box.size(aspect_ratio);
  }
  if (nms_config.mean_shift) return cluster_by_mean_shift(faces);
  return faces;
}

std::vector<int> postprocess_detections(std::vector<Detection>& detections, float width, float height,
                                        float min_face_size, float max_face_size) {
  std::vector<int> kept_indices;
  for (std::size_t i = 0; i < detections.size(); ++i) {
    auto& [box, score] = detections[i];
    if (box.height() < min_face_size || box.height() > max_face_size) continue;
    box = {std::max(box.x1, 0.f), std::max(box.y1, 0.f), std::min(box.x2, width), std::min(box.y2, height)};
    score = 1 / (1 + std::exp(-score));
    if (box.width() >= 1 && box.height() >= 1) kept_indices.push_back(int(i));
  }
  return kept_indices;
}

}  // namespace edgeface
