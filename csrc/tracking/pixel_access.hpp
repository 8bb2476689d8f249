#pragma once

#include <algorithm>

#include "images/image.hpp"

namespace edgeface {

inline int clamp_coordinate(float coordinate, int size) { return int(std::clamp(coordinate, 0.f, float(size - 1))); }

// Returns the pixel at (x, y), clamped to the frame.
inline const u8* get_pixel(const ImageView& frame, float x, float y) {
  return frame.data + clamp_coordinate(y, frame.height) * frame.row_stride +
         clamp_coordinate(x, frame.width) * frame.pixel_stride;
}

}  // namespace edgeface
