// Scene-cut detection and block differencing on sparse samples of the green channel.
#pragma once

#include <vector>

#include "boxes/box.hpp"
#include "images/thumbnail.hpp"

namespace edgeface {

class MotionDetector {
 public:
  // Returns whether `frame` has another size than the last one that was passed to detect_scene_cut.
  bool is_resized(const ImageView& frame) const { return frame.width != width_ || frame.height != height_; }

  // Returns true for the first frame, a frame of a new size, or one whose thumbnail is uncorrelated with the last
  // non-blank one. A blank frame is a dropout, not a scene cut.
  bool detect_scene_cut(const ImageView& frame);

  // Returns disjoint boxes that enclose the blocks of `block_size` pixels that differ from their reference samples, and
  // updates those samples. Blocks in `excluded_boxes` are skipped, and so are all blocks if no box encloses
  // `min_block_count` of them. A later call still detects the change of a skipped block.
  std::vector<Box> detect_motion(const ImageView& frame, int block_size, const std::vector<Box>& excluded_boxes = {},
                                 int min_block_count = 1);

 private:
  int width_ = 0, height_ = 0;
  Thumbnail thumbnail_{};
  using BlockSamples = std::array<u8, 16>;  // zero-padded to one SIMD vector
  std::vector<BlockSamples> reference_samples_;
};

}  // namespace edgeface
