#pragma once

#include <stdexcept>

#include "simd/kernels.hpp"

namespace edgeface {

// The two-sided split of a quadratic tree: true if (features[a] - features[b]) mod 256 is outside [low, low + span].
struct Split {
  std::int32_t a, b, low, span;

  bool operator()(const u8* features) const { return u8(features[a] - features[b] - low) > span; }

  // The equivalent form for SIMD kernels: int8(a - b + bias) > limit.
  u8 bias() const { return u8(128 - low); }
  std::int8_t limit() const { return std::int8_t(span - 128); }

  void validate(int feature_count) const {
    if (a < 0 || b < 0 || a >= feature_count || b >= feature_count || low < 0 || low > 255 || span < 0 || span > 255)
      throw std::invalid_argument(
          "a tree's split is out of range: a and b must be feature indices, low and span in [0, 255]");
  }
};

}  // namespace edgeface
