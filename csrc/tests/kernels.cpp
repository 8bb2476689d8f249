// Compares each SIMD kernel with the scalar reference.
#include "images/hog.hpp"
#include "tests/check.hpp"

namespace edgeface {
namespace {

using Bytes = std::vector<u8>;

class KernelComparison {
 public:
  KernelComparison(const Kernels& simd, const Kernels& scalar) : simd_(simd), scalar_(scalar) {}

  // Returns whether function(kernels, output) writes the same first `size` bytes to each of `planes` planes of `stride`
  // bytes.
  template <class Function>
  bool outputs_match(int size, Function function, int planes = 1, std::size_t stride = 0) const {
    if (!stride) stride = std::size_t(size) + kPaddingBytes;
    Bytes a(stride * std::size_t(planes), 1), b(a.size(), 2);
    function(simd_, a.data());
    function(scalar_, b.data());
    for (std::size_t offset = 0; offset < a.size(); offset += stride)
      if (!std::equal(&a[offset], &a[offset] + size, &b[offset])) return false;
    return true;
  }

  // Returns whether function(kernels, survivors) keeps the same survivors, and adds their number to `survivor_count`.
  template <class Function>
  bool survivors_match(const std::vector<ScoredWindow>& initial, Function function, int& survivor_count) const {
    std::vector<ScoredWindow> a = initial, b = initial;
    a.resize(std::size_t(function(simd_, a.data())));
    b.resize(std::size_t(function(scalar_, b.data())));
    survivor_count += int(b.size());
    return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                      [](ScoredWindow x, ScoredWindow y) { return x.index == y.index && x.score == y.score; });
  }

