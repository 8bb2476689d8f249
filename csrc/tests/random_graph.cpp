#include "tests/random_graph.hpp"

#include <cmath>

namespace edgeface {
namespace {

constexpr int kMaxLayerCount = 6, kMaxUpsampledPixelCount = 40, kMaxFlattenedSize = 1500;

int count_positions(int size, int kernel_size, int stride, int padding) {
  return (size + 2 * padding - kernel_size) / stride + 1;
}

TensorShape infer_shape(const LayerSpec& layer, TensorShape input) {
  const auto slide_window = [&](int rows, int cols, int channels) {
    return TensorShape{count_positions(input.rows, rows, layer.stride, layer.padding),
                       count_positions(input.cols, cols, layer.stride, layer.padding), channels};
  };
  if (layer.type == LayerType::kConvolution)
    return slide_window(layer.kernel.rows, layer.kernel.cols, int(layer.kernel.biases.size()));
  if (layer.type == LayerType::kMaxPool) return slide_window(layer.pool_size, layer.pool_size, input.channels);
  if (layer.type == LayerType::kUpsample) return {2 * input.rows, 2 * input.cols, input.channels};
  if (layer.type == LayerType::kFlatten) return {1, 1, int(input.size())};
  return input;
}

Quantization generate_quantization(Random& random) {
  return {std::ldexp(1.f, -random.uniform_int(3)), u8(random.bernoulli(0.5f) ? 0 : random.uniform_int(256))};
}

// The weight scales keep most outputs from saturating, which would hide errors.
void generate_kernel(LayerSpec& layer, TensorShape input, Random& random) {
  auto& kernel = layer.kernel;
  kernel.rows = 1 + random.uniform_int(std::min(3, input.rows + 2 * layer.padding));
  kernel.cols = 1 + random.uniform_int(std::min(3, input.cols + 2 * layer.padding));
  kernel.input_channels = input.channels;
  const int weight_count = kernel.rows * kernel.cols * input.channels;
  const int output_count = 4 + 4 * random.uniform_int(weight_count > 200 ? 3 : 10);
  const int max_magnitude = random.bernoulli(0.5f) ? kMaxWeightMagnitude : 8;
  for (int i = 0; i < output_count * weight_count; ++i)
    kernel.weights.push_back(std::int8_t(random.uniform_int(2 * max_magnitude + 1) - max_magnitude));
  for (int i = 0; i < output_count; ++i) {
    kernel.biases.push_back(random.uniform_int(4001) - 2000);
    layer.weight_scales.push_back(random.uniform_float(0.5f, 1) / float(max_magnitude) /
                                  std::sqrt(float(weight_count)));
  }
}

// `shapes` has the shape of each earlier tensor. The layer reads the last one.
LayerSpec generate_layer(const std::vector<TensorShape>& shapes, Random& random) {
  const TensorShape input = shapes.back();
  LayerSpec layer{};
  layer.type = LayerType(random.uniform_int(kLayerTypeCount));
  if (random.bernoulli(0.3f) || (layer.type == LayerType::kFlatten && input.size() > kMaxFlattenedSize) ||
      (layer.type == LayerType::kUpsample && input.rows * input.cols > kMaxUpsampledPixelCount))
    layer.type = LayerType::kConvolution;
  layer.input = int(shapes.size()) - 1;
  layer.second_input = int(std::find(shapes.begin(), shapes.end(), input) - shapes.begin());
  layer.stride = 1 + random.uniform_int(2);
  layer.padding = random.uniform_int(2);
  layer.pool_size = 1 + random.uniform_int(std::min({3, input.rows, input.cols})) + layer.padding;
  layer.output = generate_quantization(random);
  if (layer.type == LayerType::kConvolution) generate_kernel(layer, input, random);
  return layer;
}

struct ReferenceTensor {
  TensorShape shape;
  Quantization quantization;
  std::vector<u8> values;

