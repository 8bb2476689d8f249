// Elementwise pixel kernels.
#pragma once

#include "simd/vector.hpp"

namespace edgeface {
namespace {

// The loops below rely on auto-vectorization, which selects each instruction set's strided loads. Rounding the length
// up to whole vectors removes their scalar remainder loops.
inline int round_up_to_lanes(int length) { return (length + kLanes - 1) / kLanes * kLanes; }

inline u8 mean_round_up(u8 a, u8 b) { return u8((a + b + 1) >> 1); }

void average_rows(const u8* __restrict a, const u8* __restrict b, int length, u8* __restrict output) {
  const auto average_range = [&](int begin, int count) {
    for (int i = 0; i < count; ++i) output[begin + i] = mean_round_up(a[begin + i], b[begin + i]);
  };
  if (length < kLanes) return average_range(0, length);
  average_range(0, length / kLanes * kLanes);
  average_range(length - kLanes, kLanes);
}

void update_min_max(const u8* __restrict pixels, int pixel_size, int length, u8* __restrict minima,
                    u8* __restrict maxima) {
  const auto update_range = [&](int count) {
    for (int i = 0; i < count; ++i) {
      minima[i] = min(minima[i], max(pixels[i], pixels[i + pixel_size]));
      maxima[i] = max(maxima[i], min(pixels[i], pixels[i + pixel_size]));
    }
  };
  for (; length >= kMinMaxSpan; length -= kMinMaxSpan, pixels += kMinMaxSpan) update_range(kMinMaxSpan);
  update_range(length);
}

template <int kBytes>
void split_channels_specialized(const u8* __restrict pixels, int length, u8* __restrict r, u8* __restrict g,
                                u8* __restrict b) {
  constexpr int kChannelStride = kBytes > 1;
  for (int i = 0; i < round_up_to_lanes(length); ++i) {
    r[i] = pixels[kBytes * i];
    g[i] = pixels[kBytes * i + kChannelStride];
    b[i] = pixels[kBytes * i + 2 * kChannelStride];
  }
}

void halve_row(const u8* __restrict row, int length, u8* __restrict output) {
  for (int i = 0; i < round_up_to_lanes(length); ++i) output[i] = mean_round_up(row[2 * i], row[2 * i + 1]);
}

#if defined(__SSE4_1__) && EDGEFACE_LANES < 64

// The shuffle that picks the channel's bytes from one 16-byte third of 16 RGB pixels: even pixels go to lanes 0 to 7,
// and odd ones to lanes 8 to 15. The other lanes become zero.
struct ChannelShuffle {
  u8 indices[16];

