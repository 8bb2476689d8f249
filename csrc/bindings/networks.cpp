#include "bindings/arrays.hpp"
#include "networks/native_network.hpp"
#include "networks/verification.hpp"

namespace edgeface {
namespace {

// A network on a general runtime, which is a Python function from a batch to its outputs.
class CallbackNetwork final : public Network {
 public:
  explicit CallbackNetwork(py::function function) : function_(std::move(function)) {}

  // A runtime has a high cost for each call, but keeps the memory of its largest batch.
  int get_preferred_batch_size() const override { return 64; }

  void run(const u8* input, TensorShape shape, int batch_size, std::vector<float>& output) const override {
    const py::gil_scoped_acquire acquire;
    const Array<u8> batch({batch_size, shape.rows, shape.cols, shape.channels}, input);
    const auto result = function_(batch).cast<Array<float>>();
    output.assign(result.data(), result.data() + result.size());
  }

 private:
  py::function function_;
};

template <class T>
std::vector<T> copy_values(const Array<T>& array) {
  return {array.data(), array.data() + array.size()};
}

int get_axis_length(const py::array& array, int axis) {
  require(array.ndim() == 4 && array.shape(axis) <= INT32_MAX, "an array must have 4 axes, each under 2^31 long");
  return int(array.shape(axis));
}

template <class Weight, class Bias>
ConvolutionWeights<Weight, Bias> to_convolution_weights(const Array<Weight>& weights, const Array<Bias>& biases) {
  return {get_axis_length(weights, 1), get_axis_length(weights, 2), get_axis_length(weights, 3), copy_values(weights),
          copy_values(biases)};
}

Array<float> run_native_network(const NativeNetwork& network, const Array<u8>& batch) {
  const int batch_size = get_axis_length(batch, 0);
  const TensorShape shape{get_axis_length(batch, 1), get_axis_length(batch, 2), get_axis_length(batch, 3)};
  const TensorShape output_shape = network.get_output_shape(shape);
  PooledVector<float> outputs;
  call_without_gil([&] { network.run(batch.data(), shape, batch_size, outputs); });
  if (network.has_flat_output()) return Array<float>({batch_size, int(output_shape.size())}, outputs.data());
  return Array<float>({batch_size, output_shape.rows, output_shape.cols, output_shape.channels}, outputs.data());
}

py::tuple run_verification_steps(const std::vector<const VerificationStep*>& steps,
                                 const std::vector<const Pyramid*>& pyramids, const Array<float>& boxes,
                                 const std::optional<Array<float>>& scores, double logit_threshold, int thread_count) {
  require(!steps.empty() && steps.size() == pyramids.size(), "there must be one pyramid for each of 1 or more steps");
  for (std::size_t i = 0; i < steps.size(); ++i) require(steps[i] && pyramids[i], "a step or a pyramid is None");
  const auto proposals = copy_rows<Box>(boxes);
  const auto proposal_scores = scores ? copy_rows<float>(*scores) : std::vector<float>(proposals.size());
  require(proposal_scores.size() == proposals.size(), "there must be one score for each box");
  PooledVector<Face> faces;
  for (std::size_t i = 0; i < proposals.size(); ++i) faces.push_back({{proposals[i], proposal_scores[i]}, {}});
  call_without_gil([&] {
    for (std::size_t i = 0; i < steps.size(); ++i)
      faces = steps[i]->run(*pyramids[i], faces, logit_threshold, thread_count);
  });
  return to_arrays(faces, steps.back()->with_landmarks);
}

void bind_builder(py::module_& module) {
  py::class_<NetworkBuilder>(module, "NetworkBuilder")
      .def(py::init([](int rows, int cols, int channels) { return NetworkBuilder({rows, cols, channels}); }), "rows"_a,
           "cols"_a, "channels"_a)
      .def(
          "set_input_quantization",
          [](NetworkBuilder& builder, float scale, u8 zero_point) {
            builder.set_input_quantization({scale, zero_point});
          },
          "scale"_a, "zero_point"_a)
      .def(
          "add_convolution",
          [](NetworkBuilder& builder, int input, const Array<std::int8_t>& weights, const Array<float>& weight_scales,
             const Array<std::int32_t>& biases, int stride, int padding, float scale, u8 zero_point) {
            return builder.add_convolution(input, to_convolution_weights(weights, biases), copy_values(weight_scales),
                                           stride, padding, {scale, zero_point});
          },
          "input"_a, "weights"_a, "weight_scales"_a, "biases"_a, "stride"_a, "padding"_a, "scale"_a, "zero_point"_a)
      .def(
          "add_sum",
          [](NetworkBuilder& builder, int first, int second, float scale, u8 zero_point) {
            return builder.add_sum(first, second, {scale, zero_point});
          },
          "first"_a, "second"_a, "scale"_a, "zero_point"_a)
      .def("add_max_pool", &NetworkBuilder::add_max_pool, "input"_a, "kernel_size"_a, "stride"_a, "padding"_a)
      .def("add_upsample_2x", &NetworkBuilder::add_upsample_2x, "input"_a)
      .def("add_flatten", &NetworkBuilder::add_flatten, "input"_a)
      .def(
          "build",
          [](NetworkBuilder& builder, int input, const Array<float>& weights, const Array<float>& biases, int padding,
             int dilation, bool is_flat) {
            return builder.build(input, to_convolution_weights(weights, biases), padding, dilation, is_flat);
          },
          "input"_a, "weights"_a, "biases"_a, "padding"_a, "dilation"_a, "is_flat"_a);
}

}  // namespace

void bind_networks(py::module_& module) {
  py::class_<Network, std::shared_ptr<Network>>(module, "Network");
  py::class_<CallbackNetwork, Network, std::shared_ptr<CallbackNetwork>>(module, "CallbackNetwork")
      .def(py::init<py::function>(), "function"_a);
  py::class_<NativeNetwork, Network, std::shared_ptr<NativeNetwork>>(module, "NativeNetwork")
      .def("run", run_native_network, "batch"_a);
  bind_builder(module);
  py::class_<VerificationStep>(module, "VerificationStep")
      .def(py::init([](std::shared_ptr<Network> network, CropSpec crop_spec, BoxDecoder decoder, NmsConfig nms,
                       float current_weight, float previous_weight, std::optional<double> logit_threshold,
                       double threshold_offset, bool with_landmarks, float box_scale,
                       std::optional<std::pair<float, float>> uncertain_range) {
             std::optional<UncertainRange> range;
             if (uncertain_range) range = {uncertain_range->first, uncertain_range->second};
             return VerificationStep{
                 std::move(network), crop_spec,        decoder,        nms,       {current_weight, previous_weight},
                 logit_threshold,    threshold_offset, with_landmarks, box_scale, range};
           }),
           "network"_a.none(false), "crop_spec"_a, "decoder"_a, "nms"_a, "current_weight"_a, "previous_weight"_a,
           "logit_threshold"_a, "threshold_offset"_a, "with_landmarks"_a, "box_scale"_a = 1,
           "uncertain_range"_a = py::none());
  module.def("run_verification_steps", run_verification_steps, "steps"_a, "pyramids"_a, "boxes"_a, "scores"_a,
             "logit_threshold"_a, "thread_count"_a);
  module.def(
      "run_network_on_crops",
      [](const Network& network, const CropSpec& crop_spec, const Pyramid& pyramid, const Array<float>& boxes,
         int thread_count) {
        const auto rows = copy_rows<Box>(boxes);
        return to_flat_array(
            call_without_gil([&] { return run_network_on_crops(network, crop_spec, pyramid, rows, thread_count); }));
      },
      "network"_a, "crop_spec"_a, "pyramid"_a, "boxes"_a, "thread_count"_a);
}

}  // namespace edgeface
