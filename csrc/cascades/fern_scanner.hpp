#pragma once

#include <array>
#include <cmath>
#include <vector>

#include "boxes/box.hpp"
#include "cascades/ferns.hpp"
#include "images/pyramid.hpp"

namespace edgeface {

constexpr int kWindowFaceSize = 14;    // the height of the face in the window, in pixels
constexpr float kScoreUnit = 64;       // leaf quantization steps per unit of boosting score
constexpr float kBoxDeltaUnit = 1024;  // leaf quantization steps per face size, or per unit of log size

// The scales of a scan: face heights of first_face_size * ratio^k pixels.
// Small faces have many more windows, so their prior is lower: each halving below `large_face_size`, up to two, raises
// the rejection thresholds by `size_penalty`. Faces truncated by the frame's bottom score lower but have few windows:
// from `large_face_size` up, their thresholds are lowered by `edge_bonus`, or twice that if the top truncates them too.
struct ScaleSchedule {
  double first_face_size, ratio, large_face_size = 1, size_penalty = 0;
  int edge_bonus = 0;

  int compute_threshold_offset(double face_size) const {
    return int(size_penalty * std::clamp(std::log2(large_face_size / face_size), 0.0, 2.0));
  }
};

// The NPD soft cascade of ferns. The first groups evaluate all windows, one SIMD vector of adjacent windows at a time.
// The survivors are then repacked, repeatedly, so that the vectors stay full.
class FernScanner {
 public:
  // `box_regressors` predict the face's x, y and log size. Output boxes have width / height = `aspect_ratio`.
  FernScanner(Ferns ferns, std::array<Ferns, 3> box_regressors, float aspect_ratio)
      : ferns_(std::move(ferns)), box_regressors_(std::move(box_regressors)), aspect_ratio_(aspect_ratio) {}

  // Returns the xyxy boxes of the windows that pass `rejection_thresholds`, which may cover only the first groups. The
  // order is independent of `thread_count`. If not null, `patches` receives kPatchBytes per detection.
  std::vector<Detection> scan(const Pyramid& pyramid, const std::vector<Region>& regions, ScaleSchedule schedule,
                              const std::vector<std::int16_t>& rejection_thresholds, int thread_count,
                              std::vector<u8>* patches = nullptr) const;

 private:
  class Worker;
  Ferns ferns_;
  std::array<Ferns, 3> box_regressors_;
  float aspect_ratio_;
};

}  // namespace edgeface
