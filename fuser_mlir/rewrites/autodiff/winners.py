"""Finds the comparisons by which a backward pass learns which element a maximum has chosen.

`x == max(x)` holds only for the very bits that went into the maximum. Math that is repeated in
another kernel may round differently, for instance with another choice of fused multiply-adds. No
element would win then, and the gradient would be lost.
"""

from collections.abc import Container

from xdsl.ir import SSAValue

from fuser_mlir.analysis.matching import elementwise
from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.fuser import definition, type_of
from fuser_mlir.domain.tables.op_table import Trait

_CHOOSING = (fuser.ReduceOp, fuser.ScanOp, fuser.ScatterOp)
_MOVING = (fuser.ViewOp, fuser.CastOp, fuser.GatherOp)


def finds_winners(value: SSAValue) -> bool:
    test = elementwise(value, "eq")
    if test is None or not type_of(test.operands[1]).dtype.is_float:
        return False
    source = test.operands[1].owner
    while isinstance(source, _MOVING):
        source = source.operands[0].owner
    return isinstance(source, _CHOOSING)


def is_reproducible(value: SSAValue, kept: Container[SSAValue]) -> bool:
    """Returns whether a value follows from the kept ones without any rounding math."""
    pending, seen = [value], set[SSAValue]()
    while pending:
        if (each := pending.pop()) in kept or each in seen or not (op := definition(each)):
            continue
        if isinstance(op, fuser.ProductOp) or _rounds(op):
            return False
        seen.add(each)
        pending += op.operands
    return True


def _rounds(op: fuser.TensorOp) -> bool:
    if not isinstance(op, fuser.ElementwiseOp) or not op.type.dtype.is_float:
        return False
    return Trait.EXACT not in op.ROW.traits and op.ROW.name != "abs"