 private:
  const Kernels &simd_, &scalar_;
};

void test_pixel_kernels(const KernelComparison& comparison, int length, Random& random) {
  const std::size_t stride = std::size_t(length) + kPaddingBytes;
  const Bytes x = generate_random_bytes(8 * stride, random), y = generate_random_bytes(8 * stride, random),
              z = generate_random_bytes(stride, random);
  const u8 *a = x.data(), *b = y.data(), *c = z.data();
  CHECK(comparison.outputs_match(
      length, [&](auto& kernels, u8* output) { kernels.average_rows(a, b, length, output); }, 1, std::size_t(length)));
  for (const int pixel_size : {1, 3, 4})
    CHECK(comparison.outputs_match(2 * kMinMaxSpan, [&](auto& kernels, u8* output) {
      std::copy_n(b, 2 * kMinMaxSpan, output);
      kernels.update_min_max(a, pixel_size, length, output, output + kMinMaxSpan);
    }));
  for (const int pixel_size : {1, 3, 4})
    for (const bool halve_width : {false, true})
      CHECK(comparison.outputs_match(
          length,
          [&](auto& kernels, u8* output) {
            kernels.split_channels(a, pixel_size, halve_width, length, output, output + stride, output + 2 * stride);
          },
          3));
  CHECK(comparison.outputs_match(length,
                                 [&](auto& kernels, u8* output) { kernels.compute_luma(a, b, c, length, output); }));
  CHECK(comparison.outputs_match(
      length, [&](auto& kernels, u8* output) { kernels.compute_chroma(a, b, c, length, output, output + stride); }, 2));
  CHECK(comparison.outputs_match(
      6 * length,
      [&](auto& kernels, u8* output) {
        kernels.convert_yuv_row(a, b, c, {16, 75, 102, -25, -52, 129}, 2 * length, output);
      },
      1, 6 * std::size_t(length)));
  CHECK(
      comparison.outputs_match(length, [&](auto& kernels, u8* output) { kernels.downscale_2x(a, b, length, output); }));
  const int cols = 1 + random.uniform_int(length), center = random.uniform_int(256), gain = random.uniform_int(128);
  CHECK(comparison.outputs_match(
      length - 1,
      [&](auto& kernels, u8* output) { kernels.compute_npd_planes(a, b, cols, length, output, 2 * stride); }, 8,
      2 * stride));
  CHECK(comparison.outputs_match(length, [&](auto& kernels, u8* output) {
    std::copy_n(a, length, output), kernels.stretch_contrast(output, length, center, gain);
  }));
  CHECK(comparison.outputs_match(
      8 * length, [&](auto& kernels, u8* output) { kernels.interleave_cells(a, b, c, a + 1, length, output); }, 1,
      8 * std::size_t(length)));

  std::vector<ColumnTaps> taps(std::size_t(length + 7) / 8);
  for (ColumnTaps& tap : taps) {
    tap.offset = random.uniform_int(length);
    for (u8& index : tap.pairs) index = u8(random.uniform_int(16));
    for (auto& weight : tap.weights) weight = std::uint16_t(random.uniform_int(16));
  }
  std::vector<RowTap> rows{{a, b, std::uint16_t(random.uniform_int(16))}, {b, c, 15}, {c, a, 0}};
  for (int extra_rows = length < 60 ? random.uniform_int(18) : 0; extra_rows; --extra_rows)
    rows.push_back({c, b, std::uint16_t(random.uniform_int(16))});
  const int height = int(rows.size());
  CHECK(comparison.outputs_match(height * length, [&](auto& kernels, u8* output) {
    kernels.resample_bilinear(taps.data(), length, rows.data(), height, output);
  }));
}

void test_training_kernels(const KernelComparison& comparison, Random& random) {
  const int word_count = 1 + random.uniform_int(20), row_size = 16 * (1 + random.uniform_int(4));
  const Bytes x = generate_random_bytes(64 * 100, random);
  const u8 bias = u8(random.uniform_int(256)), limit = u8(random.uniform_int(256));
  CHECK(comparison.outputs_match(8 * word_count, [&](auto& kernels, u8* output) {
    kernels.evaluate_split(&x[1], &x[2000], bias, std::int8_t(limit), 64 * word_count,
                           reinterpret_cast<std::uint64_t*>(output));
  }));
  std::vector<std::uint64_t> bits(4 * std::size_t(word_count));
  for (auto& word : bits) word = random.bits();
  CHECK(comparison.outputs_match(12, [&](auto& kernels, u8* output) {
    kernels.count_masked_bits(bits.data(), &bits[word_count], word_count, 3, reinterpret_cast<int*>(output));
  }));
  const u8* rows[64];
  for (auto& row : rows) row = &x[random.uniform_int(6000)];
  CHECK(comparison.outputs_match(64 * row_size,
                                 [&](auto& kernels, u8* output) { kernels.transpose_rows(rows, row_size, output); }));
}

void test_fern_kernels(const KernelComparison& comparison, int length, Random& random, int& survivor_count) {
  const int group_count = random.uniform_int(5);
  const Ferns ferns = generate_random_ferns(group_count, random);
  std::vector<std::int16_t> rejection_thresholds;
  for (int g = 0; g < group_count; ++g) rejection_thresholds.push_back(std::int16_t(random.uniform_int(300) - 200));
  const FernRange range = ferns.get_range(0, group_count, rejection_thresholds.data());
  const Bytes planes =
      generate_random_bytes(std::size_t(kNpdFeatureCount * kPatchOffsetUnit + length + kPaddingBytes), random);
  const Bytes patches = generate_random_bytes(20 * kPatchBytes, random);
  std::vector<ScoredWindow> survivors(std::size_t(length), ScoredWindow{});
  for (ScoredWindow& survivor : survivors)
    survivor = {random.uniform_int(20), std::int16_t(random.bernoulli(0.1f) ? 32700 : random.uniform_int(200) - 100)};
  CHECK(comparison.survivors_match(
      survivors,
      [&](auto& kernels, ScoredWindow* output) { return kernels.scan_dense(range, planes.data(), length, output); },
      survivor_count));
  CHECK(comparison.survivors_match(
      survivors,
      [&](auto& kernels, ScoredWindow* output) { return kernels.scan_patches(range, patches.data(), length, output); },
      survivor_count));
  const Ferns other_ferns = generate_random_ferns(2, random);
  const FernRange ranges[] = {ferns.get_range_without_rejection(), other_ferns.get_range_without_rejection()};
  CHECK(comparison.outputs_match(8 * length, [&](auto& kernels, u8* output) {
    kernels.sum_patches(ranges, 2, patches.data(), survivors.data(), length, reinterpret_cast<int*>(output));
  }));
}

void test_window_kernels(const KernelComparison& comparison, int length, Random& random) {
  const std::size_t stride = std::size_t(length) + 100;
  const auto generate_floats = [&](std::size_t count, float low, float high) {
    std::vector<float> values(count);
    for (float& value : values) value = random.uniform_float(low, high);
    return values;
  };
  const auto planes = generate_floats((kHogBins + 1) * stride + kPaddingBytes, 0, 2),
             weights = generate_floats(kHogFeatures, -1, 1);
  CHECK(comparison.outputs_match(4 * length, [&](auto& kernels, u8* output) {
    kernels.compute_hog_scores(weights.data(), planes.data(), stride, 10, length, reinterpret_cast<float*>(output));
  }));

  constexpr int kTreeCount = 20;
  std::vector<std::uint32_t> sums(stride + kPaddingBytes);
  for (auto& sum : sums) sum = std::uint32_t(random.uniform_int(90) - 45);
  std::vector<RectangleNode> nodes(3 * kTreeCount);
  for (RectangleNode& node : nodes) {
    node = {{},
            {random.uniform_float(-1, 1), random.uniform_float(-1, 1)},
            64,
            random.uniform_int(kNormGroupCount),
            random.uniform_int(256),
            random.uniform_int(256)};
    for (auto& part : node.corners)
      for (auto& corner : part) corner = random.uniform_int(100);
  }
  const auto rejection_thresholds = generate_floats(kTreeCount, -3, -1);
  const RectangleTreeRange range{
      nodes.data(),          weights.data(), rejection_thresholds.data(), kTreeCount, 1 + random.uniform_int(2),
      random.bernoulli(0.5f)};
  CHECK(comparison.outputs_match(4 * length, [&](auto& kernels, u8* output) {
    kernels.scan_rectangles(range, sums.data(), planes.data(), stride, length, reinterpret_cast<float*>(output));
  }));
}

}  // namespace

void test_kernels(const Kernels& simd, const Kernels& scalar) {
  const KernelComparison comparison(simd, scalar);
  Random random(1);
  int window_count = 0, survivor_count = 0;
  for (int iteration = 0; iteration < 160; ++iteration) {
    const int length = iteration < 130 ? iteration + 1 : 1 + random.uniform_int(1500);
    test_pixel_kernels(comparison, length, random);
    test_training_kernels(comparison, random);
    test_fern_kernels(comparison, length, random, survivor_count);
    if (length < 70) test_window_kernels(comparison, length, random);
    window_count += 2 * length;
  }
  CHECK(survivor_count > window_count / 10 && survivor_count < window_count * 9 / 10);
}

}  // namespace edgeface
