"""Inference backends, model files and format migrations."""
