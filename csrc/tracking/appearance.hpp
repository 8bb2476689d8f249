#pragma once

#include "boxes/box.hpp"
#include "images/image.hpp"

namespace edgeface {

// An appearance descriptor for re-identification: color samples of a person's hair, face and shoulders.
class Appearance {
 public:
  Appearance() = default;
  Appearance(const ImageView& frame, const Box& face);

  // Returns a distance that is below 1 for the same person in most lighting and poses, and above 1 for most other
  // people.
  float compute_distance(const Appearance& other) const;

  // Updates the exponential moving average with `observed`.
  void update(const Appearance& observed);

 private:
  float compute_distance(const Appearance& other, int sample_count) const;

  struct ColorSample {
    float log_green, log_red_ratio, log_blue_ratio;  // log(green), log(red / green), log(blue / green)
    bool is_visible;
  };
  static constexpr int kHeadSampleCount = 15, kBodySampleCount = 6;
  std::array<ColorSample, kHeadSampleCount + kBodySampleCount> samples_{};
};

}  // namespace edgeface
