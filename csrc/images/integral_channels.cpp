#include "images/integral_channels.hpp"

#include <cmath>
#include <stdexcept>

#include "images/features.hpp"
#include "images/gradients.hpp"
#include "images/integral.hpp"

namespace edgeface {
namespace {

constexpr int kMagnitudeChannel = 6, kLumaChannel = 7;
// Added to the denominators of the gains, to bound them in flat or dark windows.
constexpr float kVarianceEpsilon = 16, kMagnitudeEpsilon = 20, kLumaEpsilon = 160;

}  // namespace

IntegralChannels::IntegralChannels(ChannelSet channel_set, int window_size, const u8* cells, int cols, int rows)
    : channel_set_(channel_set), window_size_(window_size), cols_(cols), rows_(rows) {
  if (window_size < 1 || window_size > std::min(cols, rows))
    throw std::invalid_argument("the image is smaller than window_size");
  if (cols >= kPitch) throw std::invalid_argument("the image is too wide: the maximum is 303 cells");
  sums_.reset(
      new std::uint32_t[std::size_t(get_offset(channel_set, 0, 0, rows * get_samples_per_cell(channel_set) + 1)) +
                        kPaddingBytes]);
  channel_set == ChannelSet::kHaar ? compute_haar_channels(cells) : compute_gradient_channels(cells);
  compute_norms();
}

void IntegralChannels::compute_haar_channels(const u8* cells) {
  const int width = 2 * cols_, height = 2 * rows_;
  std::vector<u8> luma(std::size_t(width) * height);
  copy_luma(cells, cols_, rows_, luma.data());
  std::vector<std::uint32_t> values(luma.begin(), luma.end()), sums(std::size_t(width + 1) * (height + 1));
  for (int channel = 0; channel < 2; ++channel) {
    if (channel)
      for (auto& value : values) value *= value;
    compute_integral_image(values.data(), std::size_t(width), std::size_t(height), sums.data());
    for (int y = 0; y <= height; ++y)
      for (int phase = 0; phase < 2; ++phase) {
        std::uint32_t* output = &sums_[get_offset(channel_set_, channel, phase, y)];
        for (int x = phase; x <= width; x += 2) *output++ = sums[y * (width + 1) + x];
      }
  }
}

void IntegralChannels::compute_gradient_channels(const u8* cells) {
  const std::size_t size = std::size_t(cols_) * rows_;
  std::vector<std::uint16_t> values(get_channel_count(channel_set_) * size);
  accumulate_gradients(cells, cols_, rows_, false, values.data());
  for (std::size_t bin = 0; bin < kMagnitudeChannel; ++bin)
    for (std::size_t i = 0; i < size; ++i) values[kMagnitudeChannel * size + i] += values[bin * size + i];
  for (std::size_t i = 0; i < size; ++i, cells += kNetworkInputChannels) {
    std::uint16_t* color = &values[kLumaChannel * size + i];
    color[0] = std::uint16_t(cells[0] + cells[1] + cells[2] + cells[3]);
    color[size] = cells[4];
    color[2 * size] = cells[5];
  }
  for (int c = 0; c < get_channel_count(channel_set_); ++c)
    compute_integral_image(&values[c * size], std::size_t(cols_), std::size_t(rows_),
                           &sums_[get_offset(channel_set_, c, 0, 0)], std::size_t(get_offset(channel_set_, 0, 0, 1)));
}

void IntegralChannels::compute_norms() {
  const bool is_haar = channel_set_ == ChannelSet::kHaar;
  const int begin = is_haar ? 0 : window_size_ / 4, end = window_size_ * get_samples_per_cell(channel_set_) - begin;
  const std::size_t stride = norm_stride();
  norms_.resize(2 * kNormGroupCount * stride + kPaddingBytes);
  std::vector<float> means[2];
  for (int row = 0; row < rows(); ++row) {
    for (int k = 0; k < 2; ++k) {
      const auto get_corner = [&](int x, int y) {
        return sums(row) + get_offset(channel_set_, is_haar ? k : kMagnitudeChannel + k, x, y);
      };
      const std::uint32_t *a = get_corner(begin, begin), *b = get_corner(end, begin), *c = get_corner(begin, end),
                          *d = get_corner(end, end);
      means[k].resize(std::size_t(cols()));
      for (int x = 0; x < cols(); ++x)
        means[k][x] = float(int(d[x] - c[x] - b[x] + a[x])) / float((end - begin) * (end - begin));
    }
    float* output = &norms_[std::size_t(row) * cols()];
    for (int x = 0; x < cols(); ++x, ++output) {
      const float first_mean = means[0][x], second_mean = means[1][x];
      if (is_haar) {
        output[0] = 1 / std::sqrt(std::max(second_mean - first_mean * first_mean, 0.f) + kVarianceEpsilon);
        continue;
      }
      // Gradients and luma are divided by the contrast, and chroma by the brightness.
      output[0] = output[2 * stride] = 1 / (first_mean + kMagnitudeEpsilon);
      output[3 * stride] = second_mean;
      output[4 * stride] = 1 / (second_mean + kLumaEpsilon);
      output[5 * stride] = 128;
    }
  }
}

}  // namespace edgeface
