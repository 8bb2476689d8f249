#include "tracking/face_quality.hpp"

#include <cmath>

#include "tracking/pixel_access.hpp"

namespace edgeface {
namespace {

constexpr float kSaturationFaceSize = 160;  // pixels; the quality does not increase above it

// Returns the ratio of the gradient over one step to that over four. Motion blurs one axis, so the lower axis counts.
float compute_sharpness(const ImageView& frame, const Box& box) {
  const float step = std::max(box.size() / 80, 1.f);
  float short_range_energy[2] = {1, 1}, long_range_energy[2] = {1, 1};
  for (int k = 0; k < 16 * 16; ++k) {
    const float x = box.x1 + box.width() * (0.15f + float(k % 16) * 0.04f);
    const float y = box.y1 + box.height() * (0.25f + float(k / 16) * 0.04f);
    const auto get_green = [&](float dx, float dy) {
      return float(get_pixel(frame, x + dx, y + dy)[frame.channel_stride]);
    };
    for (int axis = 0; axis < 2; ++axis) {
      const auto get_difference = [&](float steps) {
        return get_green(axis ? 0 : steps * step, axis ? steps * step : 0) - get_green(0, 0);
      };
      short_range_energy[axis] += get_difference(1) * get_difference(1),
          long_range_energy[axis] += get_difference(4) * get_difference(4);
    }
  }
  const float horizontal_ratio = short_range_energy[0] / long_range_energy[0];
  const float vertical_ratio = short_range_energy[1] / long_range_energy[1];
  return std::sqrt(std::min({horizontal_ratio, vertical_ratio, 0.5f}));
}

// Returns 1 for a frontal face or all-zero landmarks, and less with increasing yaw.
float compute_frontality(const Landmarks& landmarks) {
  const float eyes_dx = landmarks[2] - landmarks[0], eyes_dy = landmarks[3] - landmarks[1];
  const float nose_dx = landmarks[4] - landmarks[0], nose_dy = landmarks[5] - landmarks[1];
  const float squared_eye_distance = eyes_dx * eyes_dx + eyes_dy * eyes_dy;
  // The projection of the nose on the line between the eyes: 0 at the first eye and 1 at the second.
  const float nose_position =
      squared_eye_distance > 0 ? (nose_dx * eyes_dx + nose_dy * eyes_dy) / squared_eye_distance : 0.5f;
  return 1 / (1 + 12 * (nose_position - 0.5f) * (nose_position - 0.5f));
}

}  // namespace

float compute_face_quality(const ImageView& frame, const Face& face) {
  const Box& box = face.box;
  const float resolution = compute_sharpness(frame, box) * std::min(box.size(), kSaturationFaceSize);
  const float visible_fraction = box.intersection_area({0, 0, float(frame.width), float(frame.height)}) / box.area();
  const float inverse_confidence = 1 + std::exp(-face.score);
  return resolution * compute_frontality(face.landmarks) * visible_fraction * visible_fraction / inverse_confidence;
}

}  // namespace edgeface
