// Verification of proposals by a network: crop, run, fuse the scores, decode the boxes and apply NMS.
#pragma once

#include <memory>
#include <optional>

#include "boxes/box_decoder.hpp"
#include "images/crops.hpp"
#include "networks/network.hpp"

namespace edgeface {

// Runs `network` on the normalized crop of each xyxy box, and returns the outputs of each crop in turn.
PooledVector<float> run_network_on_crops(const Network& network, const CropSpec& crop_spec, const Pyramid& pyramid,
                                         const std::vector<Box>& boxes, int thread_count);

// The scores in [min_score, max_score) are uncertain.
struct UncertainRange {
  float min_score, max_score;

  bool contains(float score) const { return score >= min_score && score < max_score; }
};

struct VerificationStep {
  std::shared_ptr<const Network> network;
  CropSpec crop_spec;
  BoxDecoder decoder;
  NmsConfig nms_config;
  ScoreFusion fusion;
  // The minimum score. If unset, it is the caller's threshold plus `threshold_offset`.
  std::optional<double> logit_threshold;
  double threshold_offset = 0;
  bool with_landmarks = false;
  float box_scale = 1;  // enlarges each proposal about its center before it is cropped
  // If set, the network runs only on these proposals. The others keep their boxes, scores and landmarks.
  std::optional<UncertainRange> uncertain_range;

  // Returns the `proposals` that the network confirms, with their new boxes and scores, by descending score.
  PooledVector<Face> run(const Pyramid& pyramid, const std::vector<Face>& proposals, double caller_logit_threshold,
                         int thread_count) const;
};

}  // namespace edgeface
