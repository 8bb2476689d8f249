#include "images/thumbnail.hpp"

#include <cmath>
#include <numeric>

namespace edgeface {
namespace {

constexpr int kCols = 10, kRows = 8;
constexpr int kSamplesPerSide = 3;    // along each side of a block
constexpr float kBlankStddev = 1.5f;  // a thumbnail with a lower standard deviation is blank

}  // namespace

Thumbnail compute_thumbnail(const ImageView& frame) {
  const auto get_sample_position = [](int i, int count, int size) {
    return (2 * i + 1) * size / (2 * count * kSamplesPerSide);
  };
  std::ptrdiff_t columns[kCols][kSamplesPerSide];
  for (int x = 0; x < kCols * kSamplesPerSide; ++x)
    columns[x / kSamplesPerSide][x % kSamplesPerSide] =
        get_sample_position(x, kCols, frame.width) * frame.pixel_stride + frame.channel_stride;
  int sums[kRows * kCols] = {};
  for (int y = 0; y < kRows * kSamplesPerSide; ++y) {
    const u8* row = frame.data + get_sample_position(y, kRows, frame.height) * frame.row_stride;
    for (int col = 0; col < kCols; ++col)
      for (const auto column : columns[col]) sums[y / kSamplesPerSide * kCols + col] += row[column];
  }
  const float mean = float(std::accumulate(std::begin(sums), std::end(sums), 0)) / (kRows * kCols);
  Thumbnail values;
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = float(sums[i]) - mean;
  const float norm = std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.f));
  if (norm < kBlankStddev * kSamplesPerSide * kSamplesPerSide * std::sqrt(float(values.size()))) return {};
  for (float& value : values) value /= norm;
  return values;
}

}  // namespace edgeface
