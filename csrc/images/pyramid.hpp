#pragma once

#include <vector>

#include "images/contrast_stretch.hpp"

namespace edgeface {

// A frame downscaled by a power of two: luma, and chroma at half the luma resolution.
struct Octave {
  Plane luma, u, v;
};

// The octaves of a frame, from which everything else is resampled. The frame must outlive it.
class Pyramid {
 public:
  static constexpr int kAllOctaves = -1;

  // Builds octaves `first_octave` (0 or 1) to `last_octave`, or down to one pixel. Octave 0 costs three times as much
  // as all others together, so it is for small faces only.
  Pyramid(ImageView frame, int first_octave, int thread_count = 1, int last_octave = kAllOctaves,
          ContrastStretch contrast_stretch = {});

  // A lazy pyramid: each sampling call downscales only the region that it needs, which is faster for a few crops.
  explicit Pyramid(ImageView frame, ContrastStretch contrast_stretch = {})
      : frame_(frame), contrast_stretch_(contrast_stretch), first_octave_(INT32_MAX) {}

  const ImageView& frame() const { return frame_; }
  const ContrastStretch& contrast_stretch() const { return contrast_stretch_; }
  int first_octave() const { return first_octave_; }
  const Octave& operator[](int octave_index) const { return octaves_[std::size_t(octave_index - first_octave_)]; }

  // Returns the octave in which samples `step` frame pixels apart are less than two pixels apart, or the last octave.
  int select_octave(double step) const;

 private:
  void convert_rows(int octave_index, int begin, int end);

  ImageView frame_;
  ContrastStretch contrast_stretch_;
  int first_octave_;
  ScratchBuffer buffer_;
  std::vector<Octave> octaves_;
};

}  // namespace edgeface
