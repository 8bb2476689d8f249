#pragma once

#include <array>

#include "images/image.hpp"

namespace edgeface {

// A per-channel linear contrast stretch, which corrects faded images and color casts.
//
// It uses each channel's minimum and maximum, not percentiles: a small face may be the only bright region of a dark
// frame, or the only dark region of a bright one, and must not be clipped.
struct ContrastStretch {
  struct Channel {
    int center = 128, gain = 16;  // the arguments of Kernels::stretch_contrast
  };
  std::array<Channel, 3> channels;  // in the view's order
  bool is_needed = false;           // false if every channel has a sufficient range

  static ContrastStretch estimate(const ImageView& frame);

  // Stretches `count` values of `channel` in place.
  void apply(int channel, u8* values, int count) const {
    if (is_needed) get_kernels().stretch_contrast(values, count, channels[channel].center, channels[channel].gain);
  }
};

}  // namespace edgeface
