"""Neighbouring slices that are treated alike and joined again need never be cut.

cat(neg(x[:, 0:3]), neg(x[:, 3:8]), axis=1)  ->  neg(x[:, 0:8])
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import (
    CastOp,
    CatOp,
    CopyOp,
    ElementwiseOp,
    PermuteOp,
    ReshapeOp,
    SliceOp,
    TensorOp,
    type_of,
)
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.symbolic.expr import Expr, product, total
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass

Step = tuple[TensorOp, list[Base]]
"""A step is what was done to the first piece, with the axes that it gives on the whole."""


def split_then_cat(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    if not isinstance(op, CatOp) or len(op.operands) < 2:
        return None
    pieces, axis, steps = list(op.operands), op.axis.data, list[Step]()
    axes = list(op.type.logical)
    while ops := _alike_producers(pieces):
        steps.append((first := ops[0], axes))
        if isinstance(first, SliceOp):
            return _redo(steps, ops, axis, rewrite)
        pieces = [_tensor_operands(producer)[0] for producer in ops]
        if (axis := _operand_axis(first, pieces, axis)) is None:
            return None
        axes = list(type_of(pieces[0]).visible)
        axes[axis] = Base(axis, total(type_of(piece).shape[axis] for piece in pieces))
    return None


def _alike_producers(pieces: Sequence[SSAValue]) -> list[TensorOp]:
    """Returns the ops that define the pieces, if they are slices or all do the same thing."""
    ops = [piece.owner for piece in pieces if isinstance(piece.owner, TensorOp)]
    kinds = ElementwiseOp | CastOp | CopyOp | PermuteOp | ReshapeOp | SliceOp
    if len(ops) < len(pieces) or not all(isinstance(op, kinds) and not op.domain for op in ops):
        return []
    if any(len(_tensor_operands(op)) != 1 or _has_expanded_axis(op) for op in ops):
        return []
    return ops if len(set(map(_action, ops))) == 1 else []


def _action(op: TensorOp) -> object:
    """Returns a key for what an op does, whichever tensor it does it to."""
    if isinstance(op, SliceOp):
        return op.operands[0]
    scalars = tuple(None if type_of(value).visible else value for value in op.operands)
    return op.name, op.type.dtype, scalars, frozenset(op.properties.items())


def _tensor_operands(op: TensorOp) -> list[SSAValue]:
    return [value for value in dict.fromkeys(op.operands) if type_of(value).visible]


def _has_expanded_axis(op: TensorOp) -> bool:
    axes = (axis for value in (op.result, *op.operands) for axis in type_of(value).visible)
    return any(axis.expanded is not None for axis in axes)


def _operand_axis(op: TensorOp, pieces: Sequence[SSAValue], axis: int) -> int | None:
    """Returns the axis along which joining the operands is the same as joining the results."""
    shapes = [type_of(piece).shape for piece in pieces]
    candidates = [op.order.data[axis] if isinstance(op, PermuteOp) else axis]
    if isinstance(op, ReshapeOp):  # only as the outer part of what is merged or split
        outside = product(op.type.shape[:axis])
        candidates = [
            position
            for position in range(len(shapes[0]))
            if product(shapes[0][:position]) == outside
        ]
    agree = (
        position
        for position in candidates[::-1]
        if len({_without(s, position) for s in shapes}) == 1
    )
    return next(agree, None)


def _redo(
    steps: list[Step], slices: Sequence[TensorOp], axis: int, rewrite: Rewrite
) -> SSAValue | None:
    """Applies the steps to one slice that spans them all, if they are adjacent along the axis."""
    bounds = [(op.start.data, op.stop.data) for op in slices if isinstance(op, SliceOp)]
    if len({(_without(start, axis), _without(stop, axis)) for start, stop in bounds}) > 1:
        return None
    if any(stop[axis] != start[axis] for (_, stop), (start, _) in pairwise(bounds)):
        return None
    cut, axes = steps.pop()
    start, stop, whole = bounds[0][0], bounds[-1][1], cut.operands[0]
    if set(start) != {0} or stop != type_of(whole).shape:
        whole = rewrite.redo(cut, [whole], axes, start=start, stop=stop)
    for op, axes in reversed(steps):
        operands = [whole if type_of(value).visible else value for value in op.operands]
        whole = rewrite.redo(op, operands, axes)
    return whole


def _without(values: Sequence[Expr], position: int) -> tuple[Expr, ...]:
    return (*values[:position], *values[position + 1 :])


@dataclass(frozen=True)
class CancelSplitCatPass(RulesPass):
    """Apply once to a whole tensor what is applied alike to its slices before a concatenation."""

    name = "cancel-split-cat"
    RULES = (split_then_cat,)
