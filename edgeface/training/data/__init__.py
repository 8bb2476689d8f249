"""Training data: image sources, pseudo-labels, crop datasets and augmentation."""
