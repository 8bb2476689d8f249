#pragma once

#include <vector>

#include "boxes/box.hpp"

namespace edgeface {

// A grid over `bounds` with cells of `cell_size` pixels. Each cell holds the score sum of the boxes that cover it.
class ScoreMap {
 public:
  ScoreMap(const std::vector<Detection>& detections, const Box& bounds, float cell_size);

  const std::vector<float>& values() const { return values_; }

  // Returns the centroid of the peak as a zero-size box, with the map's maximum as its score.
  Detection find_peak() const;

  // Returns the boxes of `aspect_ratio`, at least `min_face_size` pixels tall, that are local maxima of Omega (the
  // map's sum in the box times its mean). Omega increases with size, so the score is instead the contrast between the
  // box's mean and that of an enlarged box, and is at least `min_score`.
  std::vector<Detection> find_omega_peaks(float min_face_size, float min_score, float aspect_ratio) const;

 private:
  Box bounds_;
  float cell_size_;
  int cols_, rows_;
  std::vector<float> values_;
};

// Returns the Omega peaks of the score map of `detections`, after NMS.
std::vector<Detection> find_omega_boxes(const std::vector<Detection>& detections, float min_face_size, float min_score,
                                        float aspect_ratio);

}  // namespace edgeface
