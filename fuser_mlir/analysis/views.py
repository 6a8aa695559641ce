"""Finds the outputs that are only strided views of a tensor that is in memory anyway."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import BlockArgument, SSAValue

from fuser_mlir.dialects.fuser import SlicesOp, ViewOp, domain_of
from fuser_mlir.domain.axes import layout
from fuser_mlir.domain.axes.iter_domain import Flip, IterDomain, Merge, Resize, Split, history
from fuser_mlir.domain.symbolic.conditions import equal
from fuser_mlir.domain.symbolic.expr import ZERO, Expr
from fuser_mlir.domain.symbolic.sizes import Sizes, stride_symbol


class StridedView(NamedTuple):
    """This says where a view's elements lie, counted from the first element of its source."""

    strides: tuple[Expr, ...]
    offset: Expr = ZERO


def view_chain(value: SSAValue) -> tuple[SSAValue, list[ViewOp]]:
    """Returns the tensor behind the view ops that end in `value`, and those ops in order."""
    ops: list[ViewOp] = []
    while isinstance(value.owner, ViewOp):
        ops.append(value.owner)
        value = value.owner.operands[0]
    return value, ops[::-1]


def strided_view(source: SSAValue, ops: Sequence[ViewOp], sizes: Sizes) -> StridedView | None:
    """Locates the result of `ops` in the memory of `source`, if strides can describe it."""
    if isinstance(source, BlockArgument):
        strides = layout.strides(
            domain_of(source), lambda axis, _: stride_symbol(source.index, axis)
        )
    else:
        strides = layout.strides(domain_of(source))
    return seen_through(StridedView(strides), ops, sizes)


def seen_through(
    source: StridedView, ops: Sequence[ViewOp | SlicesOp], sizes: Sizes
) -> StridedView | None:
    found: StridedView | None = source
    for op in ops:
        found = found and _through(op, found, sizes)
    return found


def _through(op: ViewOp | SlicesOp, operand: StridedView, sizes: Sizes) -> StridedView | None:
    if isinstance(op, SlicesOp):  # each slice starts some whole number of rows further on
        return operand._replace(strides=(operand.strides[0], *operand.strides))
    root, offset = op.root(0), operand.offset
    lined_up = zip(root.axes, op.operand_type().visible, operand.strides, strict=True)
    step: dict[IterDomain | None, Expr] = {None: ZERO}
    step |= {
        axis: ZERO if operand_axis.is_broadcast else stride
        for axis, operand_axis, stride in lined_up
    }
    for axis in history(axis for axis in root.logical if axis is not None):
        match axis:
            case Flip():  # no stride is negative
                return None
            case Resize():
                step[axis] = step[axis.source]
                offset -= axis.left * step[axis]
            case Split():
                step[axis] = step[axis.source] * (1 if axis.is_inner else axis.inner_extent)
            case Merge():
                step[axis] = step[axis.inner]
                is_one_run = equal(step[axis.outer], step[axis] * axis.inner.extent)
                if not sizes.holds(is_one_run, if_unknown=False):
                    return None
    return StridedView(tuple(step[axis] for axis in root.logical), offset)
