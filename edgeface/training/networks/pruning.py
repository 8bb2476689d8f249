"""Channel pruning with least-squares reconstruction of the removed channels."""

from __future__ import annotations

import numpy as np
import torch

from edgeface.training.networks.layers import INPUT_CHANNELS, Network


@torch.no_grad()
def prune_channels(source: Network, target: Network, cells: np.ndarray) -> None:
    """Initialize the narrower network `target` with the most important channels of `source`.

    Both must be chains of the same layers. Each layer replaces a removed input channel with its best linear estimate
    from the remaining channels.

    Args:
        cells: (N, rows, columns, 8) uint8 inputs on which the channels' covariance is measured.
    """
    activations = source.compute_activations(torch.from_numpy(cells))
    source_layers, target_layers = ([*network.hidden_layers, network.head] for network in (source, target))
    # A layer's original input is approximately `reconstruction @ remaining_channels + offset`.
    reconstruction, offset = torch.eye(INPUT_CHANNELS).double(), torch.zeros(INPUT_CHANNELS).double()
    for index, (source_layer, target_layer) in enumerate(zip(source_layers, target_layers, strict=True)):
        source_weight = source_layer.weight.double().view(source_layer.out_features, -1, len(reconstruction))
        weight = (source_weight @ reconstruction).flatten(1)
        bias = source_layer.bias + (source_weight @ offset).sum(1)
        kept_channels = list(range(target_layer.out_features))
        if target_layer is not target.head:
            values = activations[index].movedim(1, 0).flatten(1).double()
            means, covariance = values.mean(1), values.cov() + 1e-6 * torch.eye(len(values))
            next_weight = source_layers[index + 1].weight.double().view(-1, len(values))
            kept_channels = _select_channels(covariance, next_weight, target_layer.out_features)
            kept_rows = covariance[kept_channels]
            reconstruction = torch.linalg.solve(kept_rows[:, kept_channels], kept_rows).T
            offset = means - reconstruction @ means[kept_channels]
        target_layer.weight.copy_(weight[kept_channels])
        target_layer.bias.copy_(bias[kept_channels])


def _select_channels(covariance: torch.Tensor, next_weight: torch.Tensor, count: int) -> list[int]:
    """Greedily select the channels that explain the most residual variance of the next layer's output."""
    gram_matrix = next_weight.T @ next_weight
    selected_channels: list[int] = []
    for _ in range(count):
        variances = covariance.diag().clamp(min=1e-9)
        gains = (covariance @ gram_matrix * covariance).sum(1) / variances
        gains[selected_channels] = -1
        channel = int(gains.argmax())
        selected_channels.append(channel)
        covariance = covariance - covariance[channel].outer(covariance[channel]) / variances[channel]
    return selected_channels
