"""Lets derivatives be written as formulas: a `Term` is a tensor whose operators build ops.

A gradient has the rank of its tensor, but stays a broadcast along the axes where it does not vary,
as that of a sum does. Elementwise ops take it so, and any other rule expands it first.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.matching import elementwise
from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.fuser import TensorOp, type_of
from fuser_mlir.dialects.fuser.tensor_op import sized_axes
from fuser_mlir.dialects.inspection import signature
from fuser_mlir.dialects.syntax.attributes import Literal
from fuser_mlir.domain.axes.iter_domain import Base, IterType
from fuser_mlir.domain.symbolic.conditions import equal
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, IntLike, expr
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.domain.tables.conversion import convert_number
from fuser_mlir.domain.tables.dtypes import DType, Number


class Builder:
    """Appends ops to a function. An op that it has built before is not built again."""

    def __init__(self, function: FuncOp, sizes: Sizes, before: Operation | None = None) -> None:
        end = before or function.get_return_op()
        assert end is not None
        self.sizes, self._end = sizes, InsertPoint.before(end)
        self.origin: Operation = before or function
        """New ops get the location of this op."""
        self.built: dict[Hashable, TensorOp] = {}

    def add(self, op: TensorOp) -> Term:
        first = self.built.setdefault((*signature(op), *op.operands), op)
        if first is op:
            op.location = self.origin.location
            Rewriter.insert_op(op, self._end)
        else:
            op.erase()
        return Term(self, first.result)

    def redo(self, op: TensorOp, operands: Sequence[SSAValue]) -> Sequence[SSAValue]:
        """Builds an op again, on operands of the same types."""
        new = type(op).create(
            operands=operands, result_types=op.result_types, properties=dict(op.properties)
        )
        return self.add(new).siblings

    def constant(self, number: Number, dtype: DType) -> Term:
        value = Literal.spell(convert_number(number, dtype))
        return self.add(fuser.ConstantOp.make((), dtype, value=value))

    def size(self, size: IntLike, dtype: DType = DType.I64) -> Term:
        if (number := expr(size).constant) is not None:
            return self.constant(number, dtype)
        return self.add(fuser.SizeOp.make((), DType.I64, value=size)).cast(dtype)

    def full(self, shape: Sequence[Expr], number: Number, dtype: DType) -> Term:
        fill = self.constant(number, dtype).value
        return self.add(fuser.FullOp.make([fill], dtype, sized_axes(shape)))

    def positions(self, length: Expr, axis: int, rank: int) -> Term:
        """Counts along one axis. The others are broadcasts."""
        count = self.add(fuser.IotaOp.make((), DType.I64, sized_axes([length])))
        return count.broadcast(other for other in range(rank) if other != axis)

    def apply(self, name: str, *operands: Operand) -> Term:
        """Builds an elementwise op. Numbers become constants of the last tensor's type."""
        dtype = [x for x in operands if isinstance(x, Term)][-1].dtype
        values = [(x if isinstance(x, Term) else self.constant(x, dtype)).value for x in operands]
        return self.add(fuser.ELEMENTWISE_OPS[name].make(values))

    def stretches(self, axis: Base, size: Expr) -> bool:
        """Returns whether an axis is repeated to line up with one of this size."""
        if axis.kind is IterType.SYMBOLIC:
            return not self.sizes.holds(equal(axis.size, size), if_unknown=True)
        return axis.size == 1 and size != 1


def _operator(name: str, is_reflected: bool = False) -> Any:
    def method(self: Term, other: Operand) -> Term:
        return self.builder.apply(name, *((other, self) if is_reflected else (self, other)))

    return method


