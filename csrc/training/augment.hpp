// Geometric and photometric augmentation, sampled from the same octaves as in detection.
#pragma once

#include <array>

#include "images/cells.hpp"
#include "training/random.hpp"

namespace edgeface {

// An affine transform: the output's center in source pixels, the source pixels per output pixel, and a rotation in
// radians. The output's x axis is first multiplied by `scale_x`; a negative value mirrors it.
struct Pose {
  float x, y, step, angle, scale_x;
};

// Resamples `image` bilinearly into `cells`, whose size must be set.
void warp_affine(const ImageView& image, Pose pose, CellImage& cells);

// The points of the image where a * x + b * y > c.
struct HalfPlane {
  float a, b, c;
};

// The union of two half-planes, clipped to `radius` pixels around (x, y).
struct Occluder {
  std::array<HalfPlane, 2> half_planes;
  float x, y, radius;
};

// Fills the occluder's area of the output of `warp_affine` with a synthetic texture. A zero radius disables it.
void apply_occluder(const Occluder& occluder, const Pose& pose, CellImage& cells, Random& random);

// Randomizes lighting, color, blur and noise, and applies random erasing. `probability_scale` multiplies each
// probability.
void apply_photometric_distortion(CellImage& cells, float probability_scale, Random& random);

}  // namespace edgeface
