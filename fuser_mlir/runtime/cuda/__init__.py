"""Compiles kernels with NVRTC, and loads and launches them through the CUDA driver."""
