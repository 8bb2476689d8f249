// Whole networks: random valid graphs against a naive evaluation, and a fuzz test with invalid ones.
#include <climits>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "tests/random_graph.hpp"

namespace edgeface {
namespace {

constexpr int kValidGraphCount = 120, kMutatedGraphCount = 1500;

template <class T, std::size_t kCount>
T choose_value(const T (&values)[kCount], Random& random) {
  return values[random.uniform_int(int(kCount))];
}

int mutate_integer(int value, Random& random) {
  constexpr int kExtremes[] = {INT_MIN, -65536, -1, 0, 129, 16385, 65536, 65537, 1 << 29, 1 << 30, INT_MAX};
  if (random.bernoulli(0.5f) || value < -1000 || value > 1000) return choose_value(kExtremes, random);
  return value + random.uniform_int(9) - 4;
}

float generate_extreme_float(Random& random) {
  return choose_value({NAN, INFINITY, -INFINITY, 0.f, -1.f, 1e-45f, 1e-12f, 1e12f, 3e38f}, random);
}

template <class T>
void mutate_vector(std::vector<T>& values, T extreme_value, Random& random) {
  const int size = int(values.size());
  if (size > 0 && random.bernoulli(0.6f))
    values[random.uniform_int(size)] = extreme_value;
  else
    values.resize(std::size_t(choose_value({0, size / 2, size + 1, 2 * size}, random)));
}

void mutate_graph(GraphSpec& graph, Random& random) {
  LayerSpec& layer = graph.layers[random.uniform_int(int(graph.layers.size()))];
  int& integer =
      *choose_value({&graph.input_shape.rows, &graph.input_shape.cols, &graph.input_shape.channels, &graph.head_input,
                     &graph.head_padding, &graph.head_dilation, &graph.head.rows, &graph.head.cols,
                     &graph.head.input_channels, &layer.input, &layer.second_input, &layer.pool_size, &layer.stride,
                     &layer.padding, &layer.kernel.rows, &layer.kernel.cols, &layer.kernel.input_channels},
                    random);
  const float extreme_float = generate_extreme_float(random);
  switch (random.uniform_int(14)) {
    case 0:
      layer.type = LayerType(random.uniform_int(kLayerTypeCount));
      break;
    case 1:
      (random.bernoulli(0.5f) ? layer.output : graph.input_quantization).scale = extreme_float;
      break;
    case 2:
      mutate_vector(layer.kernel.weights, choose_value<std::int8_t>({-128, -65, -64, 64, 65, 127}, random), random);
      break;
    case 3:
      mutate_vector(layer.kernel.biases, mutate_integer(0, random), random);
      break;
    case 4:
      mutate_vector(*choose_value({&layer.weight_scales, &graph.head.weights, &graph.head.biases}, random),
                    extreme_float, random);
      break;
    default:
      integer = mutate_integer(integer, random);
  }
}

template <class Function>
bool throws_invalid_argument(Function function) {
  try {
    function();
    return false;
  } catch (const std::invalid_argument&) {
    return true;
  }
}

// Runs `network` on a buffer of exactly the declared size, so that ASan reports any access outside it.
void run_on_random_batch(const NativeNetwork& network, TensorShape shape, Random& random) {
  const TensorShape output_shape = network.get_output_shape(shape);
  const int batch_size = random.uniform_int(3);
  std::vector<float> outputs;
  network.run(generate_random_bytes(shape.size() * std::size_t(batch_size), random).data(), shape, batch_size, outputs);
  CHECK(outputs.size() == output_shape.size() * std::size_t(batch_size));
  for (const int invalid_batch_size : {INT_MIN, -1, 1 << 30, INT_MAX})
    CHECK(throws_invalid_argument([&] { network.run(nullptr, shape, invalid_batch_size, outputs); }));
}

void test_builder_rejects_calls_out_of_order() {
  NetworkBuilder builder({1, 1, 4});
  const auto build = [&] { builder.build(0, {1, 1, 4, {1, 2, 3, 4}, {0}}, 0, 1, true); };
  const auto set_input_quantization = [&] { builder.set_input_quantization({1, 0}); };
  CHECK(throws_invalid_argument(build));
  set_input_quantization();
  CHECK(throws_invalid_argument(set_input_quantization));
  build();
  CHECK(throws_invalid_argument(build));
  CHECK(throws_invalid_argument(set_input_quantization));
  CHECK(throws_invalid_argument([&] { builder.add_flatten(0); }));
}

void test_oversized_graphs_are_rejected() {
  for (const int layer_count : {14, 40, 600})
    CHECK(throws_invalid_argument([&] {
      NetworkBuilder builder({1, 1, 4});
      builder.set_input_quantization({1, 0});
      for (int i = 0; i < layer_count; ++i) builder.add_upsample_2x(i);
      builder.build(layer_count, {1, 1, 4, {1, 2, 3, 4}, {0}}, 0, 1, false);
    }));
}

}  // namespace

std::uint64_t test_networks(const KernelTables& tables) {
  Random random(4);
  std::uint64_t checksum = 0;
  int layer_counts[kLayerTypeCount] = {};
  for (int iteration = 0; iteration < kValidGraphCount; ++iteration) {
    const GraphSpec graph = generate_random_graph(random);
    for (const LayerSpec& layer : graph.layers) ++layer_counts[int(layer.type)];
    const int batch_size = 1 + random.uniform_int(iteration % 8 ? 2 : 14);
    const std::vector<u8> batch = generate_random_bytes(graph.input_shape.size() * std::size_t(batch_size), random);
    std::vector<float> expected, outputs;
    for (std::size_t offset = 0; offset < batch.size(); offset += graph.input_shape.size())
      for (const float value : evaluate_reference(graph, &batch[offset])) expected.push_back(value);
    for (const Kernels* kernels : tables) {
      build_network(graph, *kernels)->run(batch.data(), graph.input_shape, batch_size, outputs);
      CHECK(outputs == expected);
      if (kernels != &get_kernels()) continue;
      for (const float value : outputs) {
        std::uint32_t bits;
        std::memcpy(&bits, &value, sizeof bits);
        checksum = update_checksum(checksum, bits);
      }
    }
  }
  CHECK(*std::min_element(std::begin(layer_counts), std::end(layer_counts)) >= 20);
  return checksum;
}

// Every mutated graph must either run or throw std::invalid_argument. The sanitizers report anything else.
void test_invalid_networks() {
  test_builder_rejects_calls_out_of_order();
  test_oversized_graphs_are_rejected();
  Random random(5);
  int rejected_count = 0;
  for (int iteration = 0; iteration < kMutatedGraphCount; ++iteration) {
    GraphSpec graph = generate_random_graph(random);
    do mutate_graph(graph, random);
    while (random.bernoulli(0.4f));
    rejected_count += throws_invalid_argument(
        [&] { run_on_random_batch(*build_network(graph, get_kernels()), graph.input_shape, random); });
  }
  CHECK(rejected_count > kMutatedGraphCount / 2 && rejected_count < kMutatedGraphCount * 9 / 10);
}

}  // namespace edgeface
