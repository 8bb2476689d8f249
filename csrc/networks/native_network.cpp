#include "networks/native_network.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>
#include <utility>

#include "threads/pooled_vector.hpp"
#include "threads/scratch_buffer.hpp"

namespace edgeface {
namespace {

// A multiple of every tile size, whose activations stay in the L2 cache.
constexpr int kPreferredBatchSize = 12;
constexpr int kMaxNodeCount = 512;
constexpr int kMaxKernelSize = 128, kMaxStride = 16, kMaxPadding = 64, kMaxDilation = 16;
constexpr int kMaxTensorSide = 1 << 14, kMaxChannelCount = 1 << 16;
constexpr std::uint64_t kMaxWorkspaceBytes = 1 << 30;
constexpr std::size_t kMaxRetainedWorkspaceBytes = 1 << 20;
constexpr float kMinScale = 1e-12f, kMaxScale = 1e12f;

void check_range(const char* name, int value, int minimum, int maximum) {
  if (value < minimum || value > maximum)
    throw std::invalid_argument(std::string(name) + " must be in [" + std::to_string(minimum) + ", " +
                                std::to_string(maximum) + "], got " + std::to_string(value));
}

void check_shape(TensorShape shape) {
  check_range("a tensor's row count", shape.rows, 1, kMaxTensorSide);
  check_range("a tensor's column count", shape.cols, 1, kMaxTensorSide);
  check_range("a tensor's channel count", shape.channels, 1, kMaxChannelCount);
  if (std::uint64_t(shape.rows * shape.cols) * std::uint64_t(shape.channels) > kMaxWorkspaceBytes)
    throw std::invalid_argument("a tensor would need over 1 GB");
}

void check_quantization(Quantization quantization) {
  if (!(quantization.scale >= kMinScale && quantization.scale <= kMaxScale))
    throw std::invalid_argument("an activation scale is outside [1e-12, 1e12]");
}

WindowGeometry check_window(WindowGeometry window) {
  check_range("a kernel's row count", window.rows, 1, kMaxKernelSize);
  check_range("a kernel's column count", window.cols, 1, kMaxKernelSize);
  check_range("a stride", window.stride, 1, kMaxStride);
  check_range("a dilation", window.dilation, 1, kMaxDilation);
  return window;
}

template <class Weight, class Bias>
WindowGeometry check_kernel(const ConvolutionWeights<Weight, Bias>& kernel, int stride, int dilation) {
  const WindowGeometry window = check_window({kernel.rows, kernel.cols, stride, dilation});
  check_range("a kernel's input channel count", kernel.input_channels, 1, kMaxWeightsPerOutput);
  if (kernel.weights.size() != std::uint64_t(kernel.rows * kernel.cols * kernel.input_channels) * kernel.biases.size())
    throw std::invalid_argument("a layer must have one bias for each output channel");
  return window;
}

}  // namespace

int NativeNetwork::get_preferred_batch_size() const { return kPreferredBatchSize; }

void NativeNetwork::infer_shapes(TensorShape input_shape, std::vector<TensorShape>& shapes) const {
  if ((input_shape_.rows && input_shape.rows != input_shape_.rows) ||
      (input_shape_.cols && input_shape.cols != input_shape_.cols) || input_shape.channels != input_shape_.channels)
    throw std::invalid_argument("the input does not have the shape that the network declares");
  check_shape(input_shape);
  shapes.assign(1, input_shape);
  for (const Node& node : nodes_) {
    if (!(shapes[node.inputs[0]] == shapes[node.inputs[1]]))
      throw std::invalid_argument("the inputs of a sum have different shapes");
    shapes.push_back(node.layer->get_output_shape(shapes[node.inputs[0]]));
    check_shape(shapes.back());
  }
}

TensorShape NativeNetwork::get_output_shape(TensorShape input_shape) const {
  PooledVector<TensorShape> shapes;
  infer_shapes(input_shape, shapes);
  return {shapes.back().rows, shapes.back().cols, shapes.back().channels / int(sizeof(float))};
}

void NativeNetwork::assign_buffers() {
  const int node_count = int(nodes_.size());
  std::vector<int> last_readers(nodes_.size() + 1, 0);
  for (int i = 0; i < node_count; ++i)
    for (const int input : nodes_[i].inputs) last_readers[input] = i;
  std::vector<int> buffer_last_readers;
  for (int i = 0; i < node_count; ++i) {
    const auto is_free = [&](int last_reader) { return last_reader < i; };
    const auto buffer = std::find_if(buffer_last_readers.begin(), buffer_last_readers.end(), is_free);
    const int index = nodes_[i].buffer_index = int(buffer - buffer_last_readers.begin());
    if (buffer == buffer_last_readers.end()) buffer_last_readers.push_back(0);
    buffer_last_readers[index] = last_readers[i + 1];
  }
  buffer_count_ = int(buffer_last_readers.size());
}

void NativeNetwork::run(const u8* input, TensorShape shape, int batch_size, std::vector<float>& output) const {
  if (batch_size < 0) throw std::invalid_argument("the batch size is negative");
  PooledVector<TensorShape> shapes;
  infer_shapes(shape, shapes);

  // The size of each buffer, and then its offset in the workspace.
  PooledVector<std::uint64_t> buffer_offsets(static_cast<std::size_t>(buffer_count_));
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    std::uint64_t& size = buffer_offsets[nodes_[i].buffer_index];
    size = std::max(size, std::uint64_t(shapes[i + 1].size()) * std::uint64_t(batch_size));
  }
  std::uint64_t workspace_size = 0;
  for (std::uint64_t& entry : buffer_offsets) {
    if (workspace_size + entry > kMaxWorkspaceBytes) throw std::invalid_argument("the network would need over 1 GB");
    workspace_size += get_padded_size(std::size_t(std::exchange(entry, workspace_size)));
  }
  thread_local ScratchBuffer retained_buffer;
  ScratchBuffer large_buffer;
  ScratchBuffer& buffer = workspace_size <= kMaxRetainedWorkspaceBytes ? retained_buffer : large_buffer;
  u8* const workspace = buffer.reserve(std::size_t(workspace_size));

