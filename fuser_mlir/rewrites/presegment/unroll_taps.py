"""A reduction over the taps of a window is computed in place, as an elementwise op is.

    %w = fuser.unfold %x axes [1] length [N] taps [3]        %w = (the same)
    %p = fuser.mul %w, %weights                         =>
    %y = fuser.reduce add %p : [M, N, red 3]                 %y = fuser.reduce_taps add %w, %weights

A reduction would need loops and a scheduler of its own. This way windows nest, fuse with whatever
surrounds them, and neighbouring results can share the elements that their windows have in common.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from fuser_mlir.analysis.axis_mapping.read_map import Axes, read_through
from fuser_mlir.analysis.matching import elementwise
from fuser_mlir.dialects.fuser import (
    CastOp,
    CopyOp,
    ElementwiseOp,
    ReduceOp,
    ReduceTapsOp,
    TensorOp,
    UnfoldOp,
    ViewOp,
    domain_of,
    type_of,
)
from fuser_mlir.dialects.fuser.windows import MAX_TAPS
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.domain.axes.window import Unfold
from fuser_mlir.domain.symbolic.expr import product
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass, is_private


def reduction_of_taps(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """Matches a reduction without a schedule, of few elements that are all taps."""
    if not isinstance(op, ReduceOp) or op.combiner.data not in ReduceTapsOp.ROWS:
        return None
    reduced = op.type.reduced
    count = product(axis.size for axis in reduced).constant
    if len(op.operands) > 1 or domain_of(op.result).is_scheduled:
        return None
    if not count or count > MAX_TAPS or not _are_taps(op, reduced):
        return None
    (terms,) = operands = op.operands
    if (
        (op.combiner.data, op.type.dtype) in (("add", DType.F32), ("add", DType.F64))
        and (factors := elementwise(terms, "mul"))
        and is_private(terms)
        and all(type_of(factor).visible for factor in factors.operands)
    ):
        operands = factors.operands
    axes = tuple(axis.position for axis in reduced)
    return rewrite.insert(ReduceTapsOp.make(operands, combiner=op.combiner.data, axes=axes))


def _are_taps(reduction: ReduceOp, reduced: Axes) -> bool:
    """Returns whether some path leads from the axes to the taps of an unfold."""
    pending: list[tuple[TensorOp, Axes]] = [(reduction, tuple(a for a in reduced if a.extent != 1))]
    seen: set[object] = set()
    while pending:
        op, axes = pending.pop()
        for position, operand in enumerate(op.operands):
            moved, source = read_through(op, position, axes), operand.owner
            if moved and all(isinstance(axis, Unfold) and axis.is_tap for axis in moved):
                return True
            is_inlined = isinstance(source, ElementwiseOp | CastOp | CopyOp | ViewOp | UnfoldOp)
            if is_inlined and (source, moved) not in seen:
                seen.add((source, moved))
                pending.append((source, moved))
    return False


@dataclass(frozen=True)
class UnrollTapsPass(RulesPass):
    """Turn reductions over the few taps of a window into straight-line code."""

    name = "unroll-taps"
    RULES = (reduction_of_taps,)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if ops_within(op, UnfoldOp):
            super().apply(ctx, op)
