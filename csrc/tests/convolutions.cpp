// Each table's packed int8 convolution against a naive one, on the inputs and weights that are nearest to an overflow.

#include "tests/random_graph.hpp"

namespace edgeface {
namespace {

// Each is more than two tiles or one block of any table.
constexpr int kMaxPixelCount = 17, kMaxOutputCount = 72;

// Checks a filter on (pixel count, weights per output) `inputs`.
void check_filter(const QuantizedFilter& filter, const std::vector<u8>& inputs, const KernelTables& tables) {
  const std::size_t output_count = filter.biases.size(), weight_count = filter.weights.size() / output_count;
  std::vector<u8> expected;
  for (std::size_t offset = 0; offset < inputs.size(); offset += weight_count)
    for (std::size_t channel = 0; channel < output_count; ++channel) {
      std::int32_t sum = filter.biases[channel];
      for (std::size_t i = 0; i < weight_count; ++i)
        sum += (inputs[offset + i] - filter.input_zero_point) * filter.weights[channel * weight_count + i];
      expected.push_back(requantize_reference(sum, filter.multipliers[channel], filter.output_zero_point));
    }

  std::vector<std::uint32_t> step_offsets;
  for (std::uint32_t offset = 0; offset < weight_count; offset += 4) step_offsets.push_back(offset);
  for (const Kernels* kernels : tables) {
    std::vector<u8> stored_inputs = inputs, outputs(expected.size() + kPaddingBytes);
    for (u8& value : stored_inputs) value ^= get_activation_flip(*kernels);
    std::vector<const u8*> pixels;
    for (std::size_t offset = 0; offset < inputs.size(); offset += weight_count)
      pixels.push_back(&stored_inputs[offset]);
    PackedInt8Filter(filter, *kernels)
        .convolve({pixels.data(), int(pixels.size()), step_offsets.data(), outputs.data(), output_count});
    outputs.resize(expected.size());
    for (u8& value : outputs) value ^= get_activation_flip(*kernels);
    CHECK(outputs == expected);
  }
}

// Appends the input that maximizes the sum of `channel`, or the one that minimizes it.
void append_extreme_input(const QuantizedFilter& filter, int channel, bool maximize, std::vector<u8>& inputs) {
  const std::size_t weight_count = filter.weights.size() / filter.biases.size();
  for (std::size_t i = 0; i < weight_count; ++i)
    inputs.push_back((filter.weights[std::size_t(channel) * weight_count + i] > 0) == maximize ? 255 : 0);
}

// No output saturates, and an error of 2^16 in a sum changes its output by more than 1.
QuantizedFilter generate_extreme_filter(int output_count, Random& random) {
  const int weight_count = 4 + 4 * random.uniform_int(16);
  const float negative_fraction = 0.5f * float(random.uniform_int(3));
  // Sums of these fall just below and just above the limits of a 16-bit chain.
  constexpr int kMagnitudes[] = {64, 64, 63, 64, 1, 2, 0};
  const int magnitude_count = 1 + random.uniform_int(int(std::size(kMagnitudes)));
  QuantizedFilter filter{{}, {}, {}, u8(random.uniform_int(256)), 128};
  for (int i = 0; i < output_count * weight_count; ++i) {
    const int sign = random.bernoulli(negative_fraction) ? -1 : 1;
    filter.weights.push_back(std::int8_t(sign * kMagnitudes[random.uniform_int(magnitude_count)]));
  }
  for (int i = 0; i < output_count; ++i) filter.biases.push_back(random.uniform_int(201) - 100);
  filter.multipliers.assign(std::size_t(output_count), 0.49f / float(kMaxWeightMagnitude * weight_count));
  return filter;
}

void test_all_tile_remainders(const KernelTables& tables, Random& random) {
  for (int output_count = 4; output_count <= kMaxOutputCount; output_count += 4)
    for (int pixel_count = 1; pixel_count <= kMaxPixelCount; ++pixel_count) {
      const QuantizedFilter filter = generate_extreme_filter(output_count, random);
      std::vector<u8> inputs;
      for (int pixel = 0; pixel < pixel_count; ++pixel)
        append_extreme_input(filter, random.uniform_int(output_count), pixel % 2, inputs);
      check_filter(filter, inputs, tables);
    }
}

// The largest filter and biases that the builder accepts must not overflow 32 bits.
void test_largest_accumulators(const KernelTables& tables) {
  for (const u8 input_zero_point : {0, 255}) {
    QuantizedFilter filter{{}, {}, std::vector<float>(4, 1e-7f), input_zero_point, 128};
    for (int channel = 0; channel < 4; ++channel) {
      filter.weights.insert(filter.weights.end(), kMaxWeightsPerOutput,
                            std::int8_t(channel % 2 ? kMaxWeightMagnitude : -kMaxWeightMagnitude));
      filter.biases.push_back(channel / 2 ? kMaxBiasMagnitude : -kMaxBiasMagnitude);
    }
    std::vector<u8> inputs;
    for (const bool maximize : {false, true}) append_extreme_input(filter, 0, maximize, inputs);
    check_filter(filter, inputs, tables);
  }
}

// Ties round to even, and products beyond the int32 range saturate on the correct side.
void test_rounding_and_saturation(const KernelTables& tables) {
  std::vector<u8> inputs(4 * 256);
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = u8(i / 4);
  for (const u8 output_zero_point : {0, 1, 128, 255})
    for (const float multiplier : {1e-20f, 0.5f, 1.5f, 300.f, 1e8f, 1e20f}) {
      const std::vector<std::int8_t> weights{1, 0, 0, 0, 0, -1, 0, 0, 0, 0, 3, 0, 0, 0, 0, -64};
      check_filter({weights, {0, 0, 1, 0}, std::vector<float>(4, multiplier), 100, output_zero_point}, inputs, tables);
    }
}

}  // namespace

void test_convolutions(const KernelTables& tables) {
  Random random(3);
  test_all_tile_remainders(tables, random);
  test_largest_accumulators(tables);
  test_rounding_and_saturation(tables);
}

}  // namespace edgeface
