"""A maximum and the sum of exponentials shifted by it, as one reduction.

    m = max(x)                         m, s = max_sum_exp(x)
    s = sum(exp(x - broadcast(m)))  ->

The second reduction no longer waits for the first, so a row is read once and the threads meet once.
"""

import math
from dataclasses import dataclass

from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint

from fuser_mlir.dialects.fuser import BroadcastOp, ExpandOp, ReduceOp, TensorOp
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass, elementwise


def shifted_sum_of_exp(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    if not isinstance(op, ReduceOp) or op.combiner.data != "add":
        return None
    exp = elementwise(op.operands[0], "exp")
    shift = exp and elementwise(exp.operands[0], "sub")
    if not shift:
        return None
    x, peak = shift.operands[0], _unbroadcast(shift.operands[1], op)
    if not isinstance(peak, ReduceOp) or peak.combiner.data != "max":
        return None
    if peak.operands[0] is not x or peak.type != op.type or peak.domain or op.domain:
        return None
    both = ReduceOp.of([x], [op.type] * 2, combiner="max_sum_exp")
    both.location = op.location
    top, total = rewrite.rewriter.insert(both, InsertPoint.before(peak)).results
    rewrite.rewriter.replace(peak, [], [top])
    # The combiner counts -inf as no element, but -inf - -inf is NaN.
    return rewrite.apply("where", rewrite.apply("eq", top, -math.inf), math.nan, total)


def _unbroadcast(value: SSAValue, reduction: ReduceOp) -> object:
    """The op behind a broadcast that puts the reduction's axes back where they were."""
    reduced = {axis.position for axis in reduction.type.logical if axis.is_reduction}
    op = value.owner
    if isinstance(op, ExpandOp):
        op = op.operands[0].owner
    if isinstance(op, BroadcastOp):
        return op.operands[0].owner if set(op.axes.data) == reduced else None
    return None if reduction.type.visible else op


@dataclass(frozen=True)
class OnePassSoftmaxPass(RulesPass):
    """Turn a max and the sum of exp(x - max) into one tuple reduction."""

    name = "fuse-max-sum-exp"
    RULES = (shifted_sum_of_exp,)
