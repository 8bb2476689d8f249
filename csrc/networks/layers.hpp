// The layers of the native backend. Each computes its output shape, and its output for a batch in NHWC layout.
#pragma once

#include <array>

#include "networks/network.hpp"
#include "networks/packed_filter.hpp"

namespace edgeface {

// A uint8 value stands for (value - zero_point) * scale.
struct Quantization {
  float scale;
  u8 zero_point;
};

// The positions of a sliding window. It never leaves its input; padding is a layer of its own.
struct WindowGeometry {
  int rows, cols, stride = 1, dilation = 1;

  // Throws std::invalid_argument if the window does not fit `input`.
  TensorShape get_output_shape(TensorShape input, int output_channels) const;
};

// One execution of a layer. Shapes count bytes, so a float tensor has four channels for each value.
struct LayerCall {
  std::array<const u8*, 2> inputs;
  TensorShape input_shape;  // of all inputs
  u8* output;
  TensorShape output_shape;
  int batch_size;
};

class Layer {
 public:
  virtual ~Layer() = default;
  // Throws std::invalid_argument if the layer cannot take this input.
  virtual TensorShape get_output_shape(TensorShape input) const { return input; }
  virtual void run(const LayerCall& call) const = 0;
};

// A convolution with a PackedInt8Filter or a PackedFloatFilter.
template <class Filter>
class ConvolutionLayer final : public Layer {
 public:
  // The channel counts are in bytes.
  ConvolutionLayer(Filter filter, WindowGeometry window, int input_channels, int output_channels)
      : filter_(std::move(filter)),
        window_(window),
        input_channels_(input_channels),
        output_channels_(output_channels) {}
  TensorShape get_output_shape(TensorShape input) const override;
  void run(const LayerCall& call) const override;

 private:
  Filter filter_;
  WindowGeometry window_;
  int input_channels_, output_channels_;
};

// Adds a border of `stored_value` on all four sides.
class PadLayer final : public Layer {
 public:
  PadLayer(int padding, u8 stored_value) : padding_(padding), stored_value_(stored_value) {}
  TensorShape get_output_shape(TensorShape input) const override;
  void run(const LayerCall& call) const override;

 private:
  int padding_;
  u8 stored_value_;
};

// Converts the network's uint8 input to the signed bytes that some kernels need.
class FlipSignLayer final : public Layer {
 public:
  void run(const LayerCall& call) const override;
};

// Reshapes an image to one pixel.
class FlattenLayer final : public Layer {
 public:
  TensorShape get_output_shape(TensorShape input) const override;
  void run(const LayerCall& call) const override;
};

// Nearest-neighbor upsampling.
class Upsample2xLayer final : public Layer {
 public:
  TensorShape get_output_shape(TensorShape input) const override;
  void run(const LayerCall& call) const override;
};

// In the following layers, `flip` is the result of `get_activation_flip`.

class MaxPoolLayer final : public Layer {
 public:
  MaxPoolLayer(WindowGeometry window, u8 flip) : window_(window), flip_(flip) {}
  TensorShape get_output_shape(TensorShape input) const override;
  void run(const LayerCall& call) const override;

 private:
  WindowGeometry window_;
  u8 flip_;
};

// The elementwise sum of two tensors, requantized.
class SumLayer final : public Layer {
 public:
  SumLayer(Quantization first, Quantization second, Quantization output, u8 flip);
  void run(const LayerCall& call) const override;

 private:
  float first_ratio_, second_ratio_, offset_;
  u8 flip_;
};

// Converts to float.
class DequantizeLayer final : public Layer {
 public:
  DequantizeLayer(Quantization input, u8 flip) : input_(input), flip_(flip) {}
  TensorShape get_output_shape(TensorShape input) const override;
  void run(const LayerCall& call) const override;

 private:
  Quantization input_;
  u8 flip_;
};

}  // namespace edgeface
