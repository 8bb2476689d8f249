"""Batch processing, anonymization, tuning and pair selection, with typed options."""
