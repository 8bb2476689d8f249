#include "images/contrast_stretch.hpp"

#include "images/row_reader.hpp"

namespace edgeface {
namespace {

// Every eighth row is sampled, so the smallest face intersects one. The passes interleave, and most images exit after
// the first.
constexpr int kPassOffsets[] = {4, 36, 20, 52, 12, 44, 28, 60}, kPassStep = 64;
constexpr int kSufficientRange = 110;  // no stretch is applied if every channel has this range
constexpr int kTargetRange = 200;      // below 255, because unsampled rows may have more extreme values
constexpr int kMaxGain = 5 * 16;

}  // namespace

ContrastStretch ContrastStretch::estimate(const ImageView& frame) {
  RowReader reader(frame);
  const int pixel_size = reader.pixel_size(), pair_count = (frame.width - 1) * pixel_size - (pixel_size == 4);
  u8 minima[kMinMaxSpan], maxima[kMinMaxSpan];
  std::fill_n(minima, kMinMaxSpan, 255);
  std::fill_n(maxima, kMinMaxSpan, 0);
  int low[3] = {255, 255, 255}, high[3] = {};
  for (const int offset : kPassOffsets) {
    for (int y = offset; y < frame.height; y += kPassStep)
      get_kernels().update_min_max(reader.row(y), pixel_size, pair_count, minima, maxima);
    bool has_sufficient_range = true;
    for (int c = 0; c < 3; ++c) {
      for (int i = c % pixel_size; i < kMinMaxSpan; i += pixel_size)
        low[c] = std::min<int>(low[c], minima[i]), high[c] = std::max<int>(high[c], maxima[i]);
      has_sufficient_range &= high[c] - low[c] >= kSufficientRange;
    }
    if (has_sufficient_range) return {};
  }
  ContrastStretch contrast_stretch{{}, true};
  for (int c = 0; c < 3; ++c) {
    const int gain = std::clamp(16 * kTargetRange / std::max(high[c] - low[c], 1), 16, kMaxGain);
    contrast_stretch.channels[reader.channel(c)] = {(low[c] + high[c] + 1) / 2, gain};
  }
  return frame.height > kPassOffsets[0] && frame.width > 1 ? contrast_stretch : ContrastStretch{};
}

}  // namespace edgeface
