"""The gradient of an op that moves elements moves them back, and adds up those that it repeated."""

from fuser_mlir.dialects import fuser
from fuser_mlir.domain.symbolic.expr import total
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.autodiff.step import Step
from fuser_mlir.rewrites.autodiff.terms import Term


def unchanged(step: Step[fuser.TensorOp], position: int) -> Term:
    return step.g


def cast(step: Step[fuser.CastOp], position: int) -> Term:
    """A gradient is not rounded on its way, but only where a product or the caller takes it."""
    needed = step.x.dtype.for_math
    return step.g if step.g.dtype.for_math is needed else step.g.cast(needed)


def repeated(step: Step[fuser.ExpandOp | fuser.FullOp], position: int) -> Term:
    return step.g.sum_to(step.x, step.y.shape)


def broadcast(step: Step[fuser.BroadcastOp], position: int) -> Term:
    return step.g.squeeze(step.op.axes.data)


def squeeze(step: Step[fuser.SqueezeOp], position: int) -> Term:
    """Of an axis that was expanded, the op keeps the first element."""
    g = step.g.broadcast(step.op.axes.data)
    for dim in step.op.axes.data:
        if step.x.axes[dim].expanded is not None:
            g = g.where(step.builder.positions(step.x.shape[dim], dim, g.rank).equals(0))
    return g


def permute(step: Step[fuser.PermuteOp], position: int) -> Term:
    return step.g.unpermute(step.op.order.data)


def flip(step: Step[fuser.FlipOp], position: int) -> Term:
    return step.expanded.flip(*step.op.axes.data)


def reshape(step: Step[fuser.ReshapeOp], position: int) -> Term:
    return step.expanded.reshape(step.x.shape)


def resize(step: Step[fuser.SliceOp | fuser.PadOp], position: int) -> Term:
    """A slice and a pad undo each other. A fill value gets all that lies around the tensor."""
    g, widths = step.expanded, step.op.widths()
    before, after = [-first for first, _ in widths], [-last for _, last in widths]
    if position:
        is_fill = step.builder.full(step.x.shape, False, DType.BOOL)
        is_fill = is_fill.pad([-n for n in before], [-n for n in after], True)
        return g.where(is_fill).reduce("add", range(g.rank))
    if all((n.constant if n.constant is not None else 1) <= 0 for n in (*before, *after)):
        return g.crop(
            [n + last for n, last in zip(g.shape, after, strict=True)], [-n for n in before]
        )
    return g.pad(before, after)


def cat(step: Step[fuser.CatOp], position: int) -> Term:
    axis = step.op.axis.data
    lengths = [piece.shape[axis] for piece in step.operands]
    return step.expanded.slice(axis, total(lengths[:position]), total(lengths[: position + 1]))
