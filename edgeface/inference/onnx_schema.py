"""The part of the ONNX file format that detection reads, as protobuf messages.

The `onnx` package has the whole schema, but it is large and has no wheel for 32-bit ARM. Field names and numbers are
those of `onnx.proto`. Protobuf preserves the fields that are not listed here.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# For each message, its fields' numbers and types. A list marks a repeated field.
_MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Model": {"doc_string": (6, "bytes"), "graph": (7, "Graph"), "metadata_props": (14, ["StringEntry"])},
    "StringEntry": {"key": (1, "string"), "value": (2, "string")},
    "Graph": {
        "node": (1, ["Node"]),
        "initializer": (5, ["Tensor"]),
        "input": (11, ["ValueInfo"]),
        "output": (12, ["ValueInfo"]),
    },
    "Node": {
        "input": (1, ["string"]),
        "output": (2, ["string"]),
        "op_type": (4, "string"),
        "attribute": (5, ["Attribute"]),
        "domain": (7, "string"),
    },
    "Attribute": {"name": (1, "string"), "i": (3, "int64"), "s": (4, "bytes"), "ints": (8, ["int64"])},
    "Tensor": {"dims": (1, ["int64"]), "data_type": (2, "int32"), "name": (8, "string"), "raw_data": (9, "bytes")},
    "ValueInfo": {"name": (1, "string"), "type": (2, "Type")},
    "Type": {"tensor_type": (1, "TensorType")},
    "TensorType": {"elem_type": (1, "int32"), "shape": (2, "Shape")},
    "Shape": {"dim": (1, ["Dimension"])},
    "Dimension": {"dim_value": (1, "int64")},
}
TENSOR_DTYPES: dict[int, np.dtype] = {1: np.dtype("<f4"), 2: np.dtype("u1"), 3: np.dtype("i1"), 6: np.dtype("<i4")}
"""By the values of `TensorProto.DataType`."""


def _create_model_class() -> Any:
    field_proto: Any = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="edgeface_onnx.proto")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, field_type) in fields.items():
            label = field_proto.LABEL_REPEATED if isinstance(field_type, list) else field_proto.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            type_name = field_type[0] if isinstance(field_type, list) else field_type
            if type_name in _MESSAGES:
                field.type, field.type_name = field_proto.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = field_proto.Type.Value(f"TYPE_{type_name.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))


OnnxModel = _create_model_class()
"""The message class of a whole file: ONNX's `ModelProto`."""
