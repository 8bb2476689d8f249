// Included before simd/kernels.cpp, this makes it compile its AVX-VNNI branches, or with EDGEFACE_EMULATE_AVX512 its
// AVX-512 branches, for an AVX2 CPU. SIMDe supplies portable versions of the intrinsics.
#pragma once

#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#if defined(EDGEFACE_EMULATE_AVX512)
#define __AVX512VBMI__ 1
#define __AVX512VNNI__ 1
#else
#define __AVXVNNI__ 1
#endif

// SIMDe 0.7 lacks the following intrinsics.
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32

#undef _mm512_zextsi128_si512
#define _mm512_zextsi128_si512(low) simde_mm512_inserti32x4(simde_mm512_setzero_si512(), low, 0)

#undef _mm512_maskz_cvtps_epi32
#define _mm512_maskz_cvtps_epi32 convert_masked_floats
static inline simde__m512i convert_masked_floats(simde__mmask16 mask, simde__m512 values) {
  simde__m512i results;
  for (int half = 0; half < 2; ++half) {
    __m256 floats;
    __builtin_memcpy(&floats, reinterpret_cast<const char*>(&values) + 32 * half, 32);
    const __m256i integers = _mm256_cvtps_epi32(floats);
    __builtin_memcpy(reinterpret_cast<char*>(&results) + 32 * half, &integers, 32);
  }
  return simde_mm512_maskz_mov_epi32(mask, results);
}
