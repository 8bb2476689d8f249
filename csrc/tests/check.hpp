// The C++ tests are one static binary, so that they also run under sanitizers and on emulated ARM cores.
#pragma once

#include <algorithm>
#include <cstdio>
#include <vector>

#include "cascades/ferns.hpp"
#include "training/random.hpp"

namespace edgeface {

inline int failure_count = 0, check_count = 0;

#define CHECK(condition) \
  (++check_count,        \
   (condition) ? void() : (++failure_count, void(std::printf("%s:%d: %s\n", __FILE__, __LINE__, #condition))))

inline std::uint64_t update_checksum(std::uint64_t checksum, std::uint32_t value) {
  return checksum * 1099511628211u + value;
}

// A third of the bytes are 0 or 255, to provoke overflows.
inline std::vector<u8> generate_random_bytes(std::size_t count, Random& random) {
  std::vector<u8> bytes(count);
  for (u8& byte : bytes) byte = u8(random.bernoulli(0.33f) ? 255 * random.uniform_int(2) : random.uniform_int(256));
  return bytes;
}

inline Ferns generate_random_ferns(int group_count, Random& random) {
  std::vector<Split> splits(std::size_t(group_count * kFernsPerThreshold * kFernDepth));
  for (Split& split : splits)
    split = {random.uniform_int(kNpdFeatureCount + 1), random.uniform_int(kNpdFeatureCount + 1),
             random.uniform_int(256), random.uniform_int(256)};
  const auto leaves = generate_random_bytes(std::size_t(group_count * kFernsPerThreshold) << kFernDepth, random);
  return {splits, {leaves.begin(), leaves.end()}};
}

using KernelTables = std::vector<const Kernels*>;

void test_kernels(const Kernels& simd, const Kernels& scalar);
void test_convolutions(const KernelTables& tables);
void test_invalid_networks();
void test_verification_does_not_allocate();

void test_thread_pool();
void test_box_decoder();
void test_tracker();
void test_yuv_conversion();
void test_sample_renderer();
void test_grow_tree();

// These return a checksum of their results, which must be the same on every CPU and SIMD path.
std::uint64_t test_networks(const KernelTables& tables);
std::uint64_t test_pipeline();

}  // namespace edgeface
