"""A mutated ONNX graph is either rejected by the `native` backend, or computes what ONNX Runtime computes."""

from collections import Counter

import numpy as np
import onnx
import pytest
from conftest import needs_onnxruntime
from onnx import TensorProto, helper, numpy_helper

from edgeface.detectors.crop_network import CropNetworkConfig
from edgeface.inference.backends import create_network
from edgeface.inference.model_files import get_shipped_model_directory, read_onnx
from edgeface.inference.native import UnsupportedModelError

SEED_COUNTS = {"mtcnn-gate": 30, "mtcnn-propose": 20, "mtcnn-scout": 12, "dpm": 12, "hr": 4}
"""The seeds for each mutation, by network. Together these networks have every supported operator."""
INTEGER_VALUES = (-1, 0, 1, 1, 2, 2, 3, 17, 2**31, 2**62)
SCALE_FACTORS = (0, -1, 0.5, 1.25, 3, 1e-6, 1e6, 1e-30, 1e30, np.inf, np.nan)
EXTRA_ATTRIBUTES = (
    ("group", 2),
    ("axis", 0),
    ("axis", 2),
    ("alpha", 2.0),
    ("transA", 1),
    ("ceil_mode", 1),
    ("dilations", [2, 2]),
    ("auto_pad", "SAME_UPPER"),
    ("mode", "linear"),
)
OPERATORS = ("Relu", "Sigmoid", "Flatten", "Add", "Mul", "MatMul", "Gemm", "QuantizeLinear", "DequantizeLinear")


def choose_item(rng, items):
    return items[rng.integers(len(items))]


def choose_node(rng, nodes):
    """Choose the operator first, so that rare operators are mutated as often as common ones."""
    operator = choose_item(rng, sorted({node.op_type for node in nodes}))
    return choose_item(rng, [node for node in nodes if node.op_type == operator])


def choose_tensor(rng, graph, *data_types):
    return choose_item(rng, [tensor for tensor in graph.initializer if tensor.data_type in data_types])


def set_values(tensor, values):
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(values), tensor.name))


def scale_tensor(tensor, factor):
    with np.errstate(all="ignore"):
        set_values(tensor, numpy_helper.to_array(tensor) * np.float32(factor))


def set_random_element(rng, tensor, value):
    values = numpy_helper.to_array(tensor).copy()
    values.flat[rng.integers(values.size)] = value
    set_values(tensor, values)


def change_attribute(rng, graph):
    attribute = choose_item(rng, choose_node(rng, [node for node in graph.node if node.attribute]).attribute)
    value = choose_item(rng, INTEGER_VALUES)
    if attribute.s:
        attribute.s = choose_item(rng, [b"half_pixel", b"ceil", b""])
    elif not attribute.ints:
        attribute.i = value
    elif rng.random() < 0.7:
        attribute.ints[:] = [value] * len(attribute.ints)
    else:
        attribute.ints[rng.integers(len(attribute.ints))] = value


def remove_attribute(rng, graph):
    node = choose_node(rng, [node for node in graph.node if node.attribute])
    del node.attribute[rng.integers(len(node.attribute))]


def add_attribute(rng, graph):
    node = choose_node(rng, graph.node)
    name, value = choose_item(rng, EXTRA_ATTRIBUTES)
    node.attribute.append(helper.make_attribute(name, value))


def change_operator(rng, graph):
    choose_node(rng, graph.node).op_type = choose_item(rng, OPERATORS)


def change_tensor_shape(rng, graph):
    tensor = choose_item(rng, graph.initializer)
    values = np.atleast_1d(numpy_helper.to_array(tensor))
    set_values(tensor, choose_item(rng, [values[None], values[:1], values[1:], values[..., :-1], values.T]))


def change_tensor_type(rng, graph):
    tensor = choose_item(rng, graph.initializer)
    dtype = choose_item(rng, [np.int8, np.uint8, np.int32, np.float32, np.float64])
    set_values(tensor, numpy_helper.to_array(tensor).astype(dtype))


def change_input_shape(rng, graph):
    choose_item(rng, graph.input[0].type.tensor_type.shape.dim[1:]).dim_value = choose_item(rng, INTEGER_VALUES)


def change_float_constant(rng, graph):
    scale_tensor(choose_tensor(rng, graph, TensorProto.FLOAT), choose_item(rng, SCALE_FACTORS))