  constexpr ChannelShuffle(int channel, int third) : indices{} {
    for (int lane = 0; lane < 16; ++lane) {
      const int byte = 3 * (lane % 8 * 2 + lane / 8) + channel;
      indices[lane] = u8(byte / 16 == third ? byte % 16 : 0x80);
    }
  }
};

// Each group of 16 lanes converts 32 pixels. Auto-vectorization takes several times as long, since it shuffles across
// the groups.
void split_and_halve_rgb(const u8* pixels, int length, u8* r, u8* g, u8* b) {
  static constexpr ChannelShuffle kShuffles[3][3] = {
      {{0, 0}, {0, 1}, {0, 2}}, {{1, 0}, {1, 1}, {1, 2}}, {{2, 0}, {2, 1}, {2, 2}}};
  u8* const outputs[] = {r, g, b};
  for (int i = 0; i < length; i += kLanes, pixels += 6 * kLanes) {
    const u8* groups[kLanes];
    for (int lane = 0; lane < kLanes; lane += 16) groups[lane] = pixels + 6 * lane;
    Bytes thirds[6];
#pragma GCC unroll 6
    for (int k = 0; k < 6; ++k) thirds[k] = load_lanes(groups, 16 * k);
#pragma GCC unroll 3
    for (int channel = 0; channel < 3; ++channel) {
      const auto pick = [&](int k) { return shuffle(thirds[k], Bytes(load_table(kShuffles[channel][k % 3].indices))); };
      const Native first = Native(pick(0) | pick(1) | pick(2)), second = Native(pick(3) | pick(4) | pick(5));
      store(outputs[channel] + i, EDGEFACE_OP(avg_epu8)(EDGEFACE_OP(unpacklo_epi64)(first, second),
                                                        EDGEFACE_OP(unpackhi_epi64)(first, second)));
    }
  }
}

#endif

void split_channels(const u8* pixels, int pixel_size, bool halve_width, int length, u8* r, u8* g, u8* b) {
#if defined(__SSE4_1__) && EDGEFACE_LANES < 64
  if (halve_width && pixel_size == 3) return split_and_halve_rgb(pixels, length, r, g, b);
#endif
  const auto deinterleave = pixel_size == 1   ? split_channels_specialized<1>
                            : pixel_size == 3 ? split_channels_specialized<3>
                                              : split_channels_specialized<4>;
  if (!halve_width) return deinterleave(pixels, length, r, g, b);
  constexpr int kChunkSize = 512;
  alignas(64) u8 full_width[3][2 * kChunkSize];
  for (int offset = 0; offset < length; offset += kChunkSize) {
    const int count = round_up_to_lanes(min(kChunkSize, length - offset));
    deinterleave(pixels + 2 * offset * pixel_size, 2 * count, full_width[0], full_width[1], full_width[2]);
    halve_row(full_width[0], count, r + offset);
    halve_row(full_width[1], count, g + offset);
    halve_row(full_width[2], count, b + offset);
  }
}

void compute_luma(const u8* __restrict r, const u8* __restrict g, const u8* __restrict b, int length,
                  u8* __restrict output) {
  for (int i = 0; i < round_up_to_lanes(length); ++i) output[i] = mean_round_up(mean_round_up(r[i], b[i]), g[i]);
}

inline Bytes offset_difference(Bytes a, Bytes b) {
  return splat(128) + min(max(a, b) - b, splat(127)) - min(max(a, b) - a, splat(128));
}

void compute_chroma(const u8* r, const u8* g, const u8* b, int length, u8* u, u8* v) {
  for (int i = 0; i < length; i += kLanes) {
    const Bytes red = load(r + i), green = load(g + i), blue = load(b + i);
    store(u + i, offset_difference(max(red, blue), green));
    store(v + i, offset_difference(green, min(red, blue)));
  }
}

void convert_yuv_row(const u8* __restrict y, const u8* __restrict u, const u8* __restrict v, YuvMatrix matrix,
                     int length, u8* __restrict rgb) {
  using Short = std::int16_t;
  constexpr int kChunkSize = 512;
  u8 upsampled_u[kChunkSize], upsampled_v[kChunkSize];
  for (int offset = 0; offset < length;
       offset += kChunkSize, y += kChunkSize, u += kChunkSize / 2, v += kChunkSize / 2, rgb += 3 * kChunkSize) {
    const int count = min(kChunkSize, length - offset);
    for (int i = 0; i < count / 2; ++i)
      upsampled_u[2 * i] = upsampled_u[2 * i + 1] = u[i], upsampled_v[2 * i] = upsampled_v[2 * i + 1] = v[i];
    for (int i = 0; i < count; ++i) {
      // Both terms are halved so that their sum fits 16 bits.
      const Short gray = Short(Short(Short(y[i] - matrix.black) * matrix.luma + 32) >> 1),
                  cb = Short(upsampled_u[i] - 128), cr = Short(upsampled_v[i] - 128);
      const auto add_chroma = [&](Short chroma_term) {
        return u8(min(max(Short(Short(gray + (chroma_term >> 1)) >> 5), Short(0)), Short(255)));
      };
      rgb[3 * i] = add_chroma(Short(cr * matrix.red_v));
      rgb[3 * i + 1] = add_chroma(Short(cb * matrix.green_u + cr * matrix.green_v));
      rgb[3 * i + 2] = add_chroma(Short(cb * matrix.blue_u));
    }
  }
}

// Rounds up, then down, so that repeated halving does not brighten the image.
void downscale_2x(const u8* __restrict top, const u8* __restrict bottom, int length, u8* __restrict output) {
  for (int i = 0; i < round_up_to_lanes(length); ++i)
    output[i] = u8(~mean_round_up(u8(~mean_round_up(top[2 * i], bottom[2 * i])),
                                  u8(~mean_round_up(top[2 * i + 1], bottom[2 * i + 1]))));
}

// A five-segment linear approximation of 32 * log2(1 + value / 8). NPD is monotonic in a / b, so it becomes a
// subtraction.
inline Bytes approximate_log(Bytes value) {
  const Bytes low_range = min(min(value, splat(63)) * 4, min(value, splat(115)) * 2 + 24);
  return min(min(low_range, min(value, splat(203)) + 52), min((value >> 1) + 82, (value >> 2) + 113));
}

inline Bytes absolute_difference(Bytes a, Bytes b) { return max(a, b) - min(a, b); }

inline Bytes saturating_sum(Bytes a, Bytes b, Bytes c, Bytes d) {
  const auto add = [](Bytes x, Bytes y) { return x + min(y, Bytes(~x)); };
  return add(add(a, b), add(c, d));
}

void deinterleave_row(const u8* __restrict row, int length, u8* __restrict left, u8* __restrict right) {
  for (int i = 0; i < round_up_to_lanes(length); ++i) {
    left[i] = row[2 * i];
    right[i] = row[2 * i + 1];
  }
}

// Planes 0-3 are the log of a cell's four pixels. Planes 4-7 are the log of the gradient energy along x, y and the
// two diagonals, over the 3x3 pixels that start at the cell.
void compute_npd_planes(const u8* even, const u8* odd, int cols, int length, u8* planes, std::size_t stride) {
  u8* const phase[4] = {planes, planes + stride, planes + 2 * stride, planes + 3 * stride};
  deinterleave_row(even, length + cols, phase[0], phase[1]);
  deinterleave_row(odd, length + cols, phase[2], phase[3]);
  for (u8* plane : phase)
    for (int i = 0; i < length + cols; i += kLanes) store(plane + i, approximate_log(load(plane + i)));
  for (int i = 0; i < length; i += kLanes) {
    const Bytes a = load(phase[0] + i), b = load(phase[1] + i), c = load(phase[0] + i + 1);
    const Bytes d = load(phase[2] + i), e = load(phase[3] + i), f = load(phase[2] + i + 1);
    const Bytes g = load(phase[0] + i + cols), h = load(phase[1] + i + cols), k = load(phase[0] + i + cols + 1);
    u8* const output = planes + 4 * stride + i;
    store(output, approximate_log(saturating_sum(absolute_difference(a, c), absolute_difference(d, e),
                                                 absolute_difference(e, f), absolute_difference(g, k))));
    store(output + stride, approximate_log(saturating_sum(absolute_difference(a, g), absolute_difference(b, e),
                                                          absolute_difference(e, h), absolute_difference(c, k))));
    store(output + 2 * stride, approximate_log(saturating_sum(absolute_difference(a, e), absolute_difference(b, f),
                                                              absolute_difference(d, h), absolute_difference(e, k))));
    store(output + 3 * stride, approximate_log(saturating_sum(absolute_difference(b, d), absolute_difference(c, e),
                                                              absolute_difference(e, g), absolute_difference(f, h))));
  }
}

void stretch_contrast(u8* values, int length, int center, int gain) {
  using Short = std::int16_t;
  const Short center16 = Short(center), gain16 = Short(gain);
  for (int i = 0; i < round_up_to_lanes(length); ++i) {
    const Short scaled = Short(Short(Short(Short(values[i]) - center16) * gain16) >> 4);
    values[i] = u8(min(max(Short(scaled + 128), Short(0)), Short(255)));
  }
}

void interleave_cells(const u8* __restrict even, const u8* __restrict odd, const u8* __restrict u,
                      const u8* __restrict v, int length, u8* __restrict output) {
  using Word = std::uint16_t;
  for (int i = 0; i < length; ++i) {
    store(output + 8 * i, load<Word>(even + 2 * i));
    store(output + 8 * i + 2, load<Word>(odd + 2 * i));
    store(output + 8 * i + 4, Word(u[i] | v[i] << 8));
    store(output + 8 * i + 6, Word(0x8080));
  }
}

void count_masked_bits(const std::uint64_t* bits, const std::uint64_t* masks, int word_count, int count, int* output) {
  for (int mask_index = 0; mask_index < count; ++mask_index, masks += word_count) {
    std::uint64_t sum = 0;
    for (int i = 0; i < word_count; ++i) sum += std::uint64_t(__builtin_popcountll(bits[i] & masks[i]));
    output[mask_index] = int(sum);
  }
}

}  // namespace
}  // namespace edgeface
