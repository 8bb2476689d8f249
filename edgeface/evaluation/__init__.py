"""Evaluation of detectors on labeled datasets. It needs the `eval` extra, and detection never imports it."""
