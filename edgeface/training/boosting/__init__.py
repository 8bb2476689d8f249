"""Boosted ferns and trees, and the rejection thresholds that make them soft cascades."""
