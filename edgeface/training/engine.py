"""The training loop of all networks."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from edgeface.training.context import TrainingContext
from edgeface.utils.progress import create_progress_bar

CHECKPOINT_INTERVAL = 500
WARMUP_STEP_COUNT = 100
DEFAULT_LEARNING_RATE = 0.0035
DECAY_FRACTION = 0.75
"""The learning rate decays linearly to zero over this final fraction of the steps."""
FAKE_QUANTIZATION_FRACTION = 0.1
"""This final fraction of the steps is quantization-aware: the forward pass uses the quantized weights."""

type Batch = dict[str, torch.Tensor]
type Losses = dict[str, torch.Tensor]


class Task(ABC):
    """The batches and the loss of a network. `state` is saved with each checkpoint."""

    def __init__(self) -> None:
        self.state: dict[str, np.ndarray] = {}

    def load_state(self, state: dict[str, np.ndarray]) -> None:
        self.state |= state

    @abstractmethod
    def sample_batch(self, step: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return the network's input under the key "cells", and its targets under other keys."""

    @abstractmethod
    def compute_losses(self, network: Any, dtype: torch.dtype, batch: Batch, step: int) -> tuple[torch.Tensor, Losses]:
        """Run the network in `dtype`. Return its outputs and the named scalar terms of the loss."""

    def update_sampling_weights(self, batch: dict[str, np.ndarray], outputs: np.ndarray) -> None:  # noqa: B027
        """Record the network's errors on a batch, for hard example mining. By default it does nothing."""


class _Float32Casts(TorchFunctionMode):
    """Replaces casts to bfloat16 with casts to float32.

    Muon orthogonalizes in bfloat16. On a CPU without such instructions, that takes as long as computing the gradient.
    """

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if kwargs and kwargs.get("dtype") is torch.bfloat16:
            kwargs = kwargs | {"dtype": torch.float32}
        return func(*args, **(kwargs or {}))


def train_network(
    context: TrainingContext,
    name: str,
    build_network: Callable[[], Any],
    task: Task,
    step_count: int,
    stop_step: int | None = None,
    learning_rate: float = DEFAULT_LEARNING_RATE,
) -> Any:
    """Train a network, resuming from its checkpoint if there is one, and return it.

    Muon updates the weights of the hidden layers, and AdamW updates the other parameters.

    Args:
        name: Names the checkpoint, and seeds the initial weights and the batches.
        build_network: Returns a `Network`. It is called after PyTorch's generator is seeded.
        step_count: The length of the learning rate schedule.
        stop_step: The step at which to pause. A later call with the same `name` continues from it.
        learning_rate: The peak of the schedule.
    """
    stop_step = step_count if stop_step is None else stop_step
    torch.set_num_threads(context.thread_count)
    torch.manual_seed(int(context.create_rng(name).integers(2**63)))
    network = build_network()
    optimizers = _create_optimizers(network, learning_rate)
    components = [network, *optimizers]
    start_step = 0
    if checkpoint := context.checkpoints.load(name):
        start_step = checkpoint["step"]
        task.load_state(checkpoint["task_state"])
        for component, state_dict in zip(components, checkpoint["state_dicts"]):
            component.load_state_dict(state_dict)

    has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16")
    dtype = torch.bfloat16 if has_bfloat16 else torch.float32
    mean_losses: dict[str, float] = {}
    progress_bar = create_progress_bar(range(start_step, stop_step), name, step_count, start_step)
    for step in progress_bar:
        network.set_fake_quantization(step >= (1 - FAKE_QUANTIZATION_FRACTION) * step_count)
        arrays = task.sample_batch(step, context.create_rng(name, step))
        batch = {key: torch.from_numpy(array) for key, array in arrays.items()}
        outputs, losses = task.compute_losses(network, dtype, batch, step)
        network.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        task.update_sampling_weights(arrays, outputs.detach().numpy())
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate * _compute_learning_rate_factor(step, step_count)
            with contextlib.nullcontext() if has_bfloat16 else _Float32Casts():
                optimizer.step()

        for key, loss in losses.items():
            mean_losses[key] = 0.99 * mean_losses.get(key, loss.item()) + 0.01 * loss.item()
        progress_bar.set_postfix(mean_losses, refresh=False)
        if (step + 1) % CHECKPOINT_INTERVAL == 0 or step + 1 == stop_step:
            state_dicts = [component.state_dict() for component in components]
            context.checkpoints.save(name, {"step": step + 1, "task_state": task.state, "state_dicts": state_dicts})
    return network


def _create_optimizers(network: Any, learning_rate: float) -> list[torch.optim.Optimizer]:
    hidden_weights = [layer.weight for layer in network.hidden_layers]
    other_parameters = [
        parameter for parameter in network.parameters() if all(parameter is not weight for weight in hidden_weights)
    ]
    return [
        torch.optim.Muon(hidden_weights, learning_rate, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(other_parameters, learning_rate, betas=(0.9, 0.99), weight_decay=0.0),
    ]


def _compute_learning_rate_factor(step: int, step_count: int) -> float:
    warmup_factor = (step + 1) / WARMUP_STEP_COUNT
    decay_factor = (1 - step / step_count) / DECAY_FRACTION
    return min(1, warmup_factor, decay_factor)
