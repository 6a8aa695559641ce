"""Describes how tensors are spread over devices, and the collectives that move them."""
