// NPD feature planes and network input layouts.
#pragma once

#include <array>

#include "boxes/box.hpp"
#include "images/cells.hpp"

namespace edgeface {

// kNpdPlaneCount planes of cells, and a plane of zeros. The last row and column of the cells only serve as neighbors.
class NpdPlanes {
 public:
  void compute(const CellImage& cells);

  const u8* data() const { return buffer_.data(); }

  // Returns each window feature's offset from the window's first cell. The last one addresses the zero plane.
  std::array<std::uint32_t, kNpdFeatureCount + 1> compute_feature_offsets() const;

  // Writes the kPatchBytes of the scanning window that starts at index `cell`.
  void copy_patch(int cell, u8* output) const;

  // Writes all features, then zeros: get_patch_size(cols - 1, rows - 1) bytes for cols x rows cells.
  void copy_features(u8* output) const;

 private:
  int cols_ = 0, rows_ = 0;
  std::size_t stride_ = 0;
  ScratchBuffer buffer_;
};

constexpr int get_patch_size(int cols, int rows) { return kNpdPlaneCount * cols * rows + 16; }

constexpr int kNetworkInputChannels = 8;

// Normalizes the brightness and contrast of a crop in place.
void normalize_contrast(CellImage& cells);

// Writes (rows, cols, kNetworkInputChannels) uint8 with zero point 128: four luma pixels, u, v, and padding to a
// channel count that is efficient for int8 convolutions.
void write_network_input(const CellImage& cells, u8* output);

constexpr int kSpaceToDepthChannels = 24;

// Writes (rows / 2, cols / 2, kSpaceToDepthChannels) uint8; rows and cols must be even. Each block of 2x2 cells yields
// its 4x4 luma pixels, 2x2 u values and 2x2 v values.
void write_space_to_depth_input(const CellImage& cells, u8* output);

}  // namespace edgeface
