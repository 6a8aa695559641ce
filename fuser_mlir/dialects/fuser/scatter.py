"""Scatters write values at the positions in an index tensor."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from fuser_mlir.dialects.fuser.accumulating import AccumulatingOp
from fuser_mlir.dialects.fuser.standalone import AlongAxisOp
from fuser_mlir.dialects.fuser.tensor_op import Requirement, TensorOp
from fuser_mlir.dialects.syntax.attributes import Int, Site, Word
from fuser_mlir.domain.axes.iter_domain import Base, IterType
from fuser_mlir.domain.axes.root import RootDomain, root_axes
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import Expr, product
from fuser_mlir.domain.tables.dtypes import Category, DType

SCATTER_COMBINERS = ("add", "mul", "max", "min")
ATOMIC_TYPES = (DType.I32, DType.I64, DType.F32, DType.F64)


@irdl_op_definition
class ScatterOp(AlongAxisOp):
    """Gives `%x`, with the values written along `axis` at the positions in `%index`.

    It loops over the index's shape. The values have rank 0, or are at least that large. Of several
    for one place the last wins. With the `combiner` `add`, `mul`, `max` or `min`, all are combined
    with the old value, in the same order on every run unless `atomic`. A position outside the axis
    is an error, about `site`.

        scatter %x, %index, %values axis 0 (combiner add) (atomic) (site "scatter")
    """

    name = "fuser.scatter"

    axis = prop_def(Int)  # again, so that it prints first
    combiner = opt_prop_def(Word)
    atomic = opt_prop_def(UnitAttr)
    """Allows floats to be added or multiplied in an order that differs from run to run."""
    site = opt_prop_def(Site)
    ARITY: ClassVar = 3

    @property
    def loop_shape(self) -> tuple[Expr, ...]:
        return self.operand_type(1).shape

    def check_operands(self) -> None:
        _check_operands(self, self.axis.data)
        if self.combiner:
            _check_combiner(self, self.combiner.data)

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


@irdl_op_definition
class ScatterIntoOp(AccumulatingOp):
    """Combines values atomically into the memory of its first operand, which becomes the result's.

    It is a reduction over the index tensor. So the result type lists the first operand's axes, and
    then the index's as `red` axes, and only those have loops. The values line up with the index. An
    earlier kernel writes the first operand, and nothing else reads it. With `bins`, each block
    first combines its `i32` values in that many cells of shared memory.

        scatter_into add %x, %index, %values axis 0 (bins 256) (site "scatter")
    """

    name = "fuser.scatter_into"

    combiner = prop_def(Word)
    axis = prop_def(Int)
    bins = opt_prop_def(Int)
    """Each block then combines its values in this many `i32` cells of shared memory first."""
    site = opt_prop_def(Site)
    LEAD: ClassVar = "combiner"
    ARITY: ClassVar = 3

    def check_operands(self) -> None:
        _check_operands(self, self.axis.data)
        _check_combiner(self, self.combiner.data)
        if any(axis.expanded is not None for axis in self.operand_type().visible):
            raise self.error("the tensor needs memory for each element")
        if self.bins and (self.bins.data < 1 or self.operand_type().dtype is not DType.I32):
            raise self.error("there must be at least one bin, and bins hold only i32")

    def infer_axes(self) -> Sequence[Base]:
        loops = (Base(0, size, IterType.REDUCTION) for size in self.operand_type(1).shape)
        return [*self.operand_type().visible, *loops]

    def root(self, operand: int) -> RootDomain:
        unrelated = (None,) * len(self.operand_type().visible)
        if not self.operand_type(operand).visible:
            return RootDomain((), unrelated * 2)
        axes = root_axes(self.operand_type(min(operand, 1)).shape)
        return RootDomain(axes, (*unrelated, *axes) if operand else (*axes, *unrelated))

    def requirements(self) -> Iterator[Requirement]:
        yield from super().requirements()
        if self.bins:
            fits = at_most(product(self.operand_type().shape), self.bins.data)
            yield Requirement(fits, "the tensor has more elements than there are bins")
        pairs = zip(self.operand_type(1).shape, self.operand_type().shape, strict=True)
        for dim, (size, limit) in enumerate(pairs):
            if dim != self.axis.data:
                problem = f"the index is larger than the tensor along axis {dim}"
                yield Requirement(at_most(size, limit), problem)


def _check_operands(op: TensorOp, axis: int) -> None:
    target, index, values = map(op.operand_type, range(3))
    op.check_axis(axis, len(target.visible))
    if index.dtype.category is not Category.INTEGER:
        raise op.error(f"the index must be an integer tensor, not {index.dtype}")
    if len(index.visible) != len(target.visible):
        raise op.error("the index must have the rank of the tensor")
    if len(values.visible) not in (0, len(target.visible)):
        raise op.error("the values must have the rank of the tensor, or rank 0")
    if values.dtype is not target.dtype:
        raise op.error(f"the values must have the type {target.dtype}, not {values.dtype}")


def _check_combiner(op: TensorOp, combiner: str) -> None:
    if combiner not in SCATTER_COMBINERS:
        raise op.error(f"the combiner must be one of {', '.join(SCATTER_COMBINERS)}")
    if (dtype := op.operand_type().dtype) not in ATOMIC_TYPES:
        raise op.error(f"cannot {combiner} in {dtype}: cast the operands first")
