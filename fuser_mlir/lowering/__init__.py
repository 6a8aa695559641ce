"""Lowers scheduled tensors to CUDA, one pass at a time."""