def change_layer_scales(rng, graph):
    """Scale the weights and the bias of one int8 layer alike, which keeps the graph consistent."""
    producers = {node.output[0]: node for node in graph.node}
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    layer = choose_node(rng, [node for node in graph.node if node.op_type in ("Conv", "Gemm") and len(node.input) == 3])
    factor = choose_item(rng, SCALE_FACTORS)
    for name in layer.input[1:]:
        scale_tensor(tensors[producers[name].input[1]], factor)


def change_zero_point(rng, graph):
    set_random_element(rng, choose_tensor(rng, graph, TensorProto.UINT8), choose_item(rng, [0, 1, 127, 128, 255]))


def change_weights(rng, graph):
    tensor = choose_tensor(rng, graph, TensorProto.INT8)
    value = choose_item(rng, [-128, -65, -64, 64, 65, 127])
    if rng.random() < 0.5:
        set_random_element(rng, tensor, value)
    else:
        set_values(tensor, np.full(tensor.dims, value, np.int8))


def change_bias(rng, graph):
    value = choose_item(rng, [-(2**31), -(2**29), 1000, 2**29, 2**29 + 1, 2**31 - 1])
    set_random_element(rng, choose_tensor(rng, graph, TensorProto.INT32), value)


def swap_nodes(rng, graph):
    nodes = list(graph.node)
    index = rng.integers(len(nodes) - 1)
    nodes[index : index + 2] = nodes[index + 1], nodes[index]
    graph.ClearField("node")
    graph.node.extend(nodes)


def bypass_node(rng, graph):
    removed_node = choose_node(rng, graph.node)
    for node in graph.node:
        node.input[:] = [removed_node.input[0] if name == removed_node.output[0] else name for name in node.input]
    graph.node.remove(removed_node)


def rewire_input(rng, graph):
    node = choose_node(rng, graph.node)
    source = choose_item(rng, [*(other.output[0] for other in graph.node), *(item.name for item in graph.initializer)])
    node.input[rng.integers(len(node.input))] = source


MUTATIONS = (
    change_attribute,
    remove_attribute,
    add_attribute,
    change_operator,
    change_tensor_shape,
    change_tensor_type,
    change_input_shape,
    change_float_constant,
    change_layer_scales,
    change_zero_point,
    change_weights,
    change_bias,
    swap_nodes,
    bypass_node,
    rewire_input,
)


def run_model(model, backend, batch):
    return create_network(model, backend).run(batch)


def compare_backends(model, batch):
    """Return the outcome for the serialized `model`, after asserting that the backends agree on it."""
    try:
        network = create_network(model, "native")
    except UnsupportedModelError:
        return "unsupported"
    try:
        actual = network.run(batch)
    except ValueError:
        # The graph is supported, but not for an input of this size. ONNX Runtime must reject the input too.
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            run_model(model, "onnxruntime", batch)
        return "input rejected"
    expected = run_model(model, "onnxruntime", batch)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-6 * max(abs(expected).max(), 1), strict=True)
    return "equal"


@needs_onnxruntime
@pytest.mark.parametrize("network_name", SEED_COUNTS)
def test_mutated_graph_is_rejected_or_matches_onnxruntime(network_name):
    original_model, settings = read_onnx(get_shipped_model_directory() / f"{network_name}.int8.onnx")
    rows, columns, channels = CropNetworkConfig.from_stored(settings).crop_spec.shape
    # In a single window the coarsest feature map is 1x1, and ONNX Runtime would broadcast it in a mismatched sum.
    side_factor = 2 if network_name == "mtcnn-scout" else 1
    batch = np.random.default_rng(0).integers(
        0, 256, (2, side_factor * rows, side_factor * columns, channels), np.uint8
    )
    outcomes, failures = Counter(), []
    for mutation_index, mutate_graph in enumerate(MUTATIONS):
        for seed in range(SEED_COUNTS[network_name]):
            model = onnx.load_from_string(original_model)
            mutate_graph(np.random.default_rng([mutation_index, seed]), model.graph)
            try:
                outcomes[compare_backends(model.SerializeToString(), batch)] += 1
            except (Exception, pytest.fail.Exception) as error:
                failures.append(f"{mutate_graph.__name__}, seed {seed}: {' '.join(str(error).split())[:300]}")
    assert not failures, "\n".join(failures)
    assert min(outcomes["equal"], outcomes["unsupported"]) > outcomes.total() / 10
