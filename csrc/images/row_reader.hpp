#pragma once

#include <algorithm>
#include <cstring>

#include "images/image.hpp"

namespace edgeface {

// Reads the rows of a view as packed pixels. Reversed channels (BGR views) are read in memory order, without a copy.
class RowReader {
 public:
  explicit RowReader(ImageView view) : view_(view), is_reversed_(view.channel_stride == -1) {
    if (is_reversed_) view_.data -= 2, view_.channel_stride = 1;
    is_packed_ = view_.channel_stride == 1 ? view_.pixel_stride == 3 || view_.pixel_stride == 4
                                           : view_.channel_stride == 0 && view_.pixel_stride == 1;
    pixel_size_ = is_packed_ ? int(view_.pixel_stride) : 3;
    stride_ = get_padded_size(std::size_t(view_.width) + kPaddingBytes) * std::size_t(pixel_size_);
    buffer_.reserve(3 * stride_);
  }

  int pixel_size() const { return pixel_size_; }
  // Returns the view's channel at `position` in a packed pixel.
  int channel(int position) const { return is_reversed_ ? 2 - position : position; }

  const u8* row(int y) const { return read_row(y, buffer_.data()); }

  // The mean of two rows, with the last pixel repeated once.
  const u8* read_mean_row(int top, int bottom) {
    u8* output = buffer_.data();
    const int last_offset = (view_.width - 1) * pixel_size_, channel_count = std::min(pixel_size_, 3);
    const u8* upper = read_row(top, output + stride_);
    get_kernels().average_rows(upper, top == bottom ? upper : read_row(bottom, output + 2 * stride_),
                               last_offset + channel_count, output);
    // A new camera frame is not in cache, and the hardware prefetcher does not reach this far ahead.
    for (int y = top; is_packed_ && y <= bottom; ++y) {
      const u8* prefetch_row = view_.data + std::min(y + kPrefetchDistance, view_.height - 1) * view_.row_stride;
      for (int offset = 0; offset < view_.width * pixel_size_; offset += 64)
        __builtin_prefetch(prefetch_row + offset, 0, 2);
    }
    std::memcpy(output + last_offset + pixel_size_, output + last_offset, std::size_t(channel_count));
    return output;
  }

 private:
  static constexpr int kPrefetchDistance = 4;

  const u8* read_row(int y, u8* scratch) const {
    const u8* pixel = view_.data + std::min(y, view_.height - 1) * view_.row_stride;
    if (is_packed_) return pixel;
    const auto pixel_stride = view_.pixel_stride, channel = view_.channel_stride;
    for (int x = 0, width = view_.width; x < width; ++x)
      for (int c = 0; c < 3; ++c) scratch[3 * x + c] = pixel[x * pixel_stride + c * channel];
    return scratch;
  }

  ImageView view_;
  bool is_reversed_, is_packed_;
  int pixel_size_;
  std::size_t stride_;
  ScratchBuffer buffer_;
};

}  // namespace edgeface
