"""Compares the speed of products of each type with that of 16-bit floats on the tensor cores."""

from fuser_mlir.dialects.fuser import ProductOp

_SLOWDOWNS = {1: 0.5, 2: 1, 4: 16, 8: 16, 16: 64}
"""A product of elements with this many bytes takes this many times as long."""
_TF32_SLOWDOWN = 2


def slowdown_of(op: ProductOp) -> float:
    return _TF32_SLOWDOWN if op.tf32 else _SLOWDOWNS[op.operand_type().dtype.itemsize]


def is_on_tensor_cores(op: ProductOp) -> bool:
    return slowdown_of(op) <= _TF32_SLOWDOWN
