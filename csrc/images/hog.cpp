#include "images/hog.hpp"

#include <algorithm>
#include <cmath>

#include "images/gradients.hpp"

namespace edgeface {
namespace {

// Added to each block's sum. It approximates the noise energy of a flat region.
constexpr float kNormalizationEpsilon = 16 * 16 * kHogBlock * kHogBlock * 1.5f;

}  // namespace

HogFeatures::HogFeatures(const u8* cells, int cols, int rows)
    : cols_(cols / 2),
      rows_(rows / 2),
      stride_(std::size_t(cols_) * rows_),
      planes_((kHogBins + 1) * stride_ + kPaddingBytes) {
  std::vector<std::uint16_t> cell_histograms(std::size_t(kHogBins) * cols * rows), column_sums(std::size_t(cols), 0);
  accumulate_gradients(cells, cols, rows, true, cell_histograms.data());
  std::vector<float> cell_energies(stride_);
  // A separable (1, 3, 3, 1) filter distributes each gradient among the nearest cells.
  for (int bin = 0; bin < kHogBins; ++bin)
    for (int y = 1; y + 1 < rows_; ++y) {
      const std::uint16_t* input = &cell_histograms[(std::size_t(bin) * rows + 2 * y - 1) * cols];
      for (int x = 0; x < cols; ++x)
        column_sums[x] = std::uint16_t(input[x] + 3 * (input[x + cols] + input[x + 2 * cols]) + input[x + 3 * cols]);
      float *root = &planes_[bin * stride_ + y * cols_], *energy = &cell_energies[y * cols_];
      for (int x = 1; x + 1 < cols_; ++x) {
        const float sum =
            float(column_sums[2 * x - 1] + 3 * (column_sums[2 * x] + column_sums[2 * x + 1]) + column_sums[2 * x + 2]);
        root[x] = std::sqrt(sum);
        energy[x] += sum;
      }
    }
  for (int offset = 0; offset < (rows_ - kHogBlock + 1) * cols_ - kHogBlock; ++offset) {
    float sum = kNormalizationEpsilon;
    for (int k = 0; k < kHogBlock * kHogBlock; ++k)
      sum += cell_energies[offset + k / kHogBlock * cols_ + k % kHogBlock];
    planes_[kHogBins * stride_ + offset] = 1 / std::sqrt(sum);
  }
}

void HogFeatures::compute_descriptor(float* output) const {
  const float *roots = first_window(), *gains = roots + kHogBins * stride_;
  for (int y = 0; y < kHogBlocks; ++y)
    for (int row = y; row < y + kHogBlock; ++row)
      for (int bin = 0; bin < kHogBins; ++bin)
        for (int x = 0; x < kHogBlocks; ++x)
          for (int col = x; col < x + kHogBlock; ++col)
            *output++ = roots[bin * stride_ + row * cols_ + col] * gains[y * cols_ + x];
}

void HogFeatures::compute_scores(const float* weights, float* output) const {
  std::vector<float> row(std::size_t(cols()) + kPaddingBytes);
  for (int y = 0; y < rows(); ++y) {
    get_kernels().compute_hog_scores(weights, first_window() + y * cols_, stride_, cols_, cols(), row.data());
    output = std::copy_n(row.data(), cols(), output);
  }
}

}  // namespace edgeface
