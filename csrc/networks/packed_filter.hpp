// Convolution weights, validated and packed for the kernels of one instruction set.
#pragma once

#include <vector>

#include "simd/kernels.hpp"

namespace edgeface {

// A pair of products of such weights with uint8 activations cannot saturate 16 bits.
constexpr int kMaxWeightMagnitude = 64;
// With these limits, no int32 accumulator can overflow.
constexpr int kMaxWeightsPerOutput = 1 << 14;
constexpr std::int32_t kMaxBiasMagnitude = 1 << 29;

// output = saturate(round((sum(weights * (input - input_zero_point)) + bias) * multiplier) + output_zero_point).
struct QuantizedFilter {
  std::vector<std::int8_t> weights;  // (outputs, weights per output); both are multiples of 4
  std::vector<std::int32_t> biases;
  std::vector<float> multipliers;
  u8 input_zero_point, output_zero_point;
};

// Returns the value that activations are XORed with in memory: 0x80 for kernels that multiply signed bytes.
inline u8 get_activation_flip(const Kernels& kernels) { return kernels.weight_layout.has_signed_input ? 0x80 : 0; }

class PackedInt8Filter {
 public:
  // Throws std::invalid_argument if a size or a value of `filter` is out of range.
  PackedInt8Filter(const QuantizedFilter& filter, const Kernels& kernels);
  PackedInt8Filter(PackedInt8Filter&&) = default;  // `blocks_` points into the vectors, so there are no copies

  // Writes all output channels of the task's pixels. The output buffer needs kPaddingBytes.
  void convolve(const ConvolutionTask& task) const;

 private:
  // Appends the weights and chain lengths of `block`, and subtracts its initial values from the biases.
  void pack_block(const std::vector<std::int8_t>& padded_weights, int step_count, ConvolutionBlock& block);

  const Kernels& kernels_;
  std::vector<std::int8_t> weights_;
  std::vector<std::uint16_t> chain_lengths_;
  std::vector<std::int32_t> biases_;
  std::vector<float> multipliers_;
  std::vector<ConvolutionBlock> blocks_;
};

class PackedFloatFilter {
 public:
  // `weights` is (outputs, weights per output). Throws std::invalid_argument if a size or a value is out of range.
  PackedFloatFilter(const std::vector<float>& weights, const std::vector<float>& biases, const Kernels& kernels);

  // The task's inputs and outputs are floats.
  void convolve(const ConvolutionTask& task) const;

 private:
  const Kernels& kernels_;
  int output_count_, step_count_, weight_stride_;
  std::vector<float> weights_, biases_;
};

}  // namespace edgeface
