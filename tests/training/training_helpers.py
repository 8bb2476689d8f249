"""Helpers for the tests that train on the synthetic images of the `data` fixture."""

from dataclasses import replace

import numpy as np
import torch
from conftest import generate_synthetic_image
from safetensors.torch import save_file

from edgeface.cli import main
from edgeface.ops.boxes import compute_box_iou
from edgeface.training.networks import crop_task
from edgeface.training.networks.resnet import ResNetBackbone, get_batch_norm_name
from edgeface.training.recipes import dense_proposal


def reduce_batch_sizes(monkeypatch):
    monkeypatch.setattr(crop_task, "POSITIVES_PER_BATCH", crop_task.POSITIVES_PER_BATCH // 4)
    monkeypatch.setattr(crop_task, "NEGATIVES_PER_BATCH", crop_task.NEGATIVES_PER_BATCH // 4)
    task_config = replace(dense_proposal.TASK_CONFIG, face_crop_count=4, random_crop_count=1)
    monkeypatch.setattr(dense_proposal, "TASK_CONFIG", task_config)


def run_train(data_directory, output_directory, detectors, *extra_arguments, effort=0.004):
    """Run `edgeface train`, and return its exit status."""
    arguments = ["--data", data_directory, "--labels", "labels.json", "--negatives", "empty"]
    arguments += ["--out", output_directory, "--effort", effort, "--threads", 1, *extra_arguments]
    return main(["train", detectors, *map(str, arguments)])


def measure_top1_recall(detect_boxes):
    """Return the fraction of 30 new synthetic images in which the first box of `detect_boxes(image)` is the face."""
    rng = np.random.default_rng(1)
    samples = [generate_synthetic_image(rng) for _ in range(30)]
    ious = [compute_box_iou(box[None], detect_boxes(image)[:1]).max(initial=0) for image, box, _ in samples]
    return np.mean(np.array(ious) > 0.5)


def write_random_backbone(path):
    """Write random weights under ResNet-18's names to a safetensors file, and return them."""
    torch.manual_seed(0)
    weights = {}
    for name, layer in ResNetBackbone().layers.items():
        channels, norm_name = layer.out_features, get_batch_norm_name(name)
        kernel = layer.compute_kernel_and_bias()[0].detach().contiguous() / 2
        weights[f"{name}.weight"] = torch.randn(channels, 3, 7, 7) / 12 if name == "conv1" else kernel
        for parameter_name in ("weight", "bias", "running_mean", "running_var"):
            weights[f"{norm_name}.{parameter_name}"] = torch.rand(channels) + 0.5
    save_file(weights, path)
    return weights
