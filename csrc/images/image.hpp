#pragma once

#include "threads/scratch_buffer.hpp"

namespace edgeface {

// A non-owning view of color pixels with arbitrary byte strides. Grayscale has a channel stride of 0.
struct ImageView {
  const u8* data;
  int width, height;
  std::ptrdiff_t row_stride, pixel_stride, channel_stride;

  ImageView crop(int x, int y, int crop_width, int crop_height) const {
    return {
        data + y * row_stride + x * pixel_stride, crop_width, crop_height, row_stride, pixel_stride, channel_stride};
  }
};

// A non-owning view of one channel. Each row is writable up to the next multiple of 64 bytes.
struct Plane {
  u8* data;
  int width, height;
  std::size_t stride;

  u8* row(int y) const { return data + std::size_t(y) * stride; }
};

}  // namespace edgeface
