"""Pruning, distillation and the ResNet stem."""

import numpy as np
import torch
from torch.nn import functional
from training_helpers import write_random_backbone

from edgeface import _core
from edgeface.datasets.annotations import AnnotatedImage
from edgeface.datasets.label_discovery import read_labels
from edgeface.training.context import create_temporary_context
from edgeface.training.engine import train_network
from edgeface.training.negative_mining import mine_random_negatives
from edgeface.training.networks.distillation import mirror_cells
from edgeface.training.networks.landmark_finetuning import LandmarkFinetuningTask
from edgeface.training.networks.layers import ConvSpec, SequentialNet, TorchOps, normalize_input
from edgeface.training.networks.pruning import prune_channels
from edgeface.training.networks.resnet import IMAGENET_MEAN, IMAGENET_STD, ResNetBackbone
from edgeface.training.recipes.mtcnn import OUTPUT_NETWORK


@torch.no_grad()
def test_pruning_redundant_channels_preserves_the_outputs():
    torch.manual_seed(0)
    source, target = (SequentialNet(8, (ConvSpec(width, 4, 2), ConvSpec(width)), width, 5) for width in (12, 6))
    torch.nn.init.normal_(source.head.weight)
    for layer in source.hidden_layers:
        layer.bias.fill_(0.5)
        for parameter in (layer.weight, layer.bias):
            parameter[1::2] = 2 * parameter[::2]
    pruning_cells, test_cells = np.random.default_rng(0).integers(64, 192, (2, 300, 8, 8, 8), np.uint8)
    prune_channels(source, target, pruning_cells)
    expected, actual = (network(torch.from_numpy(test_cells)) for network in (source, target))
    assert (actual - expected).std() < 0.001 * expected.std(0).min()


def test_mirrored_cells_equal_the_cells_of_the_mirrored_image(sample_image):
    cells, expected = (
        _core.Pyramid(rgb, 0).extract_cells(1, 0, 0, 256, 256) for rgb in (sample_image, sample_image[:, ::-1].copy())
    )
    np.testing.assert_array_equal(mirror_cells(torch.from_numpy(cells[None]))[0], expected)


def test_landmark_finetuning_reduces_the_landmark_error(synthetic_dataset):
    with create_temporary_context(effort=1) as context:
        context.images["landmarks"] = read_labels(synthetic_dataset / "labels.json")
        context.images["negatives"] = [AnnotatedImage(path) for path in sorted((synthetic_dataset / "empty").iterdir())]
        teacher, student = (SequentialNet(24, (ConvSpec(8, 4, 2),), 32, 15) for _ in range(2))
        negatives = [mine_random_negatives(context)]
        task = LandmarkFinetuningTask(OUTPUT_NETWORK.task_config, context.positives, negatives, teacher)
        batch = {key: torch.from_numpy(array) for key, array in task.sample_batch(0, context.create_rng()).items()}
        _, initial_losses = task.compute_outputs(student, torch.float32, batch, 0)
        train_network(context, "student", lambda: student, task, step_count=60)
        _, final_losses = task.compute_outputs(student, torch.float32, batch, 0)
    assert final_losses["portrait_landmarks"] < initial_losses["portrait_landmarks"] / 2


def test_resnet_stem_on_cells_matches_the_stem_on_pixels(tmp_path):
    weights = write_random_backbone(tmp_path / "resnet.safetensors")
    gray = np.random.default_rng(0).integers(60, 190, (32, 32, 1), np.uint8)
    rgb = (gray + np.array([40, 0, -20])).astype(np.uint8)
    backbone, ops = ResNetBackbone(), TorchOps()
    backbone.load_imagenet_weights(tmp_path / "resnet.safetensors")
    cells = torch.from_numpy(_core.Pyramid(rgb, 0).extract_cells(1, 0, 0, 16, 16))
    backbone.build_graph(ops, normalize_input(cells[None], torch.float32))

    pixels = ((torch.from_numpy(rgb) - IMAGENET_MEAN) / IMAGENET_STD).permute(2, 0, 1)[None]
    norm_parameters = (weights[f"bn1.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
    expected = functional.conv2d(pixels, weights["conv1.weight"], stride=2, padding=3)
    expected = functional.batch_norm(expected, *norm_parameters).relu()
    torch.testing.assert_close(ops.activations[0][..., 2:-2, 2:-2], expected[..., 2:-2, 2:-2], atol=1e-3, rtol=0)
