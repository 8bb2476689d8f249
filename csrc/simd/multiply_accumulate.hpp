// The only part of the int8 convolution that differs between instruction sets: the tile size, one multiply-accumulate
// step, and the narrowing of results to bytes. `WeightLayout` in kernels.hpp describes the packed weights.
//
// A step multiplies four input channels of one pixel by one vector of weights, which holds four weights for each of
// kChannelsPerVector output channels. A chain of steps is summed in a ChainSum, which is then added to a WideSum.
#pragma once

#include "simd/vector.hpp"

namespace edgeface {
namespace {

constexpr int kChannelsPerVector = kLanes / 4;

#if defined(__ARM_FEATURE_DOTPROD)

constexpr WeightLayout kWeightLayout{kChannelsPerVector, 4, Accumulation::kInt32, true};
constexpr int kTilePixelCount = 6;
using InputQuad = int8x8_t;
using ChainSum = int32x4_t;
using WideSum = int32x4_t;

// A scalar load needs no vector pipeline, unlike a broadcast.
inline InputQuad load_input_quad(const u8* input) {
  return InputQuad(vset_lane_f32(load<float>(input), float32x2_t{}, 0));
}
inline ChainSum start_chain(const std::int8_t*) { return ChainSum{}; }
inline void multiply_accumulate(ChainSum& sum, InputQuad input, SignedBytes weights) {
  sum = vdotq_lane_s32(sum, int8x16_t(weights), input, 0);
}
inline void finish_chain(WideSum& total, ChainSum sum) { total = sum; }
inline Ints reduce(WideSum total) { return Ints(total); }

#elif defined(__ARM_NEON)

#if defined(__aarch64__)
constexpr WeightLayout kWeightLayout{kChannelsPerVector, 4, Accumulation::kInt16Products, true};
#else
constexpr WeightLayout kWeightLayout{kChannelsPerVector, 2, Accumulation::kInt16Products, true};
#endif
constexpr int kTilePixelCount = 3;
using InputQuad = int8x16_t;
struct ChainSum {
  int16x8_t low, high;
};
struct WideSum {
  int32x4_t low, high;
};

inline InputQuad load_input_quad(const u8* input) { return InputQuad(vdupq_n_s32(load<std::int32_t>(input))); }
inline ChainSum start_chain(const std::int8_t*) { return {vdupq_n_s16(0), vdupq_n_s16(0)}; }
inline void multiply_accumulate(ChainSum& sum, InputQuad input, SignedBytes weights) {
  sum.low = vmlal_s8(sum.low, vget_low_s8(input), vget_low_s8(int8x16_t(weights)));
#if defined(__aarch64__)
  sum.high = vmlal_high_s8(sum.high, input, int8x16_t(weights));
#else
  sum.high = vmlal_s8(sum.high, vget_low_s8(input), vget_high_s8(int8x16_t(weights)));
#endif
}
inline void finish_chain(WideSum& total, ChainSum sum) {
  total = {vpadalq_s16(total.low, sum.low), vpadalq_s16(total.high, sum.high)};
}
inline Ints reduce(WideSum total) {
  const int32x4x2_t halves = vuzpq_s32(total.low, total.high);
  return Ints(halves.val[0] + halves.val[1]);
}

#elif defined(__AVX512VNNI__) || defined(__AVXVNNI__)

constexpr WeightLayout kWeightLayout{kChannelsPerVector, kLanes == 64 ? 4 : 2, Accumulation::kInt32, false};
constexpr int kTilePixelCount = 6;
using InputQuad = Ints;
using ChainSum = Ints;
using WideSum = Ints;

inline InputQuad load_input_quad(const u8* input) { return Ints{} + load<std::int32_t>(input); }
inline ChainSum start_chain(const std::int8_t*) { return ChainSum{}; }
inline void multiply_accumulate(ChainSum& sum, InputQuad input, SignedBytes weights) {
#if EDGEFACE_LANES == 64
  sum = Ints(_mm512_dpbusd_epi32(Native(sum), Native(input), Native(weights)));
#else
  sum = Ints(_mm256_dpbusd_avx_epi32(Native(sum), Native(input), Native(weights)));
#endif
}
inline void finish_chain(WideSum& total, ChainSum sum) { total = sum; }
inline Ints reduce(WideSum total) { return total; }

#else

constexpr WeightLayout kWeightLayout{kChannelsPerVector, 2, Accumulation::kInt16Pairs, false};
constexpr int kTilePixelCount = 6;
using InputQuad = Ints;
using ChainSum = Words;
using WideSum = Ints;

inline InputQuad load_input_quad(const u8* input) { return Ints{} + load<std::int32_t>(input); }
inline ChainSum start_chain(const std::int8_t* initial_values) { return load<Words>(initial_values); }
inline void multiply_accumulate(ChainSum& sum, InputQuad input, SignedBytes weights) {
  sum += multiply_add_pairs(Bytes(input), Bytes(weights));
}
inline void finish_chain(WideSum& total, ChainSum sum) {
  total += Ints(EDGEFACE_OP(madd_epi16)(Native(sum), Native(Shorts{} + 1)));
}
inline Ints reduce(WideSum total) { return total; }

#endif

// Rounds two vectors to the nearest integers, ties to even, adds `zero_point`, and stores them as saturated bytes.
#if defined(__ARM_NEON)

inline int16x4_t round_to_int16(Floats values) {
#if defined(__aarch64__)
  return vqmovn_s32(vcvtnq_s32_f32(float32x4_t(values)));
#else
  // 32-bit NEON only truncates. Adding 1.5 * 2^23 leaves the rounded value in the low bits of the mantissa.
  const float32x4_t clamped = vmaxq_f32(vminq_f32(float32x4_t(values), vdupq_n_f32(512)), vdupq_n_f32(-512));
  return vmovn_s32(int32x4_t(vaddq_f32(clamped, vdupq_n_f32(12582912.f))));
#endif
}
inline void store_quantized(u8* output, Floats first, Floats second, std::int16_t zero_point) {
  const int16x8_t rounded = vcombine_s16(round_to_int16(first), round_to_int16(second));
  store(output, vqmovn_s16(vqaddq_s16(rounded, vdupq_n_s16(std::int16_t(zero_point - 128)))));
}

#else

inline Native round_to_int32(Floats values) {
  // A value beyond the int32 range converts to the minimum, which is right only if it is negative.
  const Floats clamped = min(values, Floats{} + 512.f);
#if EDGEFACE_LANES == 64
  return _mm512_maskz_cvtps_epi32(0xffff, __m512(clamped));
#else
  return EDGEFACE_OP(cvtps_epi32)(clamped);
#endif
}
inline void store_quantized(u8* output, Floats first, Floats second, std::int16_t zero_point) {
  const Native words = EDGEFACE_OP(packs_epi32)(round_to_int32(first), round_to_int32(second));
  const Native shifted = EDGEFACE_OP(adds_epi16)(words, Native(Shorts{} + zero_point));
  // Packing works within groups of 16 bytes, whose first two quads now hold four results of each vector.
  const Quads bytes = Quads(EDGEFACE_OP(packus_epi16)(shifted, shifted));
#if EDGEFACE_LANES == 64
  store(output, __builtin_shufflevector(bytes, bytes, 0, 4, 8, 12, 1, 5, 9, 13));
#elif EDGEFACE_LANES == 32
  store(output, __builtin_shufflevector(bytes, bytes, 0, 4, 1, 5));
#else
  std::memcpy(output, &bytes, 8);
#endif
}

#endif

}  // namespace
}  // namespace edgeface
