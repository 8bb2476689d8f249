// Usage: core_tests [--paths | GROUP]. Without an argument, runs every test group. --paths lists the SIMD paths of this
// CPU.
#include <cinttypes>
#include <cstdlib>
#include <string_view>

#include "tests/check.hpp"

namespace edgeface {

extern const Kernels emulated_avx512_kernels, emulated_avxvnni_kernels;

namespace {

constexpr int kSkipExitCode = 77;  // SKIP_RETURN_CODE in CMakeLists.txt

std::uint64_t checksum = 0;

// Returns the tables that this CPU can run. The last is the scalar one.
KernelTables get_tested_kernels() {
  KernelTables tables;
#if defined(EDGEFACE_EMULATE_VNNI)
  tables = {&emulated_avx512_kernels, &emulated_avxvnni_kernels};
#endif
  for (auto table = get_supported_kernels(); *table; ++table) tables.push_back(*table);
  return tables;
}

void test_all_kernels() {
  const KernelTables tables = get_tested_kernels();
  for (std::size_t i = 0; i + 1 < tables.size(); ++i) test_kernels(*tables[i], *tables.back());
}

struct TestGroup {
  std::string_view name;
  void (*run)();
};

constexpr TestGroup kTestGroups[] = {
    {"kernels", test_all_kernels},
    {"convolutions", [] { test_convolutions(get_tested_kernels()); }},
    {"networks", [] { checksum ^= test_networks(get_tested_kernels()); }},
    {"invalid_networks", test_invalid_networks},
    {"allocations", test_verification_does_not_allocate},
    {"thread_pool", test_thread_pool},
    {"pipeline", [] { checksum ^= test_pipeline(); }},
    {"box_decoder", test_box_decoder},
    {"tracker", test_tracker},
    {"yuv_conversion", test_yuv_conversion},
    {"sample_renderer", test_sample_renderer},
    {"grow_tree", test_grow_tree},
};

bool is_requested_path_supported() {
  const char* requested = std::getenv("EDGEFACE_SIMD");
  if (!requested || !*requested) return true;
  for (auto table = get_supported_kernels(); *table; ++table)
    if (std::string_view(requested) == (*table)->name) return true;
  return false;
}

}  // namespace
}  // namespace edgeface

int main(int argc, char** argv) {
  using namespace edgeface;
  const std::string_view argument = argc > 1 ? argv[1] : "";
  if (argument == "--paths") {
    for (auto table = get_supported_kernels(); *table; ++table) std::puts((*table)->name);
    return 0;
  }
  if (!is_requested_path_supported()) {
    std::fputs("this CPU does not support the path in EDGEFACE_SIMD\n", stderr);
    return kSkipExitCode;
  }
  int group_count = 0;
  for (const TestGroup& group : kTestGroups) {
    if (!argument.empty() && argument != group.name) continue;
    group.run();
    ++group_count;
  }
  if (group_count == 0) {
    std::fprintf(stderr, "unknown test group: %s\n", argv[1]);
    return 2;
  }
  std::printf("%s: %d of %d checks failed; checksum %016" PRIx64 "\n", get_kernels().name, failure_count, check_count,
              checksum);
  return failure_count != 0;
}
