#pragma once

#include <vector>

#include "boxes/box.hpp"

namespace edgeface {

// Mean-shift NMS (the "intuitive" option) of detections whose scores are logits. Mean shift clusters the boxes, and
// each cluster yields one box at the peak of its score map, unless that box overlaps a higher peak's.
//
// Returns the index of each cluster's best member by descending score, and overwrites `detections` at those indices
// with the cluster's box and logit.
std::vector<int> apply_mean_shift_nms(std::vector<Detection>& detections);

}  // namespace edgeface
