"""PyTorch networks, their training tasks, pruning and ONNX export."""
