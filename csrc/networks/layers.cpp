#include "networks/layers.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "threads/pooled_vector.hpp"

namespace edgeface {
namespace {

// Output pixels that all channel blocks process before the next ones, so that their inputs stay in the L1 cache. It is
// a multiple of every tile size.
constexpr int kPixelsPerTask = 192;
constexpr int kStepBytes = 4;
// Adding this to a float in [0, 2^22] leaves the nearest integer, ties to even, in the low bits of the mantissa.
constexpr float kRoundingBias = 12582912.f;

std::size_t get_batch_bytes(const LayerCall& call) { return call.input_shape.size() * std::size_t(call.batch_size); }

std::size_t get_row_bytes(TensorShape shape) { return std::size_t(shape.cols) * std::size_t(shape.channels); }

// Calls visitor(input) for each output pixel in order, with the address of its window's top left pixel.
template <class Visitor>
void for_each_window(const LayerCall& call, int stride, Visitor visitor) {
  const std::size_t row_step = get_row_bytes(call.input_shape) * std::size_t(stride);
  const std::size_t col_step = std::size_t(call.input_shape.channels) * std::size_t(stride);
  const std::size_t rows = std::size_t(call.output_shape.rows), cols = std::size_t(call.output_shape.cols);
  for (int image = 0; image < call.batch_size; ++image) {
    const u8* const input = call.inputs[0] + std::size_t(image) * call.input_shape.size();
    for (std::size_t y = 0; y < rows; ++y)
      for (std::size_t x = 0; x < cols; ++x) visitor(input + y * row_step + x * col_step);
  }
}

}  // namespace

TensorShape WindowGeometry::get_output_shape(TensorShape input, int output_channels) const {
  const auto get_position_count = [&](int input_size, int window_size) {
    const int extent = (window_size - 1) * dilation + 1;
    if (input_size < extent) throw std::invalid_argument("a layer's input is smaller than its kernel");
    return (input_size - extent) / stride + 1;
  };
  return {get_position_count(input.rows, rows), get_position_count(input.cols, cols), output_channels};
}

template <class Filter>
TensorShape ConvolutionLayer<Filter>::get_output_shape(TensorShape input) const {
  if (input.channels != input_channels_)
    throw std::invalid_argument("a convolution's weights do not match the channel count of its input");
  return window_.get_output_shape(input, output_channels_);
}

template <class Filter>
void ConvolutionLayer<Filter>::run(const LayerCall& call) const {
  const int steps_per_pixel = input_channels_ / kStepBytes;
  PooledVector<std::uint32_t> step_offsets(std::size_t(window_.rows * window_.cols * steps_per_pixel));
  std::uint32_t* offsets = step_offsets.data();
  for (int y = 0; y < window_.rows; ++y)
    for (int x = 0; x < window_.cols; ++x, offsets += steps_per_pixel) {
      const int pixel_offset = (y * call.input_shape.cols + x) * window_.dilation * input_channels_;
      for (int step = 0; step < steps_per_pixel; ++step)
        offsets[step] = std::uint32_t(pixel_offset + step * kStepBytes);
    }

  // The batch is one list of output pixels, so that tiles stay full on small images.
  const u8* pixel_inputs[kPixelsPerTask];
  u8* output = call.output;
  int pixel_count = 0;
  const auto run_task = [&] {
    filter_.convolve({pixel_inputs, pixel_count, step_offsets.data(), output, std::size_t(output_channels_)});
    output += pixel_count * output_channels_;
    pixel_count = 0;
  };
  for_each_window(call, window_.stride, [&](const u8* input) {
    pixel_inputs[pixel_count++] = input;
    if (pixel_count == kPixelsPerTask) run_task();
  });
  if (pixel_count > 0) run_task();
}

template class ConvolutionLayer<PackedInt8Filter>;
template class ConvolutionLayer<PackedFloatFilter>;

TensorShape PadLayer::get_output_shape(TensorShape input) const {
  return {input.rows + 2 * padding_, input.cols + 2 * padding_, input.channels};
}

void PadLayer::run(const LayerCall& call) const {
  const std::size_t input_row_bytes = get_row_bytes(call.input_shape);
  const std::size_t side_bytes = std::size_t(padding_) * std::size_t(call.input_shape.channels);
  const std::size_t top_bytes = std::size_t(padding_) * get_row_bytes(call.output_shape);
  const u8* input = call.inputs[0];
  u8* output = call.output;
  for (int image = 0; image < call.batch_size; ++image) {
    output = std::fill_n(output, top_bytes, stored_value_);
    for (int y = 0; y < call.input_shape.rows; ++y, input += input_row_bytes) {
      output = std::fill_n(output, side_bytes, stored_value_);
      output = std::copy_n(input, input_row_bytes, output);
      output = std::fill_n(output, side_bytes, stored_value_);
    }
    output = std::fill_n(output, top_bytes, stored_value_);
  }
}

void FlipSignLayer::run(const LayerCall& call) const {
  std::transform(call.inputs[0], call.inputs[0] + get_batch_bytes(call), call.output,
                 [](u8 value) { return u8(value ^ 0x80); });
}

TensorShape FlattenLayer::get_output_shape(TensorShape input) const {
  if (input.size() > kMaxWeightsPerOutput) throw std::invalid_argument("a flattened tensor has over 16384 values");
  return {1, 1, int(input.size())};
}

void FlattenLayer::run(const LayerCall& call) const { std::copy_n(call.inputs[0], get_batch_bytes(call), call.output); }

TensorShape Upsample2xLayer::get_output_shape(TensorShape input) const {
  return {2 * input.rows, 2 * input.cols, input.channels};
}

void Upsample2xLayer::run(const LayerCall& call) const {
  const int channels = call.input_shape.channels;
  const u8* input = call.inputs[0];
  u8* output = call.output;
  for (int row = 0; row < call.batch_size * call.input_shape.rows; ++row) {
    u8* const row_begin = output;
    for (int x = 0; x < call.input_shape.cols; ++x, input += channels)
      output = std::copy_n(input, channels, std::copy_n(input, channels, output));
    output = std::copy(row_begin, output, output);
  }
}

TensorShape MaxPoolLayer::get_output_shape(TensorShape input) const {
  return window_.get_output_shape(input, input.channels);
}

void MaxPoolLayer::run(const LayerCall& call) const {
  const int channels = call.input_shape.channels;
  const u8 flip = flip_;
  u8* next_output = call.output;
  for_each_window(call, window_.stride, [&](const u8* window) {
    u8* __restrict const output = next_output;
    next_output = std::copy_n(window, channels, output);
    for (int y = 0; y < window_.rows; ++y)
      for (int x = 0; x < window_.cols; ++x) {
        const u8* __restrict const input = window + (y * call.input_shape.cols + x) * channels;
        for (int i = 0; i < channels; ++i) output[i] = u8(std::max(u8(output[i] ^ flip), u8(input[i] ^ flip)) ^ flip);
      }
  });
}

SumLayer::SumLayer(Quantization first, Quantization second, Quantization output, u8 flip)
    : first_ratio_(first.scale / output.scale),
      second_ratio_(second.scale / output.scale),
      offset_(output.zero_point - (first_ratio_ * first.zero_point + second_ratio_ * second.zero_point)),
      flip_(flip) {}

void SumLayer::run(const LayerCall& call) const {
  // The lambda copies the members, because a store of bytes could alias them.
  const auto add = [first_ratio = first_ratio_, second_ratio = second_ratio_, offset = offset_, flip = flip_](
                       u8 first, u8 second) {
    const float sum = u8(first ^ flip) * first_ratio + (u8(second ^ flip) * second_ratio + offset);
    const float biased = std::min(std::max(sum, 0.f), 255.f) + kRoundingBias;
    std::uint32_t bits;
    std::memcpy(&bits, &biased, sizeof bits);
    return u8(bits ^ flip);
  };
  std::transform(call.inputs[0], call.inputs[0] + get_batch_bytes(call), call.inputs[1], call.output, add);
}

TensorShape DequantizeLayer::get_output_shape(TensorShape input) const {
  return {input.rows, input.cols, input.channels * int(sizeof(float))};
}

void DequantizeLayer::run(const LayerCall& call) const {
  std::transform(
      call.inputs[0], call.inputs[0] + get_batch_bytes(call), reinterpret_cast<float*>(call.output),
      [input = input_, flip = flip_](u8 value) { return float((value ^ flip) - input.zero_point) * input.scale; });
}

}  // namespace edgeface
