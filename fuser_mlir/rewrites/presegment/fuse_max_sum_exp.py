"""Fuses a maximum and the sum of exponentials shifted by it into one reduction.

    m = max(x)                         m, s = max_sum_exp(x)
    s = sum(exp(x - broadcast(m)))  ->

The second reduction does not wait for the first, so a row is read once and the threads meet once.
"""

import math
from dataclasses import dataclass

from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint

from fuser_mlir.analysis.matching import elementwise
from fuser_mlir.dialects.fuser import BroadcastOp, ExpandOp, ReduceOp, SqueezeOp, TensorOp
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass


def shifted_sum_of_exp(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    if not isinstance(op, ReduceOp) or op.combiner.data != "add":
        return None
    terms, reduced = _reduced_terms(op)
    exp = elementwise(terms, "exp")
    shift = exp and elementwise(exp.operands[0], "sub")
    if not shift:
        return None
    x, peak = shift.operands[0], _unbroadcast(shift.operands[1], op, reduced)
    if not isinstance(peak, ReduceOp) or peak.combiner.data != "max":
        return None
    if _elements(peak.operands[0]) is not _elements(x):
        return None
    if peak.type != op.type or peak.operand_type().visible != op.operand_type().visible:
        return None
    if peak.domain or op.domain:
        return None
    both = ReduceOp.of(peak.operands, [op.type] * 2, combiner="max_sum_exp")
    both.location = op.location
    top, total = rewrite.rewriter.insert(both, InsertPoint.before(peak)).results
    rewrite.rewriter.replace(peak, [], [top])
    # The combiner counts -inf as no element, but -inf - -inf is NaN.
    return rewrite.apply("where", rewrite.apply("eq", top, -math.inf), math.nan, total)


def _reduced_terms(reduction: ReduceOp) -> tuple[SSAValue, set[int]]:
    """Returns what is reduced, and along which axes. Those of size 1 have become a squeeze."""
    terms, logical = reduction.operands[0], reduction.type.logical
    if not isinstance(squeeze := terms.owner, SqueezeOp):
        return terms, {axis.position for axis in logical if axis.is_reduction}
    ones = set(squeeze.axes.data)
    others = [position for position in range(len(logical) + len(ones)) if position not in ones]
    return squeeze.operands[0], ones | {others[a.position] for a in logical if a.is_reduction}


def _elements(value: SSAValue) -> SSAValue:
    """Returns the tensor with the same elements in the same order, but for broadcast axes."""
    while isinstance(op := value.owner, BroadcastOp | SqueezeOp):
        value = op.operands[0]
    return value


def _unbroadcast(value: SSAValue, reduction: ReduceOp, reduced: set[int]) -> object:
    """Returns the op behind a broadcast that puts the reduced axes back where they were."""
    op = value.owner
    if isinstance(op, ExpandOp):
        op = op.operands[0].owner
    if isinstance(op, BroadcastOp):
        return op.operands[0].owner if set(op.axes.data) == reduced else None
    return None if reduction.type.visible else op


@dataclass(frozen=True)
class FuseMaxSumExpPass(RulesPass):
    """Turn a max and the sum of exp(x - max) into one tuple reduction."""

    name = "fuse-max-sum-exp"
    RULES = (shifted_sum_of_exp,)