  int get_value(int y, int x, int channel, int padding_value = 0) const {
    if (y < 0 || y >= shape.rows || x < 0 || x >= shape.cols) return padding_value;
    return values[(y * shape.cols + x) * shape.channels + channel];
  }
  // Returns the value minus the zero point, or 0 outside the tensor.
  int get_centered_value(int y, int x, int channel) const {
    return get_value(y, x, channel, quantization.zero_point) - quantization.zero_point;
  }
};

// Returns the bias plus the products of one window, in the order of the weights. Inputs are multiplied by `scale`.
template <class Weight, class Sum>
Sum convolve_window(const ReferenceTensor& input, Sum scale, const ConvolutionWeights<Weight, Sum>& kernel, int top,
                    int left, int dilation, int output_channel) {
  Sum sum = kernel.biases[output_channel];
  int weight_index = output_channel * kernel.rows * kernel.cols * kernel.input_channels;
  for (int y = 0; y < kernel.rows; ++y)
    for (int x = 0; x < kernel.cols; ++x)
      for (int channel = 0; channel < kernel.input_channels; ++channel)
        sum += Sum(input.get_centered_value(top + y * dilation, left + x * dilation, channel)) * scale *
               kernel.weights[weight_index++];
  return sum;
}

u8 compute_output(const LayerSpec& layer, const std::vector<ReferenceTensor>& tensors, int y, int x, int channel) {
  const ReferenceTensor& input = tensors[layer.input];
  const int top = y * layer.stride - layer.padding, left = x * layer.stride - layer.padding;
  if (layer.type == LayerType::kConvolution)
    return requantize_reference(convolve_window(input, 1, layer.kernel, top, left, 1, channel),
                                input.quantization.scale * layer.weight_scales[channel] / layer.output.scale,
                                layer.output.zero_point);
  if (layer.type == LayerType::kSum) {
    double sum = 0;
    for (const int index : {layer.input, layer.second_input})
      sum += tensors[index].get_centered_value(y, x, channel) * double(tensors[index].quantization.scale);
    return u8(std::clamp(std::nearbyint(sum / layer.output.scale + layer.output.zero_point), 0., 255.));
  }
  if (layer.type == LayerType::kMaxPool) {
    int maximum = 0;
    for (int i = 0; i < layer.pool_size * layer.pool_size; ++i)
      maximum = std::max(maximum, input.get_value(top + i / layer.pool_size, left + i % layer.pool_size, channel));
    return u8(maximum);
  }
  return u8(layer.type == LayerType::kUpsample ? input.get_value(y / 2, x / 2, channel) : input.values[channel]);
}

template <class Function>
auto generate_values(TensorShape shape, Function compute_value) {
  std::vector<decltype(compute_value(0, 0, 0))> values;
  for (int y = 0; y < shape.rows; ++y)
    for (int x = 0; x < shape.cols; ++x)
      for (int channel = 0; channel < shape.channels; ++channel) values.push_back(compute_value(y, x, channel));
  return values;
}

}  // namespace

GraphSpec generate_random_graph(Random& random) {
  GraphSpec graph{};
  graph.input_shape = {1 + random.uniform_int(9), 1 + random.uniform_int(9), 4 + 4 * random.uniform_int(3)};
  graph.has_free_size = random.bernoulli(0.5f);
  graph.input_quantization = generate_quantization(random);
  std::vector<TensorShape> shapes{graph.input_shape};
  graph.head_input = 1 + random.uniform_int(kMaxLayerCount);
  for (int i = 0; i < graph.head_input; ++i) {
    graph.layers.push_back(generate_layer(shapes, random));
    shapes.push_back(infer_shape(graph.layers.back(), shapes.back()));
  }

  const int channel_count = shapes.back().channels, output_count = 1 + random.uniform_int(19);
  const int kernel_size = channel_count <= 16 && random.bernoulli(0.4f) ? 3 : 1;
  graph.head_dilation = 1 + random.uniform_int(2);
  graph.head_padding = kernel_size / 2 * graph.head_dilation;
  graph.head = {kernel_size, kernel_size, channel_count, {}, {}};
  graph.head.weights.resize(std::size_t(output_count * kernel_size * kernel_size * channel_count));
  graph.head.biases.resize(std::size_t(output_count));
  for (std::vector<float>* values : {&graph.head.weights, &graph.head.biases})
    for (float& value : *values) value = random.uniform_float(-1, 1);
  return graph;
}

std::shared_ptr<NativeNetwork> build_network(const GraphSpec& graph, const Kernels& kernels) {
  NetworkBuilder builder(graph.has_free_size ? TensorShape{0, 0, graph.input_shape.channels} : graph.input_shape,
                         kernels);
  builder.set_input_quantization(graph.input_quantization);
  for (const LayerSpec& layer : graph.layers) {
    if (layer.type == LayerType::kConvolution)
      builder.add_convolution(layer.input, layer.kernel, layer.weight_scales, layer.stride, layer.padding,
                              layer.output);
    if (layer.type == LayerType::kSum) builder.add_sum(layer.input, layer.second_input, layer.output);
    if (layer.type == LayerType::kMaxPool)
      builder.add_max_pool(layer.input, layer.pool_size, layer.stride, layer.padding);
    if (layer.type == LayerType::kUpsample) builder.add_upsample_2x(layer.input);
    if (layer.type == LayerType::kFlatten) builder.add_flatten(layer.input);
  }
  return builder.build(graph.head_input, graph.head, graph.head_padding, graph.head_dilation, false);
}

std::vector<float> evaluate_reference(const GraphSpec& graph, const u8* image) {
  std::vector<ReferenceTensor> tensors{
      {graph.input_shape, graph.input_quantization, {image, image + graph.input_shape.size()}}};
  for (const LayerSpec& layer : graph.layers) {
    const ReferenceTensor& input = tensors[layer.input];
    const TensorShape shape = infer_shape(layer, input.shape);
    const bool requantizes = layer.type == LayerType::kConvolution || layer.type == LayerType::kSum;
    const auto compute_value = [&](int y, int x, int channel) { return compute_output(layer, tensors, y, x, channel); };
    tensors.push_back({shape, requantizes ? layer.output : input.quantization, generate_values(shape, compute_value)});
  }
  const ReferenceTensor& input = tensors[graph.head_input];
  const TensorShape output_shape{input.shape.rows, input.shape.cols, int(graph.head.biases.size())};
  return generate_values(output_shape, [&](int y, int x, int channel) {
    return convolve_window(input, input.quantization.scale, graph.head, y - graph.head_padding, x - graph.head_padding,
                           graph.head_dilation, channel);
  });
}

u8 requantize_reference(std::int32_t accumulator, float multiplier, u8 zero_point) {
  return u8(std::clamp(std::nearbyint(float(accumulator) * multiplier) + zero_point, 0.f, 255.f));
}

}  // namespace edgeface
