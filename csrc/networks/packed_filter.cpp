#include "networks/packed_filter.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <stdexcept>

namespace edgeface {
namespace {

constexpr int kWeightsPerStep = 4;  // of each output channel
constexpr int kMaxChannelsPerVector = 16, kMaxVectorsPerBlock = 4;
constexpr std::size_t kCacheLineBytes = 64;
constexpr float kMinMultiplier = 1e-20f, kMaxMultiplier = 1e20f;

int round_up(int value, int multiple) { return (value + multiple - 1) / multiple * multiple; }

int get_weights_per_output(std::size_t weight_count, std::size_t output_count) {
  if (output_count == 0 || output_count > kMaxWeightsPerOutput || weight_count == 0 || weight_count % output_count ||
      weight_count / output_count > kMaxWeightsPerOutput)
    throw std::invalid_argument("a layer must have 1 to 16384 outputs, each with one bias and 1 to 16384 weights");
  return int(weight_count / output_count);
}

// For each 16-bit lane of a block, bounds on the sum of its products over the steps of a chain.
class ChainBounds {
 public:
  ChainBounds(Accumulation accumulation, int weight_count) : accumulation_(accumulation), weight_count_(weight_count) {}

  // Adds one step's weights and returns true, unless some input could then overflow a lane.
  bool try_add_step(const std::int8_t* weights) {
    if (accumulation_ == Accumulation::kInt32) return true;
    Sums magnitudes;
    for (int i = 0; i < weight_count_; ++i) magnitudes[i] = std::int16_t(magnitudes_[i] + std::abs(weights[i]));
    std::int16_t max_magnitude = 0;
    if (accumulation_ == Accumulation::kInt16Pairs) {
      // Inputs are up to 255, and the initial value lets the sum use the whole int16 range.
      for (int i = 0; i < weight_count_; i += 2)
        max_magnitude = std::max(max_magnitude, std::int16_t(magnitudes[i] + magnitudes[i + 1]));
      if (max_magnitude > UINT16_MAX / 255) return false;
    } else {
      // Inputs are down to -128.
      for (int i = 0; i < weight_count_; ++i) max_magnitude = std::max(max_magnitude, magnitudes[i]);
      if (max_magnitude > INT16_MAX / 128) return false;
    }
    std::copy_n(magnitudes.begin(), weight_count_, magnitudes_.begin());
    for (int i = 0; i < weight_count_; ++i) negative_sums_[i] += std::min<std::int16_t>(weights[i], 0);
    return true;
  }

  // Returns the value from which a lane of pairs reaches exactly INT16_MIN for its worst input.
  std::int16_t get_initial_value(int lane) const {
    return std::int16_t(INT16_MIN - 255 * (negative_sums_[2 * lane] + negative_sums_[2 * lane + 1]));
  }

 private:
  // For each weight position of a step, a sum over the chain.
  using Sums = std::array<std::int16_t, kMaxVectorsPerBlock * kMaxChannelsPerVector * kWeightsPerStep>;

  Accumulation accumulation_;
  int weight_count_;
  Sums magnitudes_{}, negative_sums_{};
};

}  // namespace

PackedInt8Filter::PackedInt8Filter(const QuantizedFilter& filter, const Kernels& kernels)
    : kernels_(kernels), biases_(filter.biases), multipliers_(filter.multipliers) {
  const int weight_count = get_weights_per_output(filter.weights.size(), biases_.size());
  const int output_count = int(biases_.size());
  if (weight_count % kWeightsPerStep || output_count % kWeightsPerStep || multipliers_.size() != biases_.size())
    throw std::invalid_argument("an int8 layer needs one scale for each output, and multiples of 4 channels");
  std::int16_t max_magnitude = 0;
  for (const std::int8_t weight : filter.weights)
    max_magnitude = std::max(max_magnitude, std::int16_t(std::abs(weight)));
  if (max_magnitude > kMaxWeightMagnitude) throw std::invalid_argument("an int8 weight is outside [-64, 64]");
  const WeightLayout layout = kernels.weight_layout;
  const int stored_zero_point = filter.input_zero_point - (layout.has_signed_input ? 128 : 0);
  for (int channel = 0; channel < output_count; ++channel) {
    if (biases_[channel] < -kMaxBiasMagnitude || biases_[channel] > kMaxBiasMagnitude)
      throw std::invalid_argument("an int32 bias is outside [-2^29, 2^29]");
    if (!(multipliers_[channel] >= kMinMultiplier && multipliers_[channel] <= kMaxMultiplier))
      throw std::invalid_argument("a requantization multiplier is outside [1e-20, 1e20]");
    const auto row = filter.weights.begin() + channel * weight_count;
    biases_[channel] -= stored_zero_point * std::accumulate(row, row + weight_count, 0);
  }

  const int padded_output_count = round_up(output_count, layout.channels_per_vector);
  std::vector<std::int8_t> padded_weights = filter.weights;
  padded_weights.resize(std::size_t(padded_output_count) * std::size_t(weight_count));
  biases_.resize(std::size_t(padded_output_count));
  multipliers_.resize(std::size_t(padded_output_count));
  std::vector<std::size_t> weight_offsets, chain_offsets;
  const int block_channels = layout.channels_per_vector * layout.vectors_per_block;
  for (int first_channel = 0; first_channel < output_count; first_channel += block_channels) {
    weight_offsets.push_back(weights_.size());
    chain_offsets.push_back(chain_lengths_.size());
    ConvolutionBlock& block = blocks_.emplace_back();
    block.first_channel = first_channel;
    block.vector_count = std::min(block_channels, padded_output_count - first_channel) / layout.channels_per_vector;
    block.biases = biases_.data() + first_channel;
    block.multipliers = multipliers_.data() + first_channel;
    block.output_zero_point = filter.output_zero_point;
    pack_block(padded_weights, weight_count / kWeightsPerStep, block);
  }

  // Align the weights, so that no vector load spans two cache lines.
  weights_.resize(weights_.size() + kCacheLineBytes);
  weights_.shrink_to_fit();
  std::int8_t* const aligned = weights_.data() + -reinterpret_cast<std::uintptr_t>(weights_.data()) % kCacheLineBytes;
  std::memmove(aligned, weights_.data(), weights_.size() - kCacheLineBytes);
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    blocks_[i].weights = aligned + weight_offsets[i];
    blocks_[i].chain_lengths = chain_lengths_.data() + chain_offsets[i];
  }
}

