#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

#include "simd/kernels.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__) && (defined(__aarch64__) || defined(__arm__))
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace edgeface {

extern const Kernels plain_kernels, sse4_kernels, avx2_kernels, avxvnni_kernels, avx512_kernels, neon_kernels,
    dotprod_kernels;

namespace {

#if defined(EDGEFACE_HAS_AVXVNNI)
// Clang 14's __builtin_cpu_supports does not know this feature.
bool has_avx_vnni() {
  constexpr unsigned kAvxVnniBit = 1 << 4;
  unsigned eax, ebx, ecx, edx;
  return __builtin_cpu_supports("avx2") && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & kAvxVnniBit);
}
#endif

// CMakeLists.txt defines EDGEFACE_HAS_<PATH> for each table that it compiles.
std::vector<const Kernels*> detect_supported_kernels() {
  std::vector<const Kernels*> tables;
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vpopcntdq") &&
      __builtin_cpu_supports("avx512vnni"))
    tables.push_back(&avx512_kernels);
#if defined(EDGEFACE_HAS_AVXVNNI)
  if (has_avx_vnni()) tables.push_back(&avxvnni_kernels);
#endif
  if (__builtin_cpu_supports("avx2")) tables.push_back(&avx2_kernels);
  if (__builtin_cpu_supports("sse4.1") && __builtin_cpu_supports("popcnt")) tables.push_back(&sse4_kernels);
#elif defined(__aarch64__)
#if defined(EDGEFACE_HAS_DOTPROD) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) tables.push_back(&dotprod_kernels);
#elif defined(EDGEFACE_HAS_DOTPROD) && defined(__APPLE__)
  tables.push_back(&dotprod_kernels);  // every ARM Mac has the dot product
#endif
  tables.push_back(&neon_kernels);
#elif defined(EDGEFACE_HAS_NEON) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_NEON) tables.push_back(&neon_kernels);
#endif
  tables.push_back(&plain_kernels);
  tables.push_back(nullptr);
  return tables;
}

const Kernels& select_kernels() {
  const char* requested = std::getenv("EDGEFACE_SIMD");
  std::string names;
  for (auto table = get_supported_kernels(); *table; ++table) {
    if (!requested || !*requested || std::string(requested) == (*table)->name) return **table;
    names += (names.empty() ? "" : ", ") + std::string((*table)->name);
  }
  throw std::invalid_argument("EDGEFACE_SIMD is '" + std::string(requested) +
                              "', but this CPU supports only: " + names);
}

}  // namespace

const Kernels* const* get_supported_kernels() {
  static const auto tables = detect_supported_kernels();
  return tables.data();
}

const Kernels& get_kernels() {
  static const Kernels& selected = select_kernels();
  return selected;
}

}  // namespace edgeface
