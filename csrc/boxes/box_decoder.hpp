// Box decoding, score fusion and postprocessing of model outputs.
#pragma once

#include "boxes/nms.hpp"

namespace edgeface {

// A logit bias that compensates for the greater number of small windows. It increases by `gain` per doubling of the
// face size up to `max_size`, and is zero at `reference_size`. Sizes are in pixels.
struct SizeBias {
  float gain, max_size, reference_size;

  float compute(float size) const;
};

// Score fusion: the weighted sum of the current step's logit and the previous step's score of the same proposal.
struct ScoreFusion {
  float current_weight = 1, previous_weight = 0;

  float fuse_logit(float logit, float previous_score) const {
    return current_weight * logit + (previous_weight != 0 ? previous_weight * previous_score : 0);
  }
};

// Decodes bounding-box regression outputs. A row is (logit, dx, dy, log width, log height), optionally followed by five
// (x, y) landmark offsets. All are relative to the proposal's center and size.
struct BoxDecoder {
  static constexpr int kBoxOutputCount = 5, kLandmarkOutputCount = kBoxOutputCount + int(Landmarks().size());

  float aspect_ratio;
  SizeBias size_bias;
  float size_delta_scale = 1;  // multiplies the log width and log height

  // Decodes the (proposals.size(), column_count) `outputs` whose fused logit is at least `logit_threshold`, and applies
  // NMS with box voting. Returns xyxy boxes and landmarks in the proposals' coordinates. `previous_scores`, if not
  // null, has one score for each proposal.
  PooledVector<Face> decode(const std::vector<Box>& proposals, const float* outputs, int column_count,
                            float logit_threshold, NmsConfig nms_config, float vote_weight, ScoreFusion fusion = {},
                            const float* previous_scores = nullptr) const;
};

// Clips the boxes to the `width` x `height` frame and converts logits to confidences, in place. Returns the indices of
// the detections whose unclipped height is in [min_face_size, max_face_size] and that are inside the frame by at least
// one pixel.
std::vector<int> postprocess_detections(std::vector<Detection>& detections, float width, float height,
                                        float min_face_size, float max_face_size);

}  // namespace edgeface
