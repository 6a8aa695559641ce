"""Copies of one tensor side by side are a view of it: one load, where a cat has one for each.

cat(x, x, x)  ->  reshape(expand(broadcast(x)))
"""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.analysis.repeats import Repeat
from fuser_mlir.dialects.fuser import (
    BroadcastOp,
    CatOp,
    ExpandOp,
    ReshapeOp,
    TensorOp,
    TensorType,
    type_of,
)
from fuser_mlir.domain.axes.iter_domain import broadcast_axis
from fuser_mlir.domain.symbolic.expr import expr
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass


def repeated(source: SSAValue, repeat: Repeat, rewrite: Rewrite) -> SSAValue:
    """Repeats the source up to the type of the op that is being rewritten."""
    axes, dtype = list(type_of(source).visible), type_of(source).dtype
    axes.insert(repeat.position, broadcast_axis(0, repeat.times))
    wide = rewrite.insert(BroadcastOp.make([source], axes=(repeat.position,)))
    expanded = rewrite.insert(ExpandOp.of([wide], [TensorType.of(axes, dtype)]))
    return rewrite.insert(ReshapeOp.of([expanded], rewrite.op.result_types))


def cat_of_copies(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    if not isinstance(op, CatOp) or len(op.operands) < 2 or len(set(op.operands)) > 1:
        return None
    axis, axes = op.axis.data, op.operand_type().visible
    if axes[axis].size == 1 or any(source_axis.expanded is not None for source_axis in axes):
        return None  # the view would have a broadcast where the cat has a real axis
    return repeated(op.operands[0], Repeat(axis, axis, expr(len(op.operands))), rewrite)


@dataclass(frozen=True)
class RepeatToExpandPass(RulesPass):
    """Turn a concatenation of one tensor with itself into broadcast, expand and reshape."""

    name = "repeat-to-expand"
    RULES = (cat_of_copies,)
