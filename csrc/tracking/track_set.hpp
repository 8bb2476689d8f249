// Durations are in ticks of 1/30 s. A video without timestamps advances by one tick per frame.
#pragma once

#include <cstdint>
#include <vector>

#include "tracking/appearance.hpp"
#include "tracking/template_matching.hpp"

namespace edgeface {

// A missed track is still reported and searched for, within both of these limits.
constexpr int kMaxCoastingFrames = 2;
constexpr float kMaxCoastingTicks = 7;

// A track is tentative until its score reaches the threshold. It then has an ID and is reported, and it is confirmed
// once it has enough evidence.
struct Track {
  std::int64_t id = 0;  // 0 for a tentative track
  bool is_confirmed = false;
  float evidence = 0;         // ticks of observation, each multiplied by evidence_weight
  float evidence_weight = 0;  // from 0 to 1, by the confidence of the last detection
  Face face{};
  Box first_box{}, last_box{};           // at the first and at the last observation
  float velocity_x = 0, velocity_y = 0;  // pixels per tick
  float growth_rate = 0;                 // change of the log size per tick
  std::int64_t observation_count = 0;
  float age_ticks = 0;             // since the first observation; it stops at confirmation
  float missed_ticks = 0;          // since the last observation
  int missed_frame_count = 0;      // frames since the last observation
  float unverified_ticks = 0;      // since the last detection by the detector
  int unverified_frame_count = 0;  // frames since that detection
  NccTemplate ncc_template;        // sampled at that detection
  float quality = 0;               // of the face at that detection
  Appearance appearance;

  bool is_active() const { return missed_frame_count <= kMaxCoastingFrames && missed_ticks <= kMaxCoastingTicks; }
  // Returns the constant-velocity prediction for a frame that is `elapsed_ticks` after the previous one.
  Face predict(float elapsed_ticks) const;
};

// A face in the current frame.
struct Observation : Face {
  int track_index = -1;  // the track whose template matched, or -1 for a detection
};

struct EndedTrack {
  std::int64_t id;
  bool is_confirmed;
  std::int64_t merged_id;  // the earlier track that it was a fragment of, or 0
};

// The tracks of a video and their data association. An observation continues the track with the lowest cost in motion,
// size and appearance. As in ByteTrack, a low-confidence detection may continue a track but not start one. As in
// OC-SORT, a recovered track re-estimates its velocity from its last observation.
class TrackSet {
 public:
  // IDs are first_id + k * id_step, so that several track sets can use disjoint IDs. A track ends when it has been
  // missed for more than `max_missed_ticks`, and is confirmed when its evidence reaches `min_evidence`.
  TrackSet(std::int64_t first_id, std::int64_t id_step, float max_missed_ticks, float min_evidence = 0)
      : next_id_(first_id),
        id_step_(id_step),
        max_missed_ticks_(std::max(max_missed_ticks, float(kMaxCoastingFrames))),
        min_evidence_(min_evidence) {}

  // Returns the tracks by descending score.
  const std::vector<Track>& get_tracks() const { return tracks_; }
  // Ends every track. One that is visible with high confidence is confirmed, because it can gain no more evidence.
  void clear();

  // Starts a frame that is `elapsed_ticks` after the previous one, and ends the tracks that expired in between.
  void begin_frame(float elapsed_ticks);
  Face predict(const Track& track) const { return track.predict(elapsed_ticks_); }
  // Returns whether a track with an ID ends unless it is observed in this frame.
  bool has_expiring_track() const;

  // Returns the active tracks with an ID that none of `observations` is associated with.
  std::vector<const Track*> find_lost_tracks(const ImageView& frame,
                                             const std::vector<Observation>& observations) const;

  // Completes the frame: predicts, associates and corrects. Unmatched observations start tentative tracks, which get an
  // ID once their logit reaches `logit_threshold`.
  void update(const ImageView& frame, const std::vector<Observation>& observations, float logit_threshold);

  // Returns the tracks with an ID that ended since the previous call.
  std::vector<EndedTrack> pop_ended_tracks();

 private:
  // The association step, a greedy assignment by ascending cost. Returns each track's observation index, or -1.
  std::vector<int> associate_observations(const ImageView& frame, const std::vector<Observation>& observations,
                                          const std::vector<Appearance>& appearances) const;
  // Gives each unconfirmed track that continues a lost, confirmed track the ID of that track.
  void merge_fragments(const ImageView& frame);
  void confirm_tracks(float logit_threshold);
  bool is_expiring(const Track& track) const;
  void record_end(const Track& track);

  std::vector<Track> tracks_;
  std::vector<EndedTrack> ended_tracks_;
  std::int64_t next_id_, id_step_;
  float max_missed_ticks_, min_evidence_;
  float elapsed_ticks_ = 1;
};

}  // namespace edgeface
