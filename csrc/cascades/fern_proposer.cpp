#include "cascades/fern_proposer.hpp"

#include "boxes/nms.hpp"

namespace edgeface {

std::vector<Detection> FernProposer::propose(const Pyramid& pyramid, const std::vector<Region>& regions,
                                             double min_face_size, int thread_count) const {
  constexpr float kVotingInverseTemperature = 0.5f;
  std::vector<Detection> detections;
  for (const ScanPass& pass : passes) {
    ScaleSchedule schedule = pass.schedule;
    schedule.first_face_size *= min_face_size, schedule.large_face_size *= min_face_size;
    for (const Detection& window :
         pass.scanner.scan(pyramid, regions, schedule, pass.rejection_thresholds, thread_count))
      detections.push_back({window.box, (window.score - pass.score_offset) / pass.score_scale});
  }
  const std::vector<int> kept_indices =
      apply_nms_with_box_voting(detections, {iou_threshold, 1}, kVotingInverseTemperature);
  return select_by_index(detections, kept_indices);
}

}  // namespace edgeface
