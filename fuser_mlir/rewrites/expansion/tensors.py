"""Gives the expansions a short way to build tensor ops whose axes are already settled."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.fuser import TensorOp, TensorType, type_of
from fuser_mlir.dialects.fuser.tensor_op import sized_axes
from fuser_mlir.domain.axes.iter_domain import Base, IterType
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, IntLike, ceildiv, expr
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.domain.tables.dtypes import DType, Number
from fuser_mlir.domain.tables.op_table import COMBINERS
from fuser_mlir.rewrites.concretize import settle
from fuser_mlir.rewrites.patterns import Rewrite
from fuser_mlir.rewrites.retyping import replace_axes
from fuser_mlir.target.device import Device

State = list[SSAValue]
"""A state is a tuple of tensors of one shape."""


def shape_of(x: SSAValue) -> list[Expr]:
    return list(type_of(x).shape)


def dtype_of(x: SSAValue) -> DType:
    return type_of(x).dtype


class Tensors:
    def __init__(self, rewrite: Rewrite, sizes: Sizes, device: Device) -> None:
        self.rewrite, self.sizes, self.device = rewrite, sizes, device

    def __call__(self, name: str, *operands: SSAValue | Number) -> SSAValue:
        return self.rewrite.apply(name, *operands)

    def after(self, x: SSAValue) -> "Tensors":
        """Returns a builder whose ops go directly behind the definition of a tensor."""
        rewriter, owner = PatternRewriter(self.rewrite.op), x.owner
        is_op = isinstance(owner, Operation)
        rewriter.insertion_point = (
            InsertPoint.after(owner) if is_op else InsertPoint.at_start(owner)
        )
        return Tensors(Rewrite(self.rewrite.op, rewriter), self.sizes, self.device)

    def add(self, op: TensorOp) -> SSAValue:
        axes = op.type.logical
        if any(axis.kind is IterType.SYMBOLIC for axis in axes):
            replace_axes(op.result, [settle(axis, self.sizes) for axis in axes])
        return self.rewrite.insert(op)

    def add_all(self, op: TensorOp) -> State:
        self.add(op)
        return list(op.results)

    def like(self, x: SSAValue, model: SSAValue) -> SSAValue:
        """Returns `x` with exactly the axes of a tensor of the same shape."""
        axes = type_of(model).visible
        if type_of(x).visible == axes:
            return x
        return self.add(fuser.CopyOp.of([x], [TensorType.of(axes, dtype_of(x))]))

    def cast(self, x: SSAValue, dtype: DType) -> SSAValue:
        return x if dtype_of(x) is dtype else self.add(fuser.CastOp.make([x], dtype))

    def bitcast(self, x: SSAValue, dtype: DType) -> SSAValue:
        return self.add(fuser.BitcastOp.make([x], dtype))

    def boundary(self, x: SSAValue) -> SSAValue:
        return self.add(fuser.SegmentSetOp.make([x]))

    def size(self, value: Expr, dtype: DType) -> SSAValue:
        return self.cast(self.add(fuser.SizeOp.make((), DType.I64, value=value)), dtype)

    def full(self, shape: Sequence[Expr], value: Number, dtype: DType) -> SSAValue:
        fill = self.rewrite.constant(value, dtype)
        return self.add(fuser.FullOp.make([fill], dtype, sized_axes(shape)))

    def positions(self, length: IntLike, axis: int, rank: int, dtype: DType) -> SSAValue:
        """Counts along one axis. The others are broadcasts."""
        count = self.add(fuser.IotaOp.make((), DType.I64, sized_axes([expr(length)])))
        return self.broadcast(self.cast(count, dtype), *(a for a in range(rank) if a != axis))

    def broadcast(self, x: SSAValue, *axes: int) -> SSAValue:
        return self.add(fuser.BroadcastOp.make([x], axes=axes)) if axes else x

    def squeeze(self, x: SSAValue, axis: int) -> SSAValue:
        return self.add(fuser.SqueezeOp.make([x], axes=(axis,)))

    def expand(self, x: SSAValue, shape: Sequence[Expr]) -> SSAValue:
        if shape_of(x) == list(shape):
            return x
        return self.add(fuser.ExpandOp.make([x], None, sized_axes(shape)))

    def move_axis(self, x: SSAValue, source: int, target: int) -> SSAValue:
        order = [axis for axis in range(len(shape_of(x))) if axis != source]
        order.insert(target, source)
        return x if source == target else self.add(fuser.PermuteOp.make([x], order=tuple(order)))

    def split(self, x: SSAValue, axis: int, outer: IntLike, inner: IntLike) -> SSAValue:
        shape = shape_of(x)
        shape[axis : axis + 1] = expr(outer), expr(inner)
        return self.add(fuser.ReshapeOp.make([x], None, sized_axes(shape)))

    def merge(self, x: SSAValue, axis: int) -> SSAValue:
        """Merges an axis with the next."""
        shape = shape_of(x)
        shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        return self.add(fuser.ReshapeOp.make([x], None, sized_axes(shape)))

    def slice(self, x: SSAValue, axis: int, start: IntLike, stop: IntLike) -> SSAValue:
        stops = shape_of(x)
        if start == 0 and stop == stops[axis]:
            return x
        starts = [ZERO] * len(stops)
        starts[axis], stops[axis] = expr(start), expr(stop)
        return self.add(fuser.SliceOp.make([x], start=tuple(starts), stop=tuple(stops)))

    def pad(
        self, x: SSAValue, axis: int, before: IntLike, after: IntLike, fill: Number
    ) -> SSAValue:
        def widths(width: IntLike) -> tuple[Expr, ...]:
            return tuple(expr(width) if a == axis else ZERO for a in range(len(shape_of(x))))

        if before == 0 and after == 0:
            return x
        operands = [x, self.rewrite.constant(fill, dtype_of(x))]
        return self.add(fuser.PadOp.make(operands, before=widths(before), after=widths(after)))

    def chunks(self, x: SSAValue, axis: int, length: int, fill: Number) -> SSAValue:
        """Splits an axis into two, the inner one of `length`, and fills up the last chunk."""
        size = shape_of(x)[axis]
        count = ceildiv(size, length)
        return self.split(self.pad(x, axis, 0, count * length - size, fill), axis, count, length)

    def gather(self, x: SSAValue, index: SSAValue, axis: int, **options: Any) -> SSAValue:
        return self.add(fuser.GatherOp.make([x, index], axis=axis, **options))

    def reduce(self, combiner: str, state: State, *axes: int, approx: bool = False) -> State:
        logical = [
            Base(dim, axis.size, IterType.REDUCTION) if dim in axes else axis
            for dim, axis in enumerate(type_of(state[0]).visible)
        ]
        width = COMBINERS[combiner].width
        return self.add_all(
            fuser.ReduceOp.make(state, None, logical, width, combiner=combiner, approx=approx)
        )

    def scan(self, combiner: str, state: State, axis: int, period: int | None = None) -> State:
        options = {"combiner": combiner, "axis": axis, "period": period}
        return self.add_all(fuser.ScanOp.make(state, None, (), len(state), **options))

    def sort(self, state: State, axis: int, **options: Any) -> State:
        return self.add_all(fuser.SortOp.make(state, None, (), len(state), axis=axis, **options))
