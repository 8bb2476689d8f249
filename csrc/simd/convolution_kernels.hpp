// Direct convolutions: they read NHWC activations in place, and compute a tile of pixels and channels in registers.
#pragma once

#include "simd/multiply_accumulate.hpp"

namespace edgeface {
namespace {

#define EDGEFACE_UNROLL _Pragma("GCC unroll 8")

template <int kPixelCount, int kVectorCount>
void convolve_tile(const ConvolutionBlock& block, const ConvolutionTask& task, int first_pixel) {
  const u8* inputs[kPixelCount];
  EDGEFACE_UNROLL for (int p = 0; p < kPixelCount; ++p) inputs[p] = task.pixel_inputs[first_pixel + p];
  WideSum totals[kPixelCount][kVectorCount];
  EDGEFACE_UNROLL for (int p = 0; p < kPixelCount; ++p) {
    EDGEFACE_UNROLL for (int v = 0; v < kVectorCount; ++v) totals[p][v] = WideSum{};
  }

  const std::int8_t* weights = block.weights;
  const std::uint32_t* offset = task.step_offsets;
  const int chain_count = kWeightLayout.accumulation == Accumulation::kInt32 ? 1 : block.chain_count;
  for (int chain = 0; chain < chain_count; ++chain) {
    ChainSum sums[kPixelCount][kVectorCount];
    EDGEFACE_UNROLL for (int p = 0; p < kPixelCount; ++p) {
      EDGEFACE_UNROLL for (int v = 0; v < kVectorCount; ++v) sums[p][v] = start_chain(weights + v * kLanes);
    }
    if (kWeightLayout.accumulation == Accumulation::kInt16Pairs) weights += kVectorCount * kLanes;
    const std::uint32_t* const chain_end = offset + block.chain_lengths[chain];
    do {
      SignedBytes step_weights[kVectorCount];
      EDGEFACE_UNROLL for (int v = 0; v < kVectorCount; ++v) step_weights[v] = load<SignedBytes>(weights + v * kLanes);
      weights += kVectorCount * kLanes;
      EDGEFACE_UNROLL for (int p = 0; p < kPixelCount; ++p) {
        const InputQuad input = load_input_quad(inputs[p] + *offset);
        EDGEFACE_UNROLL for (int v = 0; v < kVectorCount; ++v) multiply_accumulate(sums[p][v], input, step_weights[v]);
      }
    } while (++offset != chain_end);
    EDGEFACE_UNROLL for (int p = 0; p < kPixelCount; ++p) {
      EDGEFACE_UNROLL for (int v = 0; v < kVectorCount; ++v) finish_chain(totals[p][v], sums[p][v]);
    }
  }

  // Copies, because a store of bytes could alias the originals.
  const std::size_t output_stride = task.output_stride;
  u8* const output = task.output + first_pixel * output_stride + block.first_channel;
  const std::int32_t* const biases = block.biases;
  const float* const multipliers = block.multipliers;
  const std::int16_t zero_point = block.output_zero_point;
  EDGEFACE_UNROLL for (int p = 0; p < kPixelCount; ++p) {
    const auto requantize = [&](int v) {
      const Ints accumulator = reduce(totals[p][v]) + load<Ints>(biases + v * kChannelsPerVector);
      return __builtin_convertvector(accumulator, Floats) * load<Floats>(multipliers + v * kChannelsPerVector);
    };
    EDGEFACE_UNROLL for (int v = 0; v < kVectorCount; v += 2) {
      store_quantized(output + p * output_stride + v * kChannelsPerVector, requantize(v),
                      requantize(min(v + 1, kVectorCount - 1)), zero_point);
    }
  }
}

// Covers the pixels from `first_pixel` with full tiles, and the rest with one smaller tile.
template <int kPixelCount, int kVectorCount>
void convolve_pixels(const ConvolutionBlock& block, const ConvolutionTask& task, int first_pixel) {
  for (; task.pixel_count - first_pixel >= kPixelCount; first_pixel += kPixelCount)
    convolve_tile<kPixelCount, kVectorCount>(block, task, first_pixel);
  if constexpr (kPixelCount > 1) convolve_pixels<kPixelCount - 1, kVectorCount>(block, task, first_pixel);
}

template <int kVectorCount = kWeightLayout.vectors_per_block>
void convolve_block(const ConvolutionBlock& block, const ConvolutionTask& task) {
  if constexpr (kVectorCount > 1)
    if (block.vector_count < kVectorCount) return convolve_block<kVectorCount - 1>(block, task);
  convolve_pixels<kTilePixelCount, kVectorCount>(block, task, 0);
}

void convolve_int8(const ConvolutionBlock& block, const ConvolutionTask& task) { convolve_block(block, task); }

void convolve_float(const FloatFilter& filter, const ConvolutionTask& task) {
  constexpr int kPixelCount = 6;
  for (int first_pixel = 0; first_pixel < task.pixel_count; first_pixel += kPixelCount) {
    const int pixel_count = min(kPixelCount, task.pixel_count - first_pixel);
    const u8* inputs[kPixelCount];
    for (int p = 0; p < kPixelCount; ++p) inputs[p] = task.pixel_inputs[first_pixel + min(p, pixel_count - 1)];
    for (int channel = 0; channel < filter.output_count; channel += kChannelsPerVector) {
      Floats sums[kPixelCount];
      EDGEFACE_UNROLL for (int p = 0; p < kPixelCount; ++p) sums[p] = load<Floats>(filter.biases + channel);
      for (int step = 0; step < filter.step_count; ++step) {
        const Floats weights = load<Floats>(filter.weights + step * filter.weight_stride + channel);
        const std::size_t offset = task.step_offsets[step];
        EDGEFACE_UNROLL for (int p = 0; p < kPixelCount; ++p) sums[p] += load<float>(inputs[p] + offset) * weights;
      }
      float results[kPixelCount][kChannelsPerVector];
      EDGEFACE_UNROLL for (int p = 0; p < kPixelCount; ++p) store(results[p], sums[p]);
      const auto byte_count = sizeof(float) * std::size_t(min(kChannelsPerVector, filter.output_count - channel));
      for (int p = 0; p < pixel_count; ++p)
        std::memcpy(task.output + (first_pixel + p) * task.output_stride + channel * sizeof(float), results[p],
                    byte_count);
    }
  }
}

#undef EDGEFACE_UNROLL

}  // namespace
}  // namespace edgeface