class Term:
    def __init__(self, builder: Builder, value: SSAValue) -> None:
        self.builder, self.value, self.op = builder, value, value.owner
        self.axes, self.shape = type_of(value).visible, type_of(value).shape
        self.dtype, self.rank = type_of(value).dtype, len(self.axes)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul")
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    equals, differs = _operator("eq"), _operator("ne")

    def __neg__(self) -> Term:
        return self.apply("neg")

    def apply(self, name: str, *others: Operand) -> Term:
        return self.builder.apply(name, self, *others)

    def where(self, condition: Term, otherwise: Operand = 0) -> Term:
        return self.builder.apply("where", condition, self, otherwise)

    @property
    def siblings(self) -> Sequence[SSAValue]:
        assert isinstance(self.op, TensorOp)
        return self.op.results

    def operand(self) -> Term:
        """Returns the first operand of the op that computes this."""
        assert isinstance(self.op, TensorOp)
        return Term(self.builder, self.op.operands[0])

    def _unary(self, kind: type[TensorOp], shape: Sequence[Expr] = (), **values: Any) -> Term:
        return self.builder.add(kind.make([self.value], None, sized_axes(shape), **values))

    def cast(self, dtype: DType) -> Term:
        if dtype is self.dtype:
            return self
        return self.builder.add(fuser.CastOp.make([self.value], dtype))

    def widened(self) -> Term:
        return self.cast(self.dtype.for_math)

    def copy(self) -> Term:
        return self._unary(fuser.CopyOp)

    def broadcast(self, axes: Iterable[int]) -> Term:
        new = tuple(axes)
        return self._unary(fuser.BroadcastOp, axes=new) if new else self

    def squeeze(self, axes: Iterable[int]) -> Term:
        gone = tuple(axes)
        if isinstance(self.op, fuser.BroadcastOp) and self.op.axes.data == gone:
            return self.operand()
        return self._unary(fuser.SqueezeOp, axes=gone) if gone else self

    def expand(self, shape: Sequence[Expr]) -> Term:
        pairs = zip(self.axes, shape, strict=True)
        sizes = tuple(n if self.builder.stretches(axis, n) else axis.size for axis, n in pairs)
        return self if sizes == self.shape else self._unary(fuser.ExpandOp, sizes)

    def permute(self, order: Iterable[int]) -> Term:
        new = tuple(order)
        if isinstance(self.op, fuser.PermuteOp):
            return self.operand().permute(self.op.order.data[axis] for axis in new)
        return self if new == tuple(range(self.rank)) else self._unary(fuser.PermuteOp, order=new)

    def unpermute(self, order: Sequence[int]) -> Term:
        return self.permute(map(order.index, range(self.rank)))

    @property
    def transposed(self) -> Term:
        return self.permute([*range(self.rank - 2), self.rank - 1, self.rank - 2])

    def reshape(self, shape: Sequence[Expr]) -> Term:
        return self if tuple(shape) == self.shape else self._unary(fuser.ReshapeOp, shape)

    def flip(self, *axes: int) -> Term:
        return self._unary(fuser.FlipOp, axes=axes)

    def slice(self, axis: int, start: IntLike, stop: IntLike) -> Term:
        starts = with_size([ZERO] * self.rank, axis, start)
        return self.crop(with_size(self.shape, axis, stop), starts)

    def crop(self, stops: Sequence[Expr], starts: Sequence[Expr] = ()) -> Term:
        first = tuple(starts) or (ZERO,) * self.rank
        if tuple(stops) == self.shape and all(start == 0 for start in first):
            return self
        return self._unary(fuser.SliceOp, start=first, stop=tuple(stops))

    def pad(self, before: Sequence[Expr], after: Sequence[Expr], fill: Number = 0) -> Term:
        if all(width == 0 for width in (*before, *after)):
            return self
        operands = [self.value, self.builder.constant(fill, self.dtype).value]
        op = fuser.PadOp.make(operands, before=tuple(before), after=tuple(after))
        return self.builder.add(op)

    def shifted(self, axis: int, steps: int, fill: Number) -> Term:
        """Moves the elements towards higher positions, or for negative steps towards lower ones."""
        before, after = (with_size([ZERO] * self.rank, axis, n) for n in (steps, -steps))
        return self.pad(before, after, fill)

    def gather(self, index: Term, axis: int, **options: Any) -> Term:
        op = fuser.GatherOp.make([self.value, index.value], axis=axis, **options)
        return self.builder.add(op)

    def scatter(self, index: Term, values: Term, axis: int, **options: Any) -> Term:
        operands = [self.value, index.value, values.value]
        return self.builder.add(fuser.ScatterOp.make(operands, axis=axis, **options))

    def reduce(self, combiner: str, axes: Iterable[int]) -> Term:
        reduced, x = set(axes), self.widened()
        if not reduced:
            return x
        logical = [
            Base(dim, axis.size, IterType.REDUCTION) if dim in reduced else axis
            for dim, axis in enumerate(x.axes)
        ]
        return self.builder.add(fuser.ReduceOp.make([x.value], None, logical, combiner=combiner))

    def sum(self, axes: Iterable[int]) -> Term:
        """Sums along the axes, which stay as broadcasts."""
        summed = sorted(axes)
        return self.reduce("add", summed).broadcast(summed) if summed else self

    def sum_to(self, operand: Term, shape: Sequence[Expr]) -> Term:
        """Adds up the gradient of an operand that was repeated to take the shape."""
        axes = range(len(shape))
        if operand.rank:
            axes = [dim for dim in axes if self.builder.stretches(operand.axes[dim], shape[dim])]
        if not axes:
            return self
        if elementwise(self.value, "neg"):  # later passes then see what is summed
            return -self.operand().sum_to(operand, shape)
        sizes = [shape[dim] if dim in axes else size for dim, size in enumerate(self.shape)]
        total = self.expand(sizes).reduce("add", axes)
        return total.broadcast(axes) if operand.rank else total


Operand = Term | Number


def with_size(shape: Sequence[Expr], axis: int, size: IntLike) -> list[Expr]:
    return [*shape[:axis], expr(size), *shape[axis + 1 :]]
