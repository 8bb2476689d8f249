"""Training recipes. The module named after a detector has its hyperparameters and `train_detector(context)`."""
