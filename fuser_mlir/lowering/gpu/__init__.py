"""Converts kernels to the `gpu` dialect, and verifies them there."""
