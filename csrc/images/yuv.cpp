#include "images/yuv.hpp"

#include <cmath>
#include <stdexcept>

namespace edgeface {
namespace {

template <int kStep>
void gather_strided(const u8* __restrict source, int count, u8* __restrict destination) {
  for (int i = 0; i < count; ++i) destination[i] = source[kStep * i];
}

// Returns the first `count` values of row `y`, copied to `scratch` if they are not contiguous.
const u8* get_contiguous_row(const ImageView& plane, int y, int count, u8* scratch) {
  const u8* row = plane.data + y * plane.row_stride;
  if (plane.pixel_stride == 1) return row;
  if (plane.pixel_stride == 2)
    gather_strided<2>(row, count, scratch);
  else if (plane.pixel_stride == 4)
    gather_strided<4>(row, count, scratch);
  else
    for (int i = 0; i < count; ++i) scratch[i] = row[i * plane.pixel_stride];
  return scratch;
}

}  // namespace

YuvMatrix build_yuv_matrix(double red_weight, double blue_weight, bool full_range) {
  const auto quantize_gain = [&](double value, int range) {
    return std::int16_t(std::lround(64 * value * (full_range ? 1 : 255.0 / range)));
  };
  const double green_weight = 1 - red_weight - blue_weight, red_v = 2 * (1 - red_weight),
               blue_u = 2 * (1 - blue_weight);
  return {std::int16_t(full_range ? 0 : 16),
          quantize_gain(1, 219),
          quantize_gain(red_v, 224),
          quantize_gain(-blue_u * blue_weight / green_weight, 224),
          quantize_gain(-red_v * red_weight / green_weight, 224),
          quantize_gain(blue_u, 224)};
}

void convert_yuv_to_rgb(const ImageView& y, const ImageView& u, const ImageView& v, YuvMatrix matrix, u8* rgb) {
  const int width = y.width, chroma_shift = u.height < y.height;
  if (width % 2 || std::min(u.width, v.width) < width / 2 || u.height << chroma_shift != y.height ||
      v.height != u.height)
    throw std::invalid_argument("the shapes of the chroma planes u and v do not match the luma plane y");
  ScratchBuffer buffer;
  u8* scratch = buffer.reserve(2 * std::size_t(width));
  for (int row = 0; row < y.height; ++row, rgb += 3 * std::size_t(width))
    get_kernels().convert_yuv_row(get_contiguous_row(y, row, width, scratch),
                                  get_contiguous_row(u, row >> chroma_shift, width / 2, scratch + width),
                                  get_contiguous_row(v, row >> chroma_shift, width / 2, scratch + width + width / 2),
                                  matrix, width, rgb);
}

}  // namespace edgeface
