"""These ops move elements without changing them. A root domain says where each comes from."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from fuser_mlir.dialects.fuser.tensor_op import (
    Requirement,
    TensorOp,
    combine_axes,
    sized_axes,
    sized_axis,
)
from fuser_mlir.dialects.fuser.types import type_of
from fuser_mlir.dialects.syntax.attributes import Indices, Int, Ints, Site
from fuser_mlir.domain.axes.iter_domain import Base, Flip, IterType, broadcast_axis, resize
from fuser_mlir.domain.axes.root import RootDomain, reshape_root, root_axes
from fuser_mlir.domain.symbolic.conditions import at_most, equal
from fuser_mlir.domain.symbolic.expr import Expr, expr, product, total
from fuser_mlir.domain.tables.dtypes import Category, DType


class ViewOp(TensorOp):
    """Each element of the result is one element of the first operand, found by the root domain."""

    def check_axes(self, axes: Sequence[int], rank: int) -> None:
        for axis in axes:
            self.check_axis(axis, rank)
        if len(set(axes)) != len(axes):
            raise self.error(f"{list(axes)} names an axis twice")


@irdl_op_definition
class BroadcastOp(ViewOp):
    """Inserts broadcast axes, at the positions `axes` of the result.

    broadcast %x axes [1]
    """

    name = "fuser.broadcast"

    axes = prop_def(Ints)

    def check_operands(self) -> None:
        self.check_axes(self.axes.data, len(self.operand_type().visible) + len(self.axes.data))

    def _spread(self, axes: Sequence[Base]) -> list[Base | None]:
        old = iter(axes)
        rank = len(axes) + len(self.axes.data)
        return [None if position in self.axes.data else next(old) for position in range(rank)]

    def infer_axes(self) -> Sequence[Base]:
        return [axis or broadcast_axis(0) for axis in self._spread(self.operand_type().visible)]

    def root(self, operand: int) -> RootDomain:
        axes = root_axes(self.operand_type().shape)
        return RootDomain(axes, tuple(self._spread(axes)))


@irdl_op_definition
class SqueezeOp(ViewOp):
    """Removes broadcast axes.

    squeeze %x axes [1]
    """

    name = "fuser.squeeze"

    axes = prop_def(Ints)

    def check_operands(self) -> None:
        visible = self.operand_type().visible
        self.check_axes(self.axes.data, len(visible))
        for position in self.axes.data:
            if visible[position].kind is IterType.ITERATION and visible[position].extent != 1:
                raise self.error(f"axis {position} is not a broadcast")

    def _kept(self, axes: Sequence[Base]) -> tuple[Base, ...]:
        return tuple(axis for position, axis in enumerate(axes) if position not in self.axes.data)

    def infer_axes(self) -> Sequence[Base]:
        return self._kept(self.operand_type().visible)

    def root(self, operand: int) -> RootDomain:
        axes = root_axes(self.operand_type().shape)
        return RootDomain(axes, self._kept(axes))


@irdl_op_definition
class ExpandOp(ViewOp):
    """Gives broadcast axes the sizes in the result type.

    expand %x
    """

    name = "fuser.expand"

    def check_operands(self) -> None:
        if len(self.operand_type().visible) != len(self.type.logical):
            raise self.error("the result must have the rank of the operand")

    def infer_axes(self) -> Sequence[Base]:
        def expanded(axis: Base, size: Expr) -> Base:
            return broadcast_axis(0, size) if axis.is_broadcast else Base(0, size, axis.kind)

        return list(map(expanded, self.operand_type().visible, self.type.shape))

    def requirements(self) -> Iterator[Requirement]:
        yield from super().requirements()
        for dim, size in enumerate(self.type.shape):
            yield Requirement(at_most(0, size), f"the size of axis {dim} is negative")


@irdl_op_definition
class PermuteOp(ViewOp):
    """Reorders the axes: axis `i` of the result is axis `order[i]` of the operand.

    permute %x order [1, 0]
    """

    name = "fuser.permute"

    order = prop_def(Ints)

    def check_operands(self) -> None:
        rank = len(self.operand_type().visible)
        if sorted(self.order.data) != list(range(rank)):
            raise self.error(f"{list(self.order.data)} is not a permutation of {rank} axes")

    def infer_axes(self) -> Sequence[Base]:
        return [self.operand_type().visible[old] for old in self.order.data]

    def root(self, operand: int) -> RootDomain:
        axes = root_axes(self.operand_type().shape)
        return RootDomain(axes, tuple(axes[old] for old in self.order.data))


@irdl_op_definition
class FlipOp(ViewOp):
    """Reverses the order of the elements along `axes`.

    flip %x axes [1]
    """

    name = "fuser.flip"

    axes = prop_def(Ints)

    def check_operands(self) -> None:
        self.check_axes(self.axes.data, len(self.operand_type().visible))

    def root(self, operand: int) -> RootDomain:
        axes = root_axes(self.operand_type().shape)
        return RootDomain(axes, tuple(Flip(a) if a.position in self.axes.data else a for a in axes))


@irdl_op_definition
class ReshapeOp(ViewOp):
    """Arranges the same elements, in row-major order, in the shape of the result type.

    reshape %x
    """

    name = "fuser.reshape"

    def infer_axes(self) -> Sequence[Base]:
        visible = self.operand_type().visible
        return [
            visible[source.position]
            if isinstance(source, Base)
            and source.size == size
            and visible[source.position].is_broadcast
            else sized_axis(size)
            for source, size in zip(self.root(0).logical, self.type.shape, strict=True)
        ]

    def root(self, operand: int) -> RootDomain:
        return reshape_root(self.operand_type().shape, self.type.shape)

    def requirements(self) -> Iterator[Requirement]:
        old, new = self.operand_type().shape, self.type.shape
        for dim, size in enumerate(new):
            yield Requirement(at_most(0, size), f"the size of axis {dim} is negative")
        problem = f"the shape {list(new)} does not have the operand's number of elements"
        yield Requirement(equal(product(old), product(new)), problem)


class ResizeOp(TensorOp):
    """Adds to, or cuts from, the two ends of each axis of the first operand."""

    def widths(self) -> list[tuple[Expr, Expr]]:
        raise NotImplementedError

    def check_lengths(self, *lists: Indices) -> None:
        rank = len(self.operand_type().visible)
        if any(len(values.data) != rank for values in lists):
            raise self.error(f"needs one entry for each of the {rank} axes")

    def infer_axes(self) -> Sequence[Base]:
        def resized(axis: Base, widths: tuple[Expr, Expr]) -> Base:
            growth = total(widths)
            if widths == (0, 0):
                return axis
            if (growth.constant or 0) > 1:
                return Base(0, axis.size + growth)
            return sized_axis(axis.size + growth)

        return list(map(resized, self.operand_type().visible, self.widths()))

    def root(self, operand: int) -> RootDomain:
        if operand:
            return super().root(operand)
        axes = root_axes(self.operand_type().shape)
        logical = (resize(axis, *ends) for axis, ends in zip(axes, self.widths(), strict=True))
        return RootDomain(axes, tuple(logical))


@irdl_op_definition
class SliceOp(ResizeOp, ViewOp):
    """Takes the elements from `start` up to `stop` on each axis, within the operand's bounds.

    slice %x start [0] stop [8]
    """

    name = "fuser.slice"

    start = prop_def(Indices)
    stop = prop_def(Indices)

    def check_operands(self) -> None:
        self.check_lengths(self.start, self.stop)

    def widths(self) -> list[tuple[Expr, Expr]]:
        bounds = zip(self.start.data, self.stop.data, self.operand_type().shape, strict=True)
        return [(-start, stop - size) for start, stop, size in bounds]

    def requirements(self) -> Iterator[Requirement]:
        bounds = zip(self.start.data, self.stop.data, self.operand_type().shape, strict=True)
        for dim, (start, stop, size) in enumerate(bounds):
            for low, high in ((0, start), (start, stop), (stop, size)):
                yield Requirement(at_most(low, high), f"the bounds on axis {dim} are out of range")


@irdl_op_definition
class PadOp(ResizeOp):
    """Surrounds the first operand with the second, which has rank 0. Negative widths crop.

    pad %x, %fill before [1] after [2]
    """

    name = "fuser.pad"

    before = prop_def(Indices)
    after = prop_def(Indices)
    ARITY: ClassVar = 2

    def check_operands(self) -> None:
        self.check_lengths(self.before, self.after)
        fill = self.operand_type(1)
        if fill.visible or fill.dtype is not self.operand_type().dtype:
            raise self.error("the fill value must have rank 0 and the tensor's element type")

    def widths(self) -> list[tuple[Expr, Expr]]:
        return list(zip(self.before.data, self.after.data, strict=True))

    def requirements(self) -> Iterator[Requirement]:
        for dim, axis in enumerate(self.infer_axes()):
            yield Requirement(at_most(0, axis.size), f"axis {dim} gets a negative size")


@irdl_op_definition
class CatOp(TensorOp):
    """Joins its operands along `axis`.

    cat %a, %b axis 0
    """

    name = "fuser.cat"

    axis = prop_def(Int)
    ARITY: ClassVar = None

    def check_operands(self) -> None:
        kinds = {(len(type_of(v).visible), type_of(v).dtype) for v in self.operands}
        if len(kinds) != 1:
            raise self.error("needs one or more operands of one rank and element type")
        self.check_axis(self.axis.data, len(self.operand_type().visible))

    def _lengths(self) -> list[Expr]:
        return [type_of(operand).shape[self.axis.data] for operand in self.operands]

    def infer_axes(self) -> Sequence[Base]:
        lined_up = zip(*(type_of(operand).visible for operand in self.operands), strict=True)
        axes = [combine_axes(same) for same in lined_up]
        axes = [sized_axis(axis.size) if axis.is_broadcast else axis for axis in axes]
        axes[self.axis.data] = sized_axis(total(self._lengths()))
        return axes

    def root(self, operand: int) -> RootDomain:
        dim, lengths = self.axis.data, self._lengths()
        axes = root_axes([*self.type.shape[:dim], lengths[operand], *self.type.shape[dim + 1 :]])
        joined = resize(axes[dim], total(lengths[:operand]), total(lengths[operand + 1 :]))
        return RootDomain(axes, (*axes[:dim], joined, *axes[dim + 1 :]))

    def requirements(self) -> Iterator[Requirement]:
        first = self.operand_type().shape
        for operand in self.operands[1:]:
            for dim, size in enumerate(type_of(operand).shape):
                if dim != self.axis.data:
                    yield Requirement(equal(size, first[dim]), f"the sizes along axis {dim} differ")


@irdl_op_definition
class GatherOp(TensorOp):
    """Reads the first operand, along `axis`, at the positions in the second.

    The two have one rank, and their other axes line up as in an elementwise op. With `wrap`, a
    negative position counts from the end. Any other outside the axis is an error, whose message
    names the op, and optionally the line, that `site` gives.

        gather %x, %index axis 0 (wrap) (site "embedding" at "model.py":12:1)
    """

    name = "fuser.gather"

    axis = prop_def(Int)
    wrap = opt_prop_def(UnitAttr)
    site = opt_prop_def(Site)
    ARITY: ClassVar = 2

    def check_operands(self) -> None:
        source, index = self.operand_type(0), self.operand_type(1)
        if index.dtype.category is not Category.INTEGER:
            raise self.error(f"the index must be an integer tensor, not {index.dtype}")
        if len(source.visible) != len(index.visible):
            raise self.error("the index must have the rank of the tensor")
        self.check_axis(self.axis.data, len(source.visible))

    def infer_axes(self) -> Sequence[Base]:
        pairs = zip(self.operand_type(0).visible, self.operand_type(1).visible, strict=True)
        return [p[1] if dim == self.axis.data else combine_axes(p) for dim, p in enumerate(pairs)]

    def root(self, operand: int) -> RootDomain:
        if operand:
            return super().root(operand)
        dim, shape = self.axis.data, self.type.shape
        axes = root_axes([*shape[:dim], self.operand_type().shape[dim], *shape[dim + 1 :]])
        return RootDomain(axes, (*axes[:dim], None, *axes[dim + 1 :]))


@irdl_op_definition
class SlicesOp(TensorOp):
    """Takes `length` rows of the first operand from each of the starts in the second.

    The result is `[starts, length, ...]`. A start is clamped to the rows, and past them are zeros.

        slices %x, %starts length 128
    """

    name = "fuser.slices"

    length = prop_def(Int)
    ARITY: ClassVar = 2

    def check_operands(self) -> None:
        source, starts = self.operand_type(0), self.operand_type(1)
        if starts.dtype is not DType.I32 or len(starts.visible) != 1:
            raise self.error("the starts must be a vector of i32")
        if not source.visible or self.length.data < 1:
            raise self.error("takes at least one row of a tensor")

    def infer_dtype(self) -> DType:
        return self.operand_type().dtype

    def infer_axes(self) -> Sequence[Base]:
        rest = self.operand_type(0).visible[1:]
        return [*self.operand_type(1).visible, *sized_axes([expr(self.length.data)]), *rest]

    def root(self, operand: int) -> RootDomain:
        axes = root_axes(self.operand_type(operand).shape)
        others = [None] * (len(self.type.logical) - 1)
        return RootDomain(axes, (*axes, *others) if operand else (None, None, *axes[1:]))
