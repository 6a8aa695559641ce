"""Measures a plan's kernels on a GPU."""
