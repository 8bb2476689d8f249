"""Training and fine-tuning. It needs the `train` extra, and detection never imports it.

`pipeline` runs one module of `recipes` for each detector. A recipe trains the models of `boosting` or `networks` on
samples from `data`, and then calibrates their confidences.
"""
