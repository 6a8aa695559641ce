"""Removes the ops that turn out to have nothing to do, once their axes are settled."""

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import (
    CopyOp,
    ExpandOp,
    ReduceOp,
    ReshapeOp,
    SliceOp,
    SqueezeOp,
    TensorOp,
    ViewOp,
)
from fuser_mlir.dialects.fuser.tensor_op import may_stretch
from fuser_mlir.dialects.inspection import users_of
from fuser_mlir.rewrites.patterns import Rewrite, apply_rules, is_output


def reduction_of_broadcast(op: TensorOp, rewrite: Rewrite) -> list[SSAValue] | None:
    """A plain broadcast has one element, so reducing it is squeezing it."""
    if not isinstance(op, ReduceOp) or len(op.operands) > 1 or op.domain is not None:
        return None
    pairs = enumerate(zip(op.operand_type().visible, op.type.logical, strict=True))
    axes = tuple(
        position
        for position, (source, result) in pairs
        if result.is_reduction and may_stretch(source)
    )
    rest = [axis for axis in op.type.logical if axis.position not in axes]
    reduces_more = any(axis.is_reduction for axis in rest)
    if not axes or not (reduces_more or len(op.results) == 1):
        return None
    squeezed = rewrite.insert(SqueezeOp.make(op.operands, axes=axes))
    if reduces_more:
        reduced = rewrite.redo(op, [squeezed], rest).owner
        assert isinstance(reduced, ReduceOp)
        return list(reduced.results)
    # The result of a reduction has storage of its own, at whatever sizes.
    viewed = is_output(op.result) or any(isinstance(user, ViewOp) for user in users_of(op.result))
    return [rewrite.insert(CopyOp.make([squeezed])) if viewed else squeezed]


def identity_view(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """Removes an expand of nothing, a reshape to the same axes, or a slice of everything.

    As an output it stays, since a view shares the storage of its source and a copy would not.
    """
    if not isinstance(op, ExpandOp | ReshapeOp | SliceOp) or is_output(op.result):
        return None
    return op.operands[0] if op.operand_type().visible == op.type.logical else None


def simplify_trivial_ops(function: FuncOp) -> None:
    apply_rules(function, (reduction_of_broadcast, identity_view))
