#pragma once

#include <functional>

#include "tracking/motion_detector.hpp"
#include "tracking/track_set.hpp"

namespace edgeface {

// Runs the detector on the current frame. Both return the faces whose logit is at least `logit_threshold`, by
// descending score.
struct DetectorCallbacks {
  // Evaluates the tracks' predicted boxes.
  std::function<std::vector<Face>(const std::vector<Box>& predicted, float logit_threshold)> verify;
  // Searches `regions`. Faces at `tracked_boxes` may be omitted.
  std::function<std::vector<Face>(const std::vector<Region>& regions, float logit_threshold,
                                  const std::vector<Box>& tracked_boxes)>
      search;
};

// Measures an interval both in frames and in ticks.
struct IntervalTimer {
  int frame_count = 0;
  float ticks = 0;

  void advance(float elapsed_ticks) { ++frame_count, ticks += elapsed_ticks; }
  bool has_reached(const IntervalTimer& limit) const {
    return frame_count >= limit.frame_count || ticks >= limit.ticks;
  }
};

// A multi-face tracker. In every frame it follows the existing tracks by template matching, or with the detector if the
// correlation is low. Every few frames it searches the regions with motion for new faces.
class Tracker {
 public:
  explicit Tracker(TrackSet tracks) : tracks_(std::move(tracks)) {}

  // Processes one frame and returns the tracks to report, by descending score. The pointers are valid until the next
  // call. A new track needs a logit of at least `logit_threshold`. All `allowed_regions` must have the same face size
  // range. If there are none, `frame` is not read. `elapsed_ticks` is the time since the previous frame.
  std::vector<const Track*> update(const ImageView& frame, const std::vector<Region>& allowed_regions,
                                   float logit_threshold, const DetectorCallbacks& detector, float elapsed_ticks = 1);

  // Ends every track. The next frame is searched in full.
  void clear() { tracks_.clear(), motion_detector_ = {}; }
  std::vector<EndedTrack> pop_ended_tracks() { return tracks_.pop_ended_tracks(); }

 private:
  std::vector<Observation> observe_faces(const ImageView& frame, const std::vector<Region>& allowed_regions,
                                         float logit_threshold, const DetectorCallbacks& detector);
  std::vector<Observation> follow_tracks(const ImageView& frame, float logit_threshold,
                                         const DetectorCallbacks& detector) const;
  bool has_unchanged_face(const ImageView& frame) const;
  Region predict_search_region(const Track& track) const;
  std::vector<Region> select_search_regions(const ImageView& frame, const Region& size_range,
                                            const std::vector<Observation>& faces);

  TrackSet tracks_;
  MotionDetector motion_detector_;
  IntervalTimer since_entry_search_, since_motion_search_, since_person_search_, since_full_search_;
};

}  // namespace edgeface
