// Histograms of oriented gradients: cells of 4x4 pixels, in blocks of 3x3 cells that are normalized by L1-sqrt.
#pragma once

#include <vector>

#include "simd/kernels.hpp"

namespace edgeface {

// The window size in HOG cells: 36 pixels, plus one cell on each side for the interpolation between cells.
constexpr int kHogSpan = kHogBlocks + kHogBlock + 1;
constexpr int kHogFeatures = kHogBlocks * kHogBlocks * kHogBlock * kHogBlock * kHogBins;

class HogFeatures {
 public:
  // `cells` is (rows, cols, kNetworkInputChannels), at least 2 * kHogSpan each way. A HOG cell is 2x2 of them.
  HogFeatures(const u8* cells, int cols, int rows);

  int cols() const { return cols_ - kHogSpan + 1; }
  int rows() const { return rows_ - kHogSpan + 1; }

  // Writes the kHogFeatures values of the first window.
  void compute_descriptor(float* output) const;

  // Writes the (rows(), cols()) dot products of `weights` with each window's descriptor.
  void compute_scores(const float* weights, float* output) const;

 private:
  const float* first_window() const { return planes_.data() + cols_ + 1; }

  int cols_, rows_;
  std::size_t stride_;
  std::vector<float> planes_;  // the square root of each bin, then the gain of the block at each cell
};

}  // namespace edgeface
