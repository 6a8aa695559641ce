"""Ops that end a segment, because no element of their result can be computed on its own."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from fuser_mlir.dialects.fuser.tensor_op import Requirement, TensorOp, sized_axis
from fuser_mlir.dialects.syntax.attributes import Int, Site, Word
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.axes.root import RootDomain, root_axes
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.tables.dtypes import Category, DType
from fuser_mlir.domain.tables.op_table import COMBINERS

SCAN_COMBINERS = ("add", "mul", "max", "min")
SCATTER_COMBINERS = ("add", "max")


class StandaloneOp(TensorOp):
    """The only output of its segment. Whatever reads the result runs in a later one."""


def stored_axis(axis: Base) -> Base:
    """The axis with a place in memory for each index, which an expanded broadcast lacks."""
    return sized_axis(axis.size) if axis.is_broadcast else axis


class AlongAxisOp(StandaloneOp):
    """Treats each line of the first operand along `axis` as a whole."""

    axis = prop_def(Int)

    def check_operands(self) -> None:
        self.check_axis(self.axis.data, len(self.operand_type().visible))

    def infer_axes(self) -> Sequence[Base]:
        return [stored_axis(axis) for axis in self.operand_type().visible]

    def root(self, operand: int) -> RootDomain:
        """The other axes line up. The result's index along `axis` says nothing of the operand's."""
        axes = root_axes(self.operand_type(operand).shape)
        if not axes:
            return super().root(operand)
        return RootDomain(axes, tuple(None if a.position == self.axis.data else a for a in axes))


@irdl_op_definition
class ScanOp(AlongAxisOp):
    """Each element combined with all before it along `axis`. Reduced floats combine in f32."""

    name = "fuser.scan"

    combiner = prop_def(Word)
    LEAD: ClassVar = "combiner"

    def check_operands(self) -> None:
        super().check_operands()
        if self.combiner.data not in SCAN_COMBINERS:
            raise self.error(f"the combiner must be one of {', '.join(SCAN_COMBINERS)}")
        dtype = self.operand_type().dtype
        if dtype.category not in COMBINERS[self.combiner.data].categories:
            raise self.error(f"is not defined for {dtype}")


@irdl_op_definition
class ArgsortOp(AlongAxisOp):
    """The positions along `axis` in the order of their values, or as many as the result holds.

    Equal values keep their order, and NaN is the largest value.
    """

    name = "fuser.argsort"

    axis = prop_def(Int)  # again, so that it prints first
    descending = opt_prop_def(UnitAttr)

    def check_operands(self) -> None:
        super().check_operands()
        if len(self.type.logical) != len(self.operand_type().visible):
            raise self.error("the result must have the rank of the operand")
        if self.operand_type().dtype.category is Category.COMPLEX:
            raise self.error("complex numbers have no order")

    def infer_axes(self) -> Sequence[Base]:
        axes, kept = list(super().infer_axes()), self.type.shape[self.axis.data]
        if kept != axes[self.axis.data].size:
            axes[self.axis.data] = sized_axis(kept)
        return axes

    def infer_dtype(self) -> DType:
        return DType.I64

    def requirements(self) -> Iterator[Requirement]:
        kept, size = self.type.shape[self.axis.data], self.operand_type().shape[self.axis.data]
        yield Requirement(at_most(0, kept), "k is negative")
        yield Requirement(at_most(kept, size), f"k exceeds the size of axis {self.axis.data}")


@irdl_op_definition
class ScatterOp(AlongAxisOp):
    """The first operand, with the third written along `axis` at the positions in the second.

    It loops over the index tensor's shape. The values have rank 0, or are at least that large.
    Of several for one place the last wins; with a `combiner`, all are combined with the old value.
    A position outside the axis is an error, about `site`.
    """

    name = "fuser.scatter"

    axis = prop_def(Int)  # again, so that it prints first
    combiner = opt_prop_def(Word)
    site = opt_prop_def(Site)
    ARITY: ClassVar = 3

    @property
    def loop_shape(self) -> tuple[Expr, ...]:
        return self.operand_type(1).shape

    def check_operands(self) -> None:
        super().check_operands()
        target, index, values = map(self.operand_type, range(3))
        if index.dtype.category is not Category.INTEGER:
            raise self.error(f"the index must be an integer tensor, not {index.dtype}")
        if len(index.visible) != len(target.visible):
            raise self.error("the index must have the rank of the tensor")
        if len(values.visible) not in (0, len(target.visible)):
            raise self.error("the values must have the rank of the tensor, or rank 0")
        if values.dtype is not target.dtype:
            raise self.error(f"the values must have the type {target.dtype}, not {values.dtype}")
        if self.combiner and self.combiner.data not in SCATTER_COMBINERS:
            raise self.error(f"the combiner must be one of {', '.join(SCATTER_COMBINERS)}")
        if self.combiner and target.dtype not in (DType.I32, DType.I64):
            raise self.error("only integers combine, since the order is not fixed")

    def root(self, operand: int) -> RootDomain:
        """No axis of the index or of the values is an axis of the result."""
        axes = root_axes(self.operand_type(operand).shape)
        return RootDomain(axes, (None,) * len(self.type.logical) if operand else axes)

    def requirements(self) -> Iterator[Requirement]:
        for what, position in (("tensor", 0), ("values", 2)):
            for dim, size in enumerate(self.operand_type(position).shape):
                if position or dim != self.axis.data:
                    problem = f"the index is larger than the {what} along axis {dim}"
                    yield Requirement(at_most(self.loop_shape[dim], size), problem)
