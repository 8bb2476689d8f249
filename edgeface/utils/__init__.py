"""Atomic writes, signals, progress, parallel map and validation."""
