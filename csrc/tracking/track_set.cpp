#include "tracking/track_set.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "tracking/face_quality.hpp"

namespace edgeface {
namespace {

// Residuals of this many face sizes are treated as motion and get gain 1. Smaller ones are partly noise.
constexpr float kMotionResidual = 0.08f, kResizeResidual = 0.25f;
constexpr float kMinGain = 0.15f, kVelocityGain = 0.4f, kVelocityDecay = 0.95f;
constexpr float kGrowthTimeConstant = 15;  // ticks
constexpr float kGatedCost = 1e9f;         // the cost of a pair that must not be associated

// Weights and penalties of the association cost.
constexpr float kMaxMotionCost = 1.5f, kSizeWeight = 0.5f, kAppearanceWeight = 1.5f;
constexpr float kStopPenalty = 0.3f, kTentativePenalty = 0.5f, kUnconfirmedPenalty = 0.15f, kInactivePenalty = 0.2f;

// A face that left the frame may return within this many face sizes of where it left.
constexpr float kReentryRadius = 1.5f;
// Velocity and growth are extrapolated for at most this long.
constexpr float kMaxExtrapolationTicks = 30;

// An unconfirmed track is compared with the lost tracks once its appearance is the mean of several observations.
constexpr int kMinFragmentObservations = 3;
constexpr float kMaxFragmentAppearanceDistance = 1.2f;

// The evidence weight rises linearly between these logits, which are confidences of 0.62 and 0.92.
constexpr float kWeakLogit = 0.5f, kStrongLogit = 2.5f, kMinEvidenceWeight = 0.05f;
// Subtracted from the logit of a face on another person's torso, which is often a pattern on their clothes.
constexpr float kTorsoLogitPenalty = 1;
// Limits the evidence of one observation, so that a single frame after dropped ones confirms nothing.
constexpr float kMaxEvidenceTicks = 7;
constexpr float kMinFinalEvidenceWeight = 0.5f;  // confirms a track when its scene ends
// A longer interval between two frames ends every track, unless max_missed_ticks is longer still.
constexpr float kMaxFrameIntervalTicks = 150;
// Absorbs the rounding of timestamps in comparisons with max_missed_ticks.
constexpr float kTickTolerance = 0.1f;

// The correction step of an alpha-beta filter whose gain increases with the residual, so static faces do not jitter and
// moving faces do not lag.
void correct_state(Track& track, const Face& observed, float elapsed_ticks) {
  const float gap_ticks = track.missed_ticks + elapsed_ticks;
  const Box predicted = track.face.box;
  const auto compute_gain = [&](float dx, float dy, float full_gain_residual) {
    return std::min(kMinGain + std::sqrt(dx * dx + dy * dy) / (full_gain_residual * predicted.size()), 1.f);
  };
  const float dx = observed.box.center_x() - predicted.center_x(), dy = observed.box.center_y() - predicted.center_y();
  const float dw = observed.box.width() - predicted.width(), dh = observed.box.height() - predicted.height();
  const float position_gain = compute_gain(dx, dy, kMotionResidual), size_gain = compute_gain(dw, dh, kResizeResidual);
  track.face.box =
      Box::from_center(predicted.center_x() + position_gain * dx, predicted.center_y() + position_gain * dy,
                       predicted.width() + size_gain * dw, predicted.height() + size_gain * dh);
  track.face.score = observed.score;
  // After a gap, or a first displacement above the noise, the velocity is re-estimated from the last observation.
  const bool reset_velocity = track.missed_frame_count > 0 || (track.observation_count == 1 && position_gain == 1);
  const float decay = reset_velocity ? 1 : kVelocityDecay;
  const float velocity_gain = (reset_velocity ? 1 : kVelocityGain) * position_gain / std::max(gap_ticks, 0.5f);
  const float growth = std::log(track.face.box.size() / predicted.size());
  track.growth_rate += (growth - track.growth_rate * gap_ticks) / std::max(kGrowthTimeConstant, gap_ticks);
  track.velocity_x = decay * track.velocity_x + velocity_gain * dx;
  track.velocity_y = decay * track.velocity_y + velocity_gain * dy;
  Landmarks& landmarks = track.face.landmarks;
  for (std::size_t i = 0; i < landmarks.size(); i += 2) {
    const float residual_x = observed.landmarks[i] - landmarks[i],
                residual_y = observed.landmarks[i + 1] - landmarks[i + 1];
    const float landmark_gain = compute_gain(residual_x, residual_y, kMotionResidual);
    landmarks[i] += landmark_gain * residual_x, landmarks[i + 1] += landmark_gain * residual_y;
  }
}

void record_observation(Track& track) {
  track.last_box = track.face.box;
  track.missed_frame_count = 0, track.missed_ticks = 0;
  ++track.observation_count;
}

void record_detection(Track& track, const ImageView& frame, const Face& observed, const Appearance& appearance) {
  track.unverified_frame_count = 0, track.unverified_ticks = 0;
  track.ncc_template = NccTemplate(frame, track.face.box);
  track.appearance.update(appearance);
  track.quality = compute_face_quality(frame, observed);
}

// How well a box continues the motion of a track.
struct MotionFit {
  float residual;      // from the constant-velocity prediction, in face sizes
  float displacement;  // from the last observation, in face sizes
  float gate_radius;   // in face sizes
  float size_change;   // 1 is the tolerance
  bool is_reachable;
};

// Compares `box` with where `track` should be `gap_ticks` after its last observation.
MotionFit compute_motion_fit(const ImageView& frame, const Track& track, const Box& box, float gap_ticks) {
  const Box& last = track.last_box;
  const float size = last.size(), horizon_ticks = std::min(gap_ticks, kMaxExtrapolationTicks);
  const float dx = box.center_x() - last.center_x(), dy = box.center_y() - last.center_y();
  const float travel_x = track.velocity_x * horizon_ticks, travel_y = track.velocity_y * horizon_ticks;
  MotionFit fit{};
  fit.residual = std::hypot(dx - travel_x, dy - travel_y) / size;
  fit.displacement = std::hypot(dx, dy) / size;
  const float unknown_velocity_margin = track.observation_count == 1 ? 1.2f : 0;
  fit.gate_radius = std::min(0.9f + 0.12f * gap_ticks, 3.f) + unknown_velocity_margin;

  // Constant velocity is most likely, but the face may have stopped or reversed.
  const Box frame_box{0, 0, float(frame.width), float(frame.height)};
  const bool is_at_edge = last.expand(size / 4).intersection_area(frame_box) < 0.99f * last.expand(size / 4).area();
  const bool has_exited = !track.is_active() && is_at_edge && track.face.box.intersection_area(frame_box) == 0;
  const float max_displacement = has_exited ? kReentryRadius : fit.gate_radius + std::hypot(travel_x, travel_y) / size;
  fit.is_reachable = fit.displacement <= max_displacement;

  // Any size between the last one and the extrapolated one is expected.
  const float growth = std::log(box.size() / size), predicted_growth = track.growth_rate * horizon_ticks;
  const float expected_growth = std::clamp(growth, std::min(predicted_growth, 0.f), std::max(predicted_growth, 0.f));
  fit.size_change = std::abs(growth - expected_growth) / (0.45f + 0.006f * horizon_ticks);
  return fit;
}

float compute_match_cost(const MotionFit& fit, float appearance_distance) {
  const float motion_error = std::min(fit.residual, fit.displacement + kStopPenalty);
  const float motion_cost = std::min(motion_error / fit.gate_radius, kMaxMotionCost);
  return motion_cost + kSizeWeight * fit.size_change + kAppearanceWeight * appearance_distance;
}

// Returns the cost of associating `observed` with `track`, or kGatedCost if a gate rejects the pair.
float compute_association_cost(const ImageView& frame, const Track& track, float elapsed_ticks, const Face& observed,
                               const Appearance& appearance) {
  const MotionFit fit = compute_motion_fit(frame, track, observed.box, track.missed_ticks + elapsed_ticks);
  if (!fit.is_reachable) return kGatedCost;

  // Size and appearance gates. Partial occlusion changes the appearance, so a good geometric fit relaxes that gate.
  const float appearance_distance = track.appearance.compute_distance(appearance);
  const float geometric_fit = std::exp(-fit.residual * fit.residual - fit.size_change * fit.size_change);
  const float iou = track.is_active() ? track.predict(elapsed_ticks).box.iou(observed.box) : 0;
  const float max_appearance_distance = 1.1f + 0.9f * geometric_fit + 1.5f * iou * iou;
  if (fit.size_change > 1 + iou || appearance_distance > max_appearance_distance) return kGatedCost;

  const float state_penalty = !track.id ? kTentativePenalty : track.is_confirmed ? 0 : kUnconfirmedPenalty;
  return compute_match_cost(fit, appearance_distance) + state_penalty + (track.is_active() ? 0 : kInactivePenalty);
}

// Returns the cost of continuing `lost` with the later track `fragment`, or kGatedCost if a gate rejects the pair.
float compute_merge_cost(const ImageView& frame, const Track& lost, const Track& fragment) {
  const float gap_ticks = lost.missed_ticks - fragment.age_ticks;
  if (gap_ticks < kTickTolerance) return kGatedCost;  // both were visible in the same frame
  const MotionFit fit = compute_motion_fit(frame, lost, fragment.first_box, gap_ticks);
  const float appearance_distance = lost.appearance.compute_distance(fragment.appearance);
  if (!fit.is_reachable || fit.size_change > 1.2f || appearance_distance > kMaxFragmentAppearanceDistance)
    return kGatedCost;
  return compute_match_cost(fit, appearance_distance);
}

bool is_on_torso(const Box& box, const Box& face) {
  const float dx = (box.center_x() - face.center_x()) / face.size();
  const float dy = (box.center_y() - face.center_y()) / face.size();
  return std::abs(dx) < 1 && dy > 0.8f && dy < 4;
}

float compute_evidence_weight(const Track& track, const std::vector<Track>& tracks, float logit_threshold) {
  if (track.face.score < logit_threshold) return 0;
  const auto is_above = [&](const Track& other) {
    return other.id && other.is_active() && is_on_torso(track.face.box, other.face.box);
  };
  const float penalty = std::any_of(tracks.begin(), tracks.end(), is_above) ? kTorsoLogitPenalty : 0;
  // A threshold below 0.5 asks for weaker faces, so it lowers the scale with it.
  const float logit = track.face.score - penalty - std::min(logit_threshold, 0.f);
  return std::clamp((logit - kWeakLogit) / (kStrongLogit - kWeakLogit), kMinEvidenceWeight, 1.f);
}

std::vector<Appearance> compute_appearances(const ImageView& frame, const std::vector<Observation>& observations) {
  std::vector<Appearance> appearances(observations.size());
  for (std::size_t observation_index = 0; observation_index < observations.size(); ++observation_index)
    if (observations[observation_index].track_index < 0)
      appearances[observation_index] = Appearance(frame, observations[observation_index].box);
  return appearances;
}

}  // namespace

Face Track::predict(float elapsed_ticks) const {
  const float ticks = std::clamp(kMaxExtrapolationTicks - missed_ticks, 0.f, elapsed_ticks);
  return face.translate(velocity_x * ticks, velocity_y * ticks);
}

void TrackSet::record_end(const Track& track) {
  if (track.id) ended_tracks_.push_back({track.id, track.is_confirmed, 0});
}

void TrackSet::clear() {
  for (Track& track : tracks_) {
    if (!track.missed_frame_count && track.evidence_weight >= kMinFinalEvidenceWeight) track.is_confirmed = true;
    record_end(track);
  }
  tracks_.clear();
}

void TrackSet::begin_frame(float elapsed_ticks) {
  elapsed_ticks_ = elapsed_ticks;
  const auto is_expired = [&](const Track& track) {
    // A track that was observed in the previous frame has not been missed, however low the frame rate is.
    const float min_limit = track.missed_frame_count ? 0 : kMaxFrameIntervalTicks;
    return track.missed_ticks + elapsed_ticks > std::max(max_missed_ticks_ + kMaxCoastingTicks, min_limit);
  };
  for (const Track& track : tracks_)
    if (is_expired(track)) record_end(track);
  tracks_.erase(std::remove_if(tracks_.begin(), tracks_.end(), is_expired), tracks_.end());
}

bool TrackSet::is_expiring(const Track& track) const {
  return track.missed_ticks + elapsed_ticks_ > max_missed_ticks_ + kTickTolerance;
}

bool TrackSet::has_expiring_track() const {
  return std::any_of(tracks_.begin(), tracks_.end(),
                     [&](const Track& track) { return track.id && is_expiring(track); });
}

std::vector<EndedTrack> TrackSet::pop_ended_tracks() { return std::exchange(ended_tracks_, {}); }

std::vector<int> TrackSet::associate_observations(const ImageView& frame, const std::vector<Observation>& observations,
                                                  const std::vector<Appearance>& appearances) const {
  std::vector<int> matches(tracks_.size(), -1);
  std::vector<int> unassigned;
  for (int i = 0; i < int(observations.size()); ++i) {
    if (observations[i].track_index < 0)
      unassigned.push_back(i);
    else
      matches[observations[i].track_index] = i;
  }
  std::vector<std::tuple<float, int, int>> candidates;  // cost, track index, observation index
  for (int track_index = 0; track_index < int(tracks_.size()); ++track_index) {
    if (matches[track_index] >= 0) continue;
    for (const int i : unassigned) {
      const float cost =
          compute_association_cost(frame, tracks_[track_index], elapsed_ticks_, observations[i], appearances[i]);
      if (cost < kGatedCost) candidates.emplace_back(cost, track_index, i);
    }
  }
  std::sort(candidates.begin(), candidates.end());
  std::vector<bool> is_assigned(observations.size());
  for (const auto& [cost, track_index, observation_index] : candidates)
    if (matches[track_index] < 0 && !is_assigned[observation_index])
      matches[track_index] = observation_index, is_assigned[observation_index] = true;
  return matches;
}

std::vector<const Track*> TrackSet::find_lost_tracks(const ImageView& frame,
                                                     const std::vector<Observation>& observations) const {
  const std::vector<int> matches =
      associate_observations(frame, observations, compute_appearances(frame, observations));
  std::vector<const Track*> unmatched;
  for (std::size_t track_index = 0; track_index < tracks_.size(); ++track_index)
    if (matches[track_index] < 0 && tracks_[track_index].id && tracks_[track_index].is_active())
      unmatched.push_back(&tracks_[track_index]);
  return unmatched;
}

void TrackSet::update(const ImageView& frame, const std::vector<Observation>& observations, float logit_threshold) {
  const std::vector<Appearance> appearances = compute_appearances(frame, observations);
  const std::vector<int> matches = associate_observations(frame, observations, appearances);
  std::vector<bool> is_assigned(observations.size());
  std::vector<Track> next_tracks;
  next_tracks.reserve(tracks_.size() + observations.size());
  for (std::size_t track_index = 0; track_index < tracks_.size(); ++track_index) {
    Track& track = tracks_[track_index];
    track.face = predict(track);
    ++track.unverified_frame_count, track.unverified_ticks += elapsed_ticks_;
    if (!track.is_confirmed) track.age_ticks += elapsed_ticks_;
    if (const int index = matches[track_index]; index >= 0) {
      is_assigned[index] = true;
      correct_state(track, observations[index], elapsed_ticks_);
      record_observation(track);
      if (observations[index].track_index < 0) record_detection(track, frame, observations[index], appearances[index]);
    } else if (!track.id || is_expiring(track)) {
      record_end(track);
      continue;
    } else {
      ++track.missed_frame_count, track.missed_ticks += elapsed_ticks_;
    }
    next_tracks.push_back(track);
  }
  for (std::size_t index = 0; index < observations.size(); ++index) {
    if (is_assigned[index]) continue;
    Track& track = next_tracks.emplace_back();
    track.face = observations[index], track.first_box = track.face.box;
    record_observation(track);
    record_detection(track, frame, observations[index], appearances[index]);
  }
  tracks_ = std::move(next_tracks);
  merge_fragments(frame);
  confirm_tracks(logit_threshold);
  std::stable_sort(tracks_.begin(), tracks_.end(),
                   [](const Track& a, const Track& b) { return a.face.score > b.face.score; });
}

void TrackSet::merge_fragments(const ImageView& frame) {
  for (Track& fragment : tracks_) {
    if (fragment.is_confirmed || fragment.missed_frame_count || fragment.observation_count < kMinFragmentObservations)
      continue;
    Track* best_track = nullptr;
    float best_cost = kGatedCost;
    for (Track& lost : tracks_) {
      const float cost = lost.id && lost.is_confirmed ? compute_merge_cost(frame, lost, fragment) : kGatedCost;
      if (cost < best_cost) best_cost = cost, best_track = &lost;
    }
    if (!best_track) continue;
    if (fragment.id) ended_tracks_.push_back({fragment.id, false, best_track->id});
    fragment.id = std::exchange(best_track->id, 0);
    fragment.is_confirmed = true;
  }
  const auto is_replaced = [](const Track& track) { return track.is_confirmed && !track.id; };
  tracks_.erase(std::remove_if(tracks_.begin(), tracks_.end(), is_replaced), tracks_.end());
}

void TrackSet::confirm_tracks(float logit_threshold) {
  for (Track& track : tracks_) {
    if (track.is_confirmed || track.missed_frame_count) continue;
    if (!track.id && track.face.score >= logit_threshold) track.id = std::exchange(next_id_, next_id_ + id_step_);
    track.evidence_weight = compute_evidence_weight(track, tracks_, logit_threshold);
    if (track.observation_count > 1)
      track.evidence += track.evidence_weight * std::min(elapsed_ticks_, kMaxEvidenceTicks);
    track.is_confirmed = track.id && track.evidence + kTickTolerance >= min_evidence_;
  }
}

}  // namespace edgeface
