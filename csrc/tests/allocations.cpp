// Counts heap allocations by replacing operator new, except under the sanitizers, which replace it themselves.
#include <atomic>
#include <cstdlib>
#include <new>

#include "networks/native_network.hpp"
#include "networks/verification.hpp"
#include "tests/check.hpp"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define EDGEFACE_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define EDGEFACE_SANITIZED
#endif
#endif

namespace {
std::atomic<int> allocation_count = 0;
}

#ifndef EDGEFACE_SANITIZED
// If these were inlined, GCC would warn that `free` gets a pointer from `new`.
[[gnu::noinline]] void* operator new(std::size_t size) {
  ++allocation_count;
  if (void* block = std::malloc(size ? size : 1)) return block;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, std::size_t) noexcept { std::free(block); }
#endif

namespace edgeface {
namespace {

// Returns a network whose outputs are small constants, so that each proposal is confirmed near its position.
std::shared_ptr<NativeNetwork> create_constant_network(const CropSpec& crop_spec) {
  constexpr int kChannelCount = 8, kOutputCount = BoxDecoder::kLandmarkOutputCount;
  const auto [rows, cols, channels] = crop_spec.shape();
  NetworkBuilder builder({rows, cols, channels});
  builder.set_input_quantization({1, 128});
  const std::vector<std::int8_t> weights(std::size_t(kChannelCount * 3 * 3 * channels));
  const int features = builder.add_convolution(0, {3, 3, channels, weights, std::vector<std::int32_t>(kChannelCount)},
                                               std::vector<float>(kChannelCount, 1), 1, 1, {1, 0});
  const int flattened = builder.add_flatten(builder.add_max_pool(features, rows, 1, 0));
  const std::vector<float> head_weights(kOutputCount * kChannelCount), biases(kOutputCount, 0.1f);
  return builder.build(flattened, {1, 1, kChannelCount, head_weights, biases}, 0, 1, true);
}

}  // namespace

void test_verification_does_not_allocate() {
  constexpr int kWidth = 320, kHeight = 240, kProposalCount = 80, kWarmUpRunCount = 8;
  constexpr float kAspectRatio = float(kFaceAspectRatio);
  Random random(6);
  const std::vector<u8> pixels = generate_random_bytes(kWidth * kHeight * 3, random);
  // All octaves are built. A crop from one that is not would allocate a pyramid of its own region.
  const Pyramid pyramid({pixels.data(), kWidth, kHeight, 3 * kWidth, 3, 1}, 0);
  std::vector<Face> proposals;
  for (int i = 0; i < kProposalCount; ++i) {
    const float x = random.uniform_float(0, kWidth), y = random.uniform_float(0, kHeight);
    const float size = random.uniform_float(10, 200);
    proposals.push_back({{Box::from_center(x, y, size * kAspectRatio, size), 1}, {}});
  }
  const CropSpec crop_spec{16, 12, 12, kAspectRatio};
  VerificationStep step{};
  step.network = create_constant_network(crop_spec);
  step.crop_spec = crop_spec;
  step.decoder = {kAspectRatio, {0.1f, 100, 40}};
  step.nms_config = kFinalNms;

  // The pools hand out their vectors in a rotating order, so it takes several runs until each is large enough.
  [[maybe_unused]] const int initial_count = allocation_count;
  for (int i = 0; i < kWarmUpRunCount; ++i) CHECK(step.run(pyramid, proposals, -5, 1).size() > 5);
#ifndef EDGEFACE_SANITIZED
  const int warm_count = allocation_count;
  CHECK(warm_count > initial_count);
  for (int i = 0; i < kWarmUpRunCount; ++i) step.run(pyramid, proposals, -5, 1);
  CHECK(allocation_count == warm_count);
#endif
}

}  // namespace edgeface