  const auto get_output = [&](const Node& node) { return workspace + buffer_offsets[node.buffer_index]; };
  const auto get_input = [&](int tensor) { return tensor == 0 ? input : get_output(nodes_[tensor - 1]); };
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    const Node& node = nodes_[i];
    node.layer->run({{get_input(node.inputs[0]), get_input(node.inputs[1])},
                     shapes[node.inputs[0]],
                     get_output(node),
                     shapes[i + 1],
                     batch_size});
  }
  const auto* results = reinterpret_cast<const float*>(get_output(nodes_.back()));
  output.assign(results, results + shapes.back().size() / sizeof(float) * std::size_t(batch_size));
}

NetworkBuilder::NetworkBuilder(TensorShape input_shape, const Kernels& kernels)
    : kernels_(kernels), flip_(get_activation_flip(kernels)), network_(std::make_shared<NativeNetwork>()) {
  check_shape({input_shape.rows ? input_shape.rows : 1, input_shape.cols ? input_shape.cols : 1, input_shape.channels});
  network_->input_shape_ = input_shape;
}

void NetworkBuilder::set_input_quantization(Quantization quantization) {
  if (!network_ || !tensors_.empty()) throw std::invalid_argument("the input is dequantized more than once");
  register_tensor(flip_ ? append_node(std::make_unique<FlipSignLayer>(), 0) : 0, quantization);
}

int NetworkBuilder::add_convolution(int input, const ConvolutionWeights<std::int8_t, std::int32_t>& kernel,
                                    const std::vector<float>& weight_scales, int stride, int padding,
                                    Quantization output) {
  const Tensor tensor = get_tensor(input);
  const WindowGeometry window = check_kernel(kernel, stride, 1);
  if (kernel.input_channels % 4) throw std::invalid_argument("an int8 layer's input channels must be a multiple of 4");
  QuantizedFilter filter{kernel.weights, kernel.biases, weight_scales, tensor.quantization.zero_point,
                         output.zero_point};
  check_quantization(output);
  for (float& multiplier : filter.multipliers) multiplier = tensor.quantization.scale * multiplier / output.scale;
  auto layer = std::make_unique<ConvolutionLayer<PackedInt8Filter>>(PackedInt8Filter(filter, kernels_), window,
                                                                    kernel.input_channels, int(kernel.biases.size()));
  const int padded = append_padding(tensor.network_index, padding, tensor.quantization.zero_point);
  return register_tensor(append_node(std::move(layer), padded), output);
}

