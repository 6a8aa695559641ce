"""Segmentation, and the schedulers that choose how each segment runs."""
