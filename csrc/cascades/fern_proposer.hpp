#pragma once

#include "cascades/fern_scanner.hpp"

namespace edgeface {

// A scan whose schedule is in multiples of the minimum face size. Scores are normalized to (score - score_offset) /
// score_scale, so that passes are comparable.
struct ScanPass {
  FernScanner scanner;
  ScaleSchedule schedule;
  std::vector<std::int16_t> rejection_thresholds;
  float score_offset, score_scale;
};

struct FernProposer {
  std::vector<ScanPass> passes;
  float iou_threshold;

  // Returns the xyxy proposals of all passes, after NMS with box voting at `iou_threshold`, by descending score.
  std::vector<Detection> propose(const Pyramid& pyramid, const std::vector<Region>& regions, double min_face_size,
                                 int thread_count) const;
};

}  // namespace edgeface
