"""Expands a power with a common constant exponent into a few ops, instead of a call of `pow`."""

from dataclasses import dataclass
from math import inf

from xdsl.ir import SSAValue

from fuser_mlir.analysis.matching import constant_of, elementwise
from fuser_mlir.dialects.fuser import TensorOp
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass


def small_whole_power(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """Expands x¹ to x⁴ into products, except in reduced floats, which would round at each step."""
    exponent = _exponent(op)
    if exponent == 1 and op.operand_type().visible == op.type.visible:
        return op.operands[0]
    if exponent not in (2, 3, 4) or op.type.dtype.is_reduced_float:
        return None
    base = op.operands[0]
    square = rewrite.apply("mul", base, base)
    if exponent == 2:
        return square
    return rewrite.apply("mul", square, base if exponent == 3 else square)


def root_or_reciprocal(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """Unlike the roots, `pow` takes -0 for 0 and -inf for inf."""
    exponent = _exponent(op)
    if exponent not in (-1, -2, 0.5, -0.5) or not op.type.dtype.is_float:
        return None
    base, apply = op.operands[0], rewrite.apply
    if exponent == -1:
        return apply("reciprocal", base)
    if exponent == -2:
        inverse = None if op.type.dtype.is_reduced_float else apply("reciprocal", base)
        return inverse and apply("mul", inverse, inverse)
    radicand = apply("where", apply("eq", base, -inf), inf, apply("add", base, 0.0))
    return apply("sqrt" if exponent == 0.5 else "rsqrt", radicand)


def _exponent(op: TensorOp) -> object:
    return constant_of(op.operands[1]) if elementwise(op.result, "pow") else None


@dataclass(frozen=True)
class ExpandPowersPass(RulesPass):
    """Turn powers of 1 to 4, -1, -2 and 1/2 or -1/2 into products, reciprocals and roots."""

    name = "expand-powers"
    RULES = (small_whole_power, root_or_reciprocal)
