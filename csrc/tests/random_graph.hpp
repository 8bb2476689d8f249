// Random network graphs, and a naive evaluation of them that shares no code with the native backend.
#pragma once

#include "networks/native_network.hpp"
#include "tests/check.hpp"

namespace edgeface {

enum class LayerType { kConvolution, kSum, kMaxPool, kUpsample, kFlatten };
constexpr int kLayerTypeCount = 5;

// The arguments of one `NetworkBuilder::add_` call. Each type uses only some of them.
struct LayerSpec {
  LayerType type;
  int input, second_input;
  int pool_size, stride, padding;
  ConvolutionWeights<std::int8_t, std::int32_t> kernel;
  std::vector<float> weight_scales;
  Quantization output;
};

// Tensor 0 is the input, and tensor i + 1 is the output of layers[i].
struct GraphSpec {
  TensorShape input_shape;
  bool has_free_size;
  Quantization input_quantization;
  std::vector<LayerSpec> layers;
  int head_input, head_padding, head_dilation;
  ConvolutionWeights<float, float> head;
};

// Returns a valid graph. Its activation scales are powers of two, so that a sum has one exact result.
GraphSpec generate_random_graph(Random& random);

std::shared_ptr<NativeNetwork> build_network(const GraphSpec& graph, const Kernels& kernels);

// Returns the (rows, cols, outputs) values of `graph` for one image of graph.input_shape.
std::vector<float> evaluate_reference(const GraphSpec& graph, const u8* image);

// Returns saturate(round(accumulator * multiplier) + zero_point), with ties to even.
u8 requantize_reference(std::int32_t accumulator, float multiplier, u8 zero_point);

}  // namespace edgeface
