#include "tracking/tracker.hpp"

#include "boxes/nms.hpp"

namespace edgeface {
namespace {

// The interval between searches of the motion that no tracked person explains, where most new faces appear.
constexpr IntervalTimer kEntrySearchInterval{3, 5.5f};
// That search is skipped for motion of fewer blocks, which is too small for a head with shoulders.
constexpr int kMinEntryBlockCount = 8;
// It attributes motion within this many face sizes of a tracked face to that person.
constexpr float kHeadMargin = 0.7f;
// The interval between searches of the motion outside the tracked faces and bodies, such as next to a head.
constexpr IntervalTimer kMotionSearchInterval{6, 14};
// The interval between searches of all motion. This bounds the detection latency of a face in front of a body.
constexpr IntervalTimer kPersonSearchInterval{12, 29};
// The interval between searches of the whole frame, regardless of motion.
constexpr IntervalTimer kFullSearchInterval{90, 150};
// The evidence for an unconfirmed track comes from the detector, so its template is trusted only this long.
constexpr float kMaxUnconfirmedTemplateTicks = 5;
// A face that matches its track this closely in both template and appearance disproves a scene cut.
constexpr float kUnchangedCorrelation = 0.8f, kUnchangedAppearanceDistance = 0.8f;
// The maximum number of lost tracks that get their own search region in one frame.
constexpr std::size_t kMaxLostTrackSearches = 4;
// Subtracted from logit_threshold for detections that continue a track or start a tentative track.
constexpr float kLogitHysteresis = 1;

// Returns whether a template match with this correlation may replace the detector for `track`.
bool can_skip_verification(const Track& track, float correlation) {
  if (!track.is_confirmed && track.unverified_ticks >= kMaxUnconfirmedTemplateTicks) return false;
  const int max_unverified_frames = correlation > 0.975f ? 30 : correlation > 0.9f ? 8 : 0;
  return track.unverified_frame_count < max_unverified_frames;
}

// Returns the area below `face` in which motion is attributed to that person's body and arms.
Box estimate_body_area(const Box& face) {
  const float size = face.size(), x = face.center_x();
  return {x - 2.5f * size, face.y2 + size / 4, x + 2.5f * size, face.y2 + 9 * size};
}

int get_motion_block_size(const Region& size_range) { return int(size_range.min_face_size / 2); }

// Appends the `new_faces` that do not duplicate one of `observations`.
void append_new_faces(std::vector<Observation>& observations, const std::vector<Face>& new_faces) {
  if (new_faces.empty()) return;
  std::vector<Detection> candidates(observations.begin(), observations.end());
  for (Detection& candidate : candidates) candidate.score = 1e9f;  // existing observations take priority in NMS
  candidates.insert(candidates.end(), new_faces.begin(), new_faces.end());
  const int existing_count = int(observations.size());
  for (const int i : apply_nms(candidates, kFinalNms))
    if (i >= existing_count) observations.push_back({new_faces[i - existing_count]});
}

std::vector<Region> intersect_regions(const std::vector<Region>& regions, const std::vector<Region>& allowed_regions) {
  std::vector<Region> intersections;
  for (const Region& region : regions)
    for (const Region& zone : allowed_regions)
      if (region.box.intersection_area(zone.box) > 0)
        intersections.push_back({region.box.intersect(zone.box), region.min_face_size, region.max_face_size});
  return intersections;
}

}  // namespace

std::vector<const Track*> Tracker::update(const ImageView& frame, const std::vector<Region>& allowed_regions,
                                          float logit_threshold, const DetectorCallbacks& detector,
                                          float elapsed_ticks) {
  tracks_.begin_frame(elapsed_ticks);
  if (!allowed_regions.empty())
    for (IntervalTimer* timer :
         {&since_entry_search_, &since_motion_search_, &since_person_search_, &since_full_search_})
      timer->advance(elapsed_ticks);
  const std::vector<Observation> observations = allowed_regions.empty()
                                                    ? std::vector<Observation>()
                                                    : observe_faces(frame, allowed_regions, logit_threshold, detector);
  tracks_.update(frame, observations, logit_threshold);
  std::vector<const Track*> reported;
  for (const Track& track : tracks_.get_tracks()) {
    const auto occludes = [&](const Face& other) { return other.box.iou(track.face.box) > kFinalNms.iou_threshold; };
    if (!track.id || !track.is_active()) continue;
    const bool is_occluded =
        track.missed_frame_count && std::any_of(observations.begin(), observations.end(), occludes);
    if (!is_occluded) reported.push_back(&track);
  }
  return reported;
}

std::vector<Observation> Tracker::observe_faces(const ImageView& frame, const std::vector<Region>& allowed_regions,
                                                float logit_threshold, const DetectorCallbacks& detector) {
  std::vector<Observation> faces;
  const bool is_resized = motion_detector_.is_resized(frame);
  if (motion_detector_.detect_scene_cut(frame)) {
    // A light that is switched, or a person close to the lens, changes most of the frame too.
    if (is_resized || !has_unchanged_face(frame)) tracks_.clear();
    since_entry_search_ = since_motion_search_ = since_person_search_ = since_full_search_ = {};
    motion_detector_.detect_motion(frame, get_motion_block_size(allowed_regions[0]));
    for (const Face& face : detector.search(allowed_regions, logit_threshold, {})) faces.push_back({face});
    return faces;
  }
  logit_threshold -= kLogitHysteresis;
  faces = follow_tracks(frame, logit_threshold, detector);
  std::vector<Region> regions = select_search_regions(frame, allowed_regions[0], faces);
  const std::vector<const Track*> lost_tracks = tracks_.find_lost_tracks(frame, faces);
  for (std::size_t i = 0; i < std::min(lost_tracks.size(), kMaxLostTrackSearches); ++i)
    regions.push_back(predict_search_region(*lost_tracks[i]));
  const bool is_camera_jump = lost_tracks.size() > std::max(kMaxLostTrackSearches, faces.size());
  regions = is_camera_jump ? allowed_regions : intersect_regions(regions, allowed_regions);
  if (regions.empty()) return faces;

  std::vector<Box> tracked_boxes;
  for (const Face& face : faces) tracked_boxes.push_back(face.box);
  append_new_faces(faces, detector.search(regions, logit_threshold, tracked_boxes));
  return faces;
}

std::vector<Observation> Tracker::follow_tracks(const ImageView& frame, float logit_threshold,
                                                const DetectorCallbacks& detector) const {
  std::vector<Observation> faces;
  std::vector<Box> unverified_boxes, lost_boxes;
  const Box frame_box{0, 0, float(frame.width), float(frame.height)};
  const bool is_entry_search_due = since_entry_search_.has_reached(kEntrySearchInterval);
  const std::vector<Track>& tracks = tracks_.get_tracks();
  for (int track_index = 0; track_index < int(tracks.size()); ++track_index) {
    const Track& track = tracks[track_index];
    const Face predicted = tracks_.predict(track);
    if (!track.is_active()) {
      // The search often misses a small or turned face that the last stage accepts at its predicted box.
      const bool is_in_frame = predicted.box.intersection_area(frame_box) > predicted.box.area() / 2;
      if (track.is_confirmed && is_in_frame && is_entry_search_due) lost_boxes.push_back(predicted.box);
      continue;
    }
    const NccTemplate::Match match = track.ncc_template.match(frame, predicted.box);
    const Face matched = predicted.translate(match.dx, match.dy);
    const auto is_duplicate = [&](const Face& other) { return exceeds_overlap(other.box, matched.box, kFinalNms); };
    if (can_skip_verification(track, match.correlation) && std::none_of(faces.begin(), faces.end(), is_duplicate))
      faces.push_back({matched, track_index});
    else
      unverified_boxes.push_back(predicted.box);
  }
  if (!unverified_boxes.empty()) append_new_faces(faces, detector.verify(unverified_boxes, logit_threshold));
  if (!lost_boxes.empty()) append_new_faces(faces, detector.verify(lost_boxes, logit_threshold + kLogitHysteresis));
  return faces;
}

bool Tracker::has_unchanged_face(const ImageView& frame) const {
  const std::vector<Track>& tracks = tracks_.get_tracks();
  return std::any_of(tracks.begin(), tracks.end(), [&](const Track& track) {
    const Box predicted = tracks_.predict(track).box;
    return track.is_active() && track.ncc_template.match(frame, predicted).correlation > kUnchangedCorrelation &&
           track.appearance.compute_distance(Appearance(frame, predicted)) < kUnchangedAppearanceDistance;
  });
}

// Returns the search region of a lost track. The face may have reversed, and its velocity is unknown after one
// observation.
Region Tracker::predict_search_region(const Track& track) const {
  const float scale = track.observation_count == 1 ? 5 : 2.5f;
  const Face predicted = tracks_.predict(track);
  const float travel_x = predicted.box.center_x() - track.last_box.center_x();
  const float travel_y = predicted.box.center_y() - track.last_box.center_y();
  const Face reversed = predicted.translate(-2 * travel_x, -2 * travel_y);
  Region region = Region::from_face(predicted.box, scale);
  region.box = region.box.enclose(Region::from_face(reversed.box, scale).box);
  return region;
}

// Returns the regions of the searches that are due. They contain the center of each face that overlaps a block with
// motion.
std::vector<Region> Tracker::select_search_regions(const ImageView& frame, const Region& size_range,
                                                   const std::vector<Observation>& faces) {
  const bool is_person_search_due =
      since_person_search_.has_reached(kPersonSearchInterval) || tracks_.has_expiring_track();
  const bool is_motion_search_due = is_person_search_due || since_motion_search_.has_reached(kMotionSearchInterval);
  if (!is_motion_search_due && !since_entry_search_.has_reached(kEntrySearchInterval)) return {};
  since_entry_search_ = {};
  if (is_motion_search_due) since_motion_search_ = {};
  std::vector<Box> excluded_boxes;
  if (is_person_search_due) {
    since_person_search_ = {};
  } else {
    for (const Face& face : faces) {
      excluded_boxes.push_back(face.box.expand(is_motion_search_due ? 0 : kHeadMargin * face.box.size()));
      excluded_boxes.push_back(estimate_body_area(face.box));
    }
  }
  const std::vector<Box> clusters = motion_detector_.detect_motion(
      frame, get_motion_block_size(size_range), excluded_boxes, is_motion_search_due ? 1 : kMinEntryBlockCount);
  const float min_size = size_range.min_face_size, max_size = size_range.max_face_size;
  if (is_motion_search_due && since_full_search_.has_reached(kFullSearchInterval)) {
    since_full_search_ = {};
    return {{{0, 0, float(frame.width), float(frame.height)}, min_size, max_size}};
  }
  if (clusters.empty()) return {};
  // A new face changes the blocks under its center. The margins cover a face that emerges from an occlusion.
  const float split_size = std::min(3 * min_size, max_size);
  std::vector<Region> regions;
  Box bounds = clusters[0];
  for (const Box& cluster : clusters) {
    regions.push_back({cluster.expand(0.4f * min_size), min_size, split_size});
    bounds = bounds.enclose(cluster);
  }
  if (split_size < max_size) regions.push_back({bounds.expand(split_size / 2), split_size, max_size});
  return regions;
}

}  // namespace edgeface
