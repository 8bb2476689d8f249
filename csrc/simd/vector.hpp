// The compiler's vector types, and the operations that need an intrinsic.
//
// This header is compiled once per instruction set. Everything has internal linkage and no standard template is used,
// so the linker cannot select an instantiation that the CPU does not support.
#pragma once

#include <cstring>

#include "simd/kernels.hpp"

#if defined(__ARM_NEON)
#include <arm_neon.h>
#define EDGEFACE_LANES 16
#else
#include <immintrin.h>
#if defined(__AVX512VBMI__)
#define EDGEFACE_LANES 64
#elif defined(__AVX2__)
#define EDGEFACE_LANES 32
#else
#define EDGEFACE_LANES 16
#endif
#endif

namespace edgeface {
namespace {

constexpr int kLanes = EDGEFACE_LANES;
typedef u8 Bytes __attribute__((vector_size(kLanes)));
typedef std::int8_t SignedBytes __attribute__((vector_size(kLanes)));

template <class V = Bytes>
inline V load(const void* source) {
#if defined(__arm__)
  // GCC would copy an unaligned vector through the integer registers and the stack.
  if constexpr (sizeof(V) == kLanes) return V(vld1q_u8(static_cast<const u8*>(source)));
#endif
  V value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

template <class V>
inline void store(void* destination, V value) {
#if defined(__arm__)
  if constexpr (sizeof(V) == kLanes) return vst1q_u8(static_cast<u8*>(destination), uint8x16_t(value));
#endif
  std::memcpy(destination, &value, sizeof value);
}

template <class V>
inline V min(V a, V b) {
  return a < b ? a : b;
}

template <class V>
inline V max(V a, V b) {
  return a > b ? a : b;
}

inline Bytes splat(u8 value) { return Bytes{} + value; }

typedef std::uint16_t Words __attribute__((vector_size(kLanes)));
typedef std::int16_t Shorts __attribute__((vector_size(kLanes)));
typedef std::uint32_t Quads __attribute__((vector_size(kLanes)));
typedef std::int32_t Ints __attribute__((vector_size(kLanes)));
typedef float Floats __attribute__((vector_size(kLanes)));

// `shuffle` and the zips operate within each group of 16 lanes. `load_lanes` loads group k from rows[16 * k].
// `multiply_add_pairs` multiplies bytes by weights below 128 and adds adjacent products.

#if defined(__ARM_NEON)

inline void store_high_bytes(u8* destination, Words words) { vst1_u8(destination, vshrn_n_u16(words, 8)); }
inline Bytes load_lanes(const u8* const* rows, int offset) { return load(rows[0] + offset); }
inline Bytes select_lane_bits(SignedBytes mask) {
  return Bytes(mask) & Bytes{1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
}

#if defined(__aarch64__)
inline Bytes shuffle(Bytes table, Bytes index) { return vqtbl1q_u8(table, index); }
inline Words multiply_add_pairs(Bytes values, Bytes weights) {
  return vpaddq_u16(vmull_u8(vget_low_u8(values), vget_low_u8(weights)), vmull_high_u8(values, weights));
}
inline Bytes lookup64(const u8* table, Bytes index) { return vqtbl4q_u8(vld1q_u8_x4(table), index); }
inline Bytes zip_low(Bytes a, Bytes b) { return vzip1q_u8(a, b); }
inline Bytes zip_high(Bytes a, Bytes b) { return vzip2q_u8(a, b); }
inline std::uint64_t move_mask(SignedBytes mask) {
  const Bytes bits = select_lane_bits(mask);
  return vaddv_u8(vget_low_u8(bits)) | std::uint64_t(vaddv_u8(vget_high_u8(bits))) << 8;
}
#else
// Table lookups and pairwise sums of 32-bit NEON produce 8 bytes at a time.
inline Bytes shuffle(Bytes table, Bytes index) {
  const uint8x8x2_t halves{{vget_low_u8(table), vget_high_u8(table)}};
  return vcombine_u8(vtbl2_u8(halves, vget_low_u8(index)), vtbl2_u8(halves, vget_high_u8(index)));
}
inline Words multiply_add_pairs(Bytes values, Bytes weights) {
  const uint16x8_t even_products = vmull_u8(vmovn_u16(Words(values)), vmovn_u16(Words(weights)));
  return vmlal_u8(even_products, vshrn_n_u16(Words(values), 8), vshrn_n_u16(Words(weights), 8));
}
inline Bytes lookup64(const u8* table, Bytes index) {
  const auto load_half = [](const u8* half) {
    const Bytes low = load(half), high = load(half + 16);
    return uint8x8x4_t{{vget_low_u8(low), vget_high_u8(low), vget_low_u8(high), vget_high_u8(high)}};
  };
  const uint8x8x4_t first = load_half(table), second = load_half(table + 32);
  const Bytes second_index = index - 32;
  return vcombine_u8(vtbx4_u8(vtbl4_u8(first, vget_low_u8(index)), second, vget_low_u8(second_index)),
                     vtbx4_u8(vtbl4_u8(first, vget_high_u8(index)), second, vget_high_u8(second_index)));
}
inline Bytes zip_low(Bytes a, Bytes b) { return vzipq_u8(a, b).val[0]; }
inline Bytes zip_high(Bytes a, Bytes b) { return vzipq_u8(a, b).val[1]; }
inline std::uint64_t move_mask(SignedBytes mask) {
  const Bytes bits = select_lane_bits(mask);
  uint8x8_t sums = vpadd_u8(vget_low_u8(bits), vget_high_u8(bits));
  sums = vpadd_u8(sums, sums);
  return vget_lane_u16(uint16x4_t(vpadd_u8(sums, sums)), 0);
}
#endif

#else

#if EDGEFACE_LANES == 64
using Native = __m512i;
#define EDGEFACE_OP(name) _mm512_##name
inline Bytes lookup64(const u8* table, Bytes index) {
  return Bytes(_mm512_maskz_permutexvar_epi8(~0ull, Native(index), load<Native>(table)));
}
inline Bytes load_lanes(const u8* const* rows, int offset) {
  Native lanes = _mm512_zextsi128_si512(load<__m128i>(rows[0] + offset));
  lanes = _mm512_inserti32x4(lanes, load<__m128i>(rows[16] + offset), 1);
  lanes = _mm512_inserti32x4(lanes, load<__m128i>(rows[32] + offset), 2);
  return Bytes(_mm512_inserti32x4(lanes, load<__m128i>(rows[48] + offset), 3));
}
inline void store_high_bytes(u8* destination, Words words) {
  store(destination, _mm512_maskz_cvtepi16_epi8(~0u, Native(words >> 8)));
}
inline std::uint64_t move_mask(SignedBytes mask) { return _mm512_movepi8_mask(Native(mask)); }
#else
#if EDGEFACE_LANES == 32
using Native = __m256i;
#define EDGEFACE_OP(name) _mm256_##name
inline Native load_table(const u8* table) { return _mm256_broadcastsi128_si256(load<__m128i>(table)); }
inline Bytes load_lanes(const u8* const* rows, int offset) {
  return Bytes(_mm256_set_m128i(load<__m128i>(rows[16] + offset), load<__m128i>(rows[0] + offset)));
}
inline void store_high_bytes(u8* destination, Words words) {
  const Native high = Native(words >> 8);
  store(destination, _mm_packus_epi16(_mm256_castsi256_si128(high), _mm256_extracti128_si256(high, 1)));
}
#else
using Native = __m128i;
#define EDGEFACE_OP(name) _mm_##name
inline Native load_table(const u8* table) { return load<Native>(table); }
inline Bytes load_lanes(const u8* const* rows, int offset) { return load(rows[0] + offset); }
inline void store_high_bytes(u8* destination, Words words) {
  _mm_storeu_si64(destination, _mm_packus_epi16(Native(words >> 8), Native{}));
}
#endif
inline std::uint64_t move_mask(SignedBytes mask) { return std::uint32_t(EDGEFACE_OP(movemask_epi8)(Native(mask))); }
#endif

inline Bytes shuffle(Bytes table, Bytes index) {
  return Bytes(EDGEFACE_OP(shuffle_epi8)(Native(table), Native(index)));
}
inline Words multiply_add_pairs(Bytes values, Bytes weights) {
  return Words(EDGEFACE_OP(maddubs_epi16)(Native(values), Native(weights)));
}
inline Bytes zip_low(Bytes a, Bytes b) { return Bytes(EDGEFACE_OP(unpacklo_epi8)(Native(a), Native(b))); }
inline Bytes zip_high(Bytes a, Bytes b) { return Bytes(EDGEFACE_OP(unpackhi_epi8)(Native(a), Native(b))); }

#endif

// Shifts the outcome of value > limit into the low end of `index`.
inline Bytes push_bit(Bytes index, SignedBytes value, SignedBytes limit) {
  index += index;
#if EDGEFACE_LANES == 64
  return value > limit ? index + 1 : index;  // a masked add
#else
  return index - Bytes(value > limit);
#endif
}

}  // namespace
}  // namespace edgeface
