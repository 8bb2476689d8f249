// The native backend: a graph of int8 layers with a float head, and the builder that validates it.
#pragma once

#include <memory>
#include <optional>

#include "networks/layers.hpp"

namespace edgeface {

class NativeNetwork final : public Network {
 public:
  int get_preferred_batch_size() const override;
  // Throws std::invalid_argument if the network cannot take this shape, or it would need too much memory.
  void run(const u8* input, TensorShape shape, int batch_size, std::vector<float>& output) const override;

  // Returns the (rows, cols, outputs) of one image. Throws as `run` does.
  TensorShape get_output_shape(TensorShape input_shape) const;
  // Whether the ONNX graph's output is (N, outputs) rather than (N, rows, cols, outputs).
  bool has_flat_output() const { return has_flat_output_; }

 private:
  friend class NetworkBuilder;

  // Tensor 0 is the network's input, and tensor i + 1 is the output of node i.
  struct Node {
    std::unique_ptr<const Layer> layer;
    std::array<int, 2> inputs;
    int buffer_index = 0;  // nodes whose outputs are not needed at the same time share a buffer
  };

  void infer_shapes(TensorShape input_shape, std::vector<TensorShape>& shapes) const;
  void assign_buffers();

  TensorShape input_shape_{};  // rows and cols are 0 if they are free
  std::vector<Node> nodes_;
  int buffer_count_ = 0;
  bool has_flat_output_ = false;
};

// Convolution weights in (outputs, rows, cols, inputs) layout, with one bias for each output.
template <class Weight, class Bias>
struct ConvolutionWeights {
  int rows, cols, input_channels;
  std::vector<Weight> weights;
  std::vector<Bias> biases;
};

// Each `add_` method takes tensor indices and returns that of its output. Tensor 0 is the network's input. Every method
// throws std::invalid_argument for an index, a shape or a value that is out of range, so that no graph that was built
// can overflow a buffer or an accumulator.
class NetworkBuilder {
 public:
  explicit NetworkBuilder(TensorShape input_shape, const Kernels& kernels = get_kernels());

  // Must precede all layers.
  void set_input_quantization(Quantization quantization);
  // A ReLU is implied by an output zero point of 0.
  int add_convolution(int input, const ConvolutionWeights<std::int8_t, std::int32_t>& kernel,
                      const std::vector<float>& weight_scales, int stride, int padding, Quantization output);
  int add_sum(int first, int second, Quantization output);
  int add_max_pool(int input, int kernel_size, int stride, int padding);
  int add_upsample_2x(int input);
  int add_flatten(int input);

  // Appends the float head and returns the network. The builder then rejects all calls.
  std::shared_ptr<NativeNetwork> build(int input, const ConvolutionWeights<float, float>& kernel, int padding,
                                       int dilation, bool has_flat_output);

 private:
  // What an index of the caller refers to.
  struct Tensor {
    int network_index;
    Quantization quantization;
  };

  Tensor get_tensor(int index) const;
  int register_tensor(int network_index, Quantization quantization);
  int append_node(std::unique_ptr<const Layer> layer, int first_input, std::optional<int> second_input = {});
  int append_padding(int network_index, int padding, u8 value);

  const Kernels& kernels_;
  const u8 flip_;
  std::shared_ptr<NativeNetwork> network_;
  std::vector<Tensor> tensors_;
};

}  // namespace edgeface
