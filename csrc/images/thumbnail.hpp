#pragma once

#include <array>

#include "images/image.hpp"

namespace edgeface {

// An 8x10 thumbnail from sparse samples of the green channel. It has zero mean and unit norm, so the dot product of two
// is their correlation. A blank frame gives all zeros.
using Thumbnail = std::array<float, 80>;

Thumbnail compute_thumbnail(const ImageView& frame);

}  // namespace edgeface
