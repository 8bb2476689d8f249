"""Selects the backend that runs a network, and hides it behind one interface."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from edgeface import _core
from edgeface.inference.native import UnsupportedModelError, create_native_network
from edgeface.inference.runtimes import RUNTIME_LOADERS, RunFunction, get_installed_runtime

DEFAULT_BACKEND = "native"
"""It runs each model that it supports, which is every shipped int8 model."""
BACKENDS = (DEFAULT_BACKEND, *RUNTIME_LOADERS)

_sessions_from_parent_process: list[RunFunction] = []
"""After a fork, it is unsafe both to use the parent's sessions and to destroy them."""


class Network(NamedTuple):
    """A loaded ONNX model. Threads may share it, and it can be used after a fork."""

    backend: str
    """One of `BACKENDS`."""
    run: RunFunction
    """Maps (N, rows, columns, channels) uint8 inputs to (N, outputs) or (N, rows', columns', outputs) float32."""
    core_network: _core.Network
    """The same network, for the core to run on crops."""


def create_network(model: bytes, backend: str | None) -> Network:
    """Load the serialized ONNX `model` on `backend`.

    With None, the backend is `native` if that supports the model, and otherwise the installed runtime.
    """
    if backend is None or backend == "native":
        try:
            native_network = create_native_network(model)
            return Network("native", native_network.run, native_network)
        except UnsupportedModelError:
            if backend:
                raise
        backend = get_installed_runtime()
    session = _ForkSafeSession(RUNTIME_LOADERS[backend], model)
    return Network(backend, session, _core.CallbackNetwork(session))


class _ForkSafeSession:
    def __init__(self, load_model: Callable[[bytes], RunFunction], model: bytes) -> None:
        self._load_model, self._model = load_model, model
        self._run, self._pid = load_model(model), os.getpid()

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        if self._pid != os.getpid():
            _sessions_from_parent_process.append(self._run)
            self._run, self._pid = self._load_model(self._model), os.getpid()
        return self._run(batch)
