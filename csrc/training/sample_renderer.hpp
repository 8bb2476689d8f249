#pragma once

#include <vector>

#include "training/augment.hpp"

namespace edgeface {

// The location of an image in a buffer of packed RGB bytes.
struct PackedImage {
  std::int64_t offset, width, height, row_stride;
};

enum class InputFormat { kCells, kNormalized, kNpd };

// Renders augmented samples of cols x rows cells, as network inputs or as NPD features.
struct SampleRenderer {
  int cols, rows;
  InputFormat input_format;
  float probability_scale;

  int get_sample_size() const;

  // Writes get_sample_size() bytes per image. The output depends only on the arguments, including `seed`.
  void render(const u8* pixels, std::int64_t buffer_size, const std::vector<PackedImage>& images,
              const std::vector<Pose>& poses, const std::vector<Occluder>& occluders, std::uint64_t seed,
              u8* output) const;
};

}  // namespace edgeface
