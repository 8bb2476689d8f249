#pragma once

#include "boxes/box.hpp"
#include "images/image.hpp"

namespace edgeface {

// A template for normalized cross-correlation (NCC). It tracks a face without the detector while its appearance is
// stable.
class NccTemplate {
 public:
  static constexpr int kSize = 12;

  struct Match {
    float dx, dy;  // displacement from the query box, in pixels
    float correlation;
  };

  NccTemplate() = default;
  NccTemplate(const ImageView& frame, const Box& box);

  // Returns the best match within a sixth of the size of `box`.
  Match match(const ImageView& frame, const Box& box) const;

 private:
  std::array<float, kSize * kSize> values_{};  // zero mean and unit norm
};

}  // namespace edgeface