int NetworkBuilder::add_sum(int first, int second, Quantization output) {
  const Tensor a = get_tensor(first), b = get_tensor(second);
  check_quantization(output);
  auto layer = std::make_unique<SumLayer>(a.quantization, b.quantization, output, flip_);
  return register_tensor(append_node(std::move(layer), a.network_index, b.network_index), output);
}

int NetworkBuilder::add_max_pool(int input, int kernel_size, int stride, int padding) {
  const Tensor tensor = get_tensor(input);
  auto layer = std::make_unique<MaxPoolLayer>(check_window({kernel_size, kernel_size, stride}), flip_);
  check_range("a pooling layer's padding", padding, 0, kernel_size - 1);
  return register_tensor(append_node(std::move(layer), append_padding(tensor.network_index, padding, 0)),
                         tensor.quantization);
}

int NetworkBuilder::add_upsample_2x(int input) {
  const Tensor tensor = get_tensor(input);
  return register_tensor(append_node(std::make_unique<Upsample2xLayer>(), tensor.network_index), tensor.quantization);
}

int NetworkBuilder::add_flatten(int input) {
  const Tensor tensor = get_tensor(input);
  return register_tensor(append_node(std::make_unique<FlattenLayer>(), tensor.network_index), tensor.quantization);
}

std::shared_ptr<NativeNetwork> NetworkBuilder::build(int input, const ConvolutionWeights<float, float>& kernel,
                                                     int padding, int dilation, bool has_flat_output) {
  constexpr int kFloatBytes = sizeof(float);
  const Tensor tensor = get_tensor(input);
  const WindowGeometry window = check_kernel(kernel, 1, dilation);
  PackedFloatFilter filter(kernel.weights, kernel.biases, kernels_);
  auto head = std::make_unique<ConvolutionLayer<PackedFloatFilter>>(
      std::move(filter), window, kFloatBytes * kernel.input_channels, kFloatBytes * int(kernel.biases.size()));
  const int padded = append_padding(tensor.network_index, padding, tensor.quantization.zero_point);
  append_node(std::move(head), append_node(std::make_unique<DequantizeLayer>(tensor.quantization, flip_), padded));

  tensors_.clear();
  const std::shared_ptr<NativeNetwork> network = std::move(network_);
  network->has_flat_output_ = has_flat_output;
  network->assign_buffers();
  // With a free size, the shapes are checked for each input instead.
  if (network->input_shape_.rows && network->input_shape_.cols) network->get_output_shape(network->input_shape_);
  return network;
}

NetworkBuilder::Tensor NetworkBuilder::get_tensor(int index) const {
  check_range("a tensor index", index, 0, int(tensors_.size()) - 1);
  return tensors_[index];
}

int NetworkBuilder::register_tensor(int network_index, Quantization quantization) {
  check_quantization(quantization);
  tensors_.push_back({network_index, quantization});
  return int(tensors_.size()) - 1;
}

int NetworkBuilder::append_node(std::unique_ptr<const Layer> layer, int first_input, std::optional<int> second_input) {
  check_range("the number of layers", int(network_->nodes_.size()) + 1, 1, kMaxNodeCount);
  network_->nodes_.push_back({std::move(layer), {first_input, second_input.value_or(first_input)}});
  return int(network_->nodes_.size());
}

int NetworkBuilder::append_padding(int network_index, int padding, u8 value) {
  check_range("a padding", padding, 0, kMaxPadding);
  return padding ? append_node(std::make_unique<PadLayer>(padding, u8(value ^ flip_)), network_index) : network_index;
}

}  // namespace edgeface
