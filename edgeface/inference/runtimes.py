"""The general inference runtimes, ONNX Runtime and OpenVINO. Each is imported only when it is used."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import platform
import queue
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

type RunFunction = Callable[[np.ndarray], np.ndarray]
"""Maps an (N, rows, columns, channels) uint8 batch to a model's float32 output."""

FIRST_PYTHON_WITHOUT_ONNXRUNTIME = (3, 15)
"""As in the environment markers of pyproject.toml."""
OPENVINO_CONFIG = {
    "PERFORMANCE_HINT": "LATENCY",
    "NUM_STREAMS": 0,  # runs on the calling thread; with a stream, each compiled model keeps two threads
    "INFERENCE_NUM_THREADS": 1,
    "ENABLE_CPU_PINNING": False,
    "INFERENCE_PRECISION_HINT": "f32",  # the default is bf16 or f16 where the CPU has them
}
OPENVINO_BATCH_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
"""Batches are padded to one of these, because compiling for a new shape costs more than the padding."""
_DYNAMIC_BATCH_SIZE = -1


def get_installed_runtime() -> str:
    """Return the name of the first runtime that is installed, or else of the one that pip installs for this Python."""
    default_name = "onnxruntime" if sys.version_info < FIRST_PYTHON_WITHOUT_ONNXRUNTIME else "openvino"
    return next((name for name in RUNTIME_LOADERS if importlib.util.find_spec(name)), default_name)


def create_onnxruntime_session(model: bytes, optimized_model_path: str = "") -> Any:
    """Return a session without threads of its own, which would spin while idle and gain nothing on small crops."""
    has_wheel = sys.version_info < FIRST_PYTHON_WITHOUT_ONNXRUNTIME
    hint = "pip install onnxruntime" if has_wheel else "use backend='openvino' on this Python"
    onnxruntime = _import_without_telemetry("onnxruntime", "ORT_DISABLE_TELEMETRY", hint)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    options.enable_mem_pattern = False  # it keeps a plan for every input shape
    options.optimized_model_filepath = optimized_model_path
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load_external_model(model: bytes) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    """Load a third-party ONNX model with one input on the installed runtime. The result maps it to named outputs."""
    if get_installed_runtime() == "onnxruntime":
        session = create_onnxruntime_session(model)
        input_name = session.get_inputs()[0].name
        output_names = [output.name for output in session.get_outputs()]
        return lambda tensor: dict(zip(output_names, session.run(output_names, {input_name: tensor})))

    core = _import_openvino().Core()
    compiled_model = core.compile_model(core.read_model(model), "CPU", OPENVINO_CONFIG)

    def run_model(tensor: np.ndarray) -> dict[str, np.ndarray]:
        outputs = compiled_model.create_infer_request().infer(tensor)
        return {port.any_name: output for port, output in outputs.items()}

    return run_model


def _import_without_telemetry(name: str, opt_out_variable: str, hint: str) -> ModuleType:
    # Both runtimes start their telemetry on import.
    os.environ.setdefault(opt_out_variable, "1")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if platform.architecture()[0] == "32bit":
            hint = "neither runtime is published for 32-bit systems, so use the int8 models on the native backend"
        raise ImportError(f"this network needs {name}, which is not installed: {hint}") from error


def _import_openvino() -> ModuleType:
    return _import_without_telemetry("openvino", "OPENVINO_TELEMETRY_OPTOUT", "pip install 'edgeface[openvino]'")


def _load_on_onnxruntime(model: bytes) -> RunFunction:
    session = create_onnxruntime_session(model)
    return lambda batch: session.run(["output"], {"crops": batch})[0]


def _load_on_openvino(model: bytes) -> RunFunction:
    openvino = _import_openvino()
    core = openvino.Core()
    input_shape = core.read_model(model).input().partial_shape
    has_static_size = input_shape[1].is_static

    @functools.cache
    def compile_model(batch_size: int) -> tuple[Any, queue.SimpleQueue[Any]]:
        """Return the model for one batch size, and the queue of its idle inference requests."""
        graph = core.read_model(model)
        dimensions = [openvino.Dimension(batch_size), input_shape[1], input_shape[2], input_shape[3]]
        graph.reshape(openvino.PartialShape(dimensions))
        return core.compile_model(graph, "CPU", OPENVINO_CONFIG), queue.SimpleQueue()

    def run_model(batch: np.ndarray) -> np.ndarray:
        count = len(batch)
        padded_count = next((size for size in OPENVINO_BATCH_SIZES if size >= count), count)
        compiled_model, idle_requests = compile_model(padded_count if has_static_size else _DYNAMIC_BATCH_SIZE)
        try:
            request, input_buffer, output_buffer = idle_requests.get_nowait()
        except queue.Empty:
            request = compiled_model.create_infer_request()
            input_buffer = request.get_input_tensor().data if has_static_size else None
            output_buffer = request.get_output_tensor().data if has_static_size else None
        if has_static_size:
            input_buffer[:count] = batch
            request.infer(share_outputs=True)
            output = output_buffer[:count].copy()
        else:
            output = request.infer(batch, share_inputs=True)[0]
        idle_requests.put((request, input_buffer, output_buffer))
        return output

    compile_model(1 if has_static_size else _DYNAMIC_BATCH_SIZE)
    return run_model


RUNTIME_LOADERS: dict[str, Callable[[bytes], RunFunction]] = {
    "onnxruntime": _load_on_onnxruntime,
    "openvino": _load_on_openvino,
}
