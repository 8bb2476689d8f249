#pragma once

#include <memory>
#include <vector>

#include "simd/kernels.hpp"

namespace edgeface {

enum class ChannelSet {
  kHaar,       // luma and its square, at every pixel
  kGradients,  // six orientations of gradient, its magnitude, luma and two chromas, summed over each cell
};

constexpr int get_channel_count(ChannelSet channel_set) { return channel_set == ChannelSet::kHaar ? 2 : 10; }
constexpr int get_samples_per_cell(ChannelSet channel_set) { return channel_set == ChannelSet::kHaar ? 2 : 1; }

// Integral images of the channels of (rows, cols, kNetworkInputChannels) `cells`, and the illumination normalization of
// each window of `window_size` cells. Sums wrap modulo 2^32, so every window's sum is exact.
class IntegralChannels {
 public:
  IntegralChannels(ChannelSet channel_set, int window_size, const u8* cells, int cols, int rows);

  ChannelSet channel_set() const { return channel_set_; }
  int window_size() const { return window_size_; }
  int cols() const { return cols_ - window_size_ + 1; }  // of windows
  int rows() const { return rows_ - window_size_ + 1; }

  // A corner has the same offset from sums(row) for all windows of a row. The pitch is constant, so offsets are
  // independent of the image size.
  static constexpr int kPitch = 304;
  const std::uint32_t* sums(int row) const {
    return sums_.get() + get_offset(channel_set_, 0, 0, row * get_samples_per_cell(channel_set_));
  }
  static int get_offset(ChannelSet channel_set, int channel, int x, int y) {
    const int samples_per_cell = get_samples_per_cell(channel_set);
    return ((y * get_channel_count(channel_set) + channel) * samples_per_cell + x % samples_per_cell) * kPitch +
           x / samples_per_cell;
  }

  // For each normalization group, a plane of gains and a plane of centers, `norm_stride` apart.
  const float* norms(int row) const { return norms_.data() + row * cols(); }
  std::size_t norm_stride() const { return std::size_t(cols()) * rows(); }
  static int get_norm_group(int channel) { return (channel > 6) + (channel > 7); }

 private:
  void compute_haar_channels(const u8* cells);
  void compute_gradient_channels(const u8* cells);
  void compute_norms();

  ChannelSet channel_set_;
  int window_size_, cols_, rows_;
  std::unique_ptr<std::uint32_t[]> sums_;
  std::vector<float> norms_;
};

}  // namespace edgeface