void PackedInt8Filter::pack_block(const std::vector<std::int8_t>& padded_weights, int step_count,
                                  ConvolutionBlock& block) {
  const WeightLayout layout = kernels_.weight_layout;
  const int channel_count = block.vector_count * layout.channels_per_vector;
  const int step_bytes = channel_count * kWeightsPerStep;
  std::vector<std::int8_t> steps(std::size_t(step_count) * std::size_t(step_bytes));
  for (int channel = 0; channel < channel_count; ++channel)
    for (int step = 0; step < step_count; ++step)
      std::memcpy(&steps[step * step_bytes + channel * kWeightsPerStep],
                  &padded_weights[((block.first_channel + channel) * step_count + step) * kWeightsPerStep],
                  kWeightsPerStep);

  // Each chain is as long as no input can overflow it. One step always fits.
  for (int begin = 0, end = 0; begin < step_count; begin = end) {
    ChainBounds bounds(layout.accumulation, step_bytes);
    while (end < step_count && bounds.try_add_step(&steps[end * step_bytes])) ++end;
    if (layout.accumulation == Accumulation::kInt16Pairs) {
      const std::size_t first_byte = weights_.size();
      weights_.resize(first_byte + std::size_t(step_bytes));
      for (int lane = 0; lane < 2 * channel_count; ++lane) {
        const std::int16_t initial_value = bounds.get_initial_value(lane);
        std::memcpy(&weights_[first_byte + std::size_t(2 * lane)], &initial_value, sizeof initial_value);
        biases_[block.first_channel + lane / 2] -= initial_value;
      }
    }
    weights_.insert(weights_.end(), steps.begin() + begin * step_bytes, steps.begin() + end * step_bytes);
    chain_lengths_.push_back(std::uint16_t(end - begin));
    ++block.chain_count;
  }
}

void PackedInt8Filter::convolve(const ConvolutionTask& task) const {
  // The last block may overwrite the first channels of the following pixels, so it goes first.
  for (auto block = blocks_.rbegin(); block != blocks_.rend(); ++block) kernels_.convolve_int8(*block, task);
}

PackedFloatFilter::PackedFloatFilter(const std::vector<float>& weights, const std::vector<float>& biases,
                                     const Kernels& kernels)
    : kernels_(kernels),
      output_count_(int(biases.size())),
      step_count_(get_weights_per_output(weights.size(), biases.size())),
      weight_stride_(round_up(output_count_, kMaxChannelsPerVector)),
      weights_(std::size_t(step_count_) * std::size_t(weight_stride_)),
      biases_(biases) {
  for (const std::vector<float>* values : {&weights, &biases})
    if (!std::all_of(values->begin(), values->end(), [](float value) { return std::isfinite(value); }))
      throw std::invalid_argument("a float weight or bias is not finite");
  biases_.resize(std::size_t(weight_stride_));
  for (int channel = 0; channel < output_count_; ++channel)
    for (int step = 0; step < step_count_; ++step)
      weights_[step * weight_stride_ + channel] = weights[channel * step_count_ + step];
}

void PackedFloatFilter::convolve(const ConvolutionTask& task) const {
  kernels_.convolve_float({weights_.data(), biases_.data(), output_count_, step_count_, weight_stride_}, task);
}

}  // namespace edgeface
