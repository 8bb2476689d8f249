#pragma once

#include "boxes/box.hpp"
#include "images/image.hpp"

namespace edgeface {

// Returns a score that increases with sharpness, size, visible fraction, confidence and (given landmarks) frontality.
// face.score is a logit.
float compute_face_quality(const ImageView& frame, const Face& face);

}  // namespace edgeface
