"""These ops change something outside the fusion: an input, or the random number generator."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import BlockArgument, SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, result_def, traits_def
from xdsl.traits import MemoryWriteEffect

from fuser_mlir.dialects.fuser.scatter import ATOMIC_TYPES
from fuser_mlir.dialects.fuser.tensor_op import Requirement, TensorOp, stored_axis
from fuser_mlir.dialects.fuser.types import ScalarType, TensorType, type_of
from fuser_mlir.dialects.syntax.attributes import Ints
from fuser_mlir.dialects.syntax.keyword_op import KeywordOp
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.axes.root import RootDomain, root_axes
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError


class UpdateOp(TensorOp):
    """Writes the first operand over the second, an input, once all ops have read the old values.

    The result stands for the write. It is an output of the fusion without being returned.
    """

    traits = traits_def(MemoryWriteEffect())

    @property
    def target(self) -> SSAValue:
        return self.operands[1]

    @property
    def positions_read(self) -> list[int]:
        """Returns the position of each operand but the target."""
        return [0, *range(2, len(self.operands))]

    def check_operands(self) -> None:
        value, target = self.operand_type(0), self.operand_type(1)
        if not isinstance(self.target, BlockArgument) or not isinstance(target, TensorType):
            raise self.error("only a tensor that is an input, and not is_cpu, can be overwritten")
        if any(axis.expanded is not None for axis in target.visible):
            raise self.error("an expanded input cannot be overwritten: its elements share memory")
        if value.dtype is not target.dtype:
            raise self.error(f"the value must have the type {target.dtype}, not {value.dtype}")
        if len(value.visible) not in (0, len(target.visible)):
            raise self.error(f"the value must have the input's rank {len(target.visible)}")
        others = (use.operation for use in self.target.uses if use.index == 1)
        if any(isinstance(other, UpdateOp) and other is not self for other in others):
            raise self.error("the input is overwritten twice")
        if any(isinstance(use.operation, TensorOp) for use in self.result.uses):
            raise self.error("no op may read the result: read the value instead")


@irdl_op_definition
class UpdateAllOp(UpdateOp):
    """Writes the value over every element of the input, after all ops have read the input.

    update %value, %input
    """

    name = "fuser.update"

    ARITY: ClassVar = 2

    def infer_axes(self) -> Sequence[Base]:
        return self.operand_type(1).visible


@irdl_op_definition
class UpdateAtOp(UpdateOp):
    """Writes the first operand into a part of the second, and touches nothing else of it.

    A further operand for each of `axes` lines up with the value, and has the positions along that
    axis. An element with a position outside its axis is not written. No two may go to one place,
    unless they are added to it, which is atomic. The result has the value's shape.

        update_at %value, %input, %index axes [1] (adds)
    """

    name = "fuser.update_at"

    axes = prop_def(Ints)
    adds = opt_prop_def(UnitAttr)
    ARITY: ClassVar = None

    def check_operands(self) -> None:
        axes = self.axes.data
        if not axes or len(self.operands) != 2 + len(axes) or len(set(axes)) < len(axes):
            raise self.error("takes a value, an input, and an index for each of its distinct axes")
        super().check_operands()
        rank = len(self.operand_type(1).visible)
        if any(len(type_of(operand).visible) != rank for operand in self.operands):
            raise self.error(f"the value and the indices must have the input's rank {rank}")
        for axis, index in zip(axes, self.operands[2:], strict=True):
            self.check_axis(axis, rank)
            if (dtype := type_of(index).dtype) is not DType.I64:
                raise self.error(f"an index must have the type {DType.I64}, not {dtype}")
        if self.adds and (dtype := self.operand_type().dtype) not in ATOMIC_TYPES:
            raise self.error(f"cannot add atomically in {dtype}")

    def infer_axes(self) -> Sequence[Base]:
        return list(map(stored_axis, self.operand_type().visible))

    def root(self, operand: int) -> RootDomain:
        """No axis of the input is an axis of the result."""
        if operand != 1:
            return super().root(operand)
        shape = self.operand_type(1).shape
        return RootDomain(root_axes(shape), (None,) * len(shape))

    def requirements(self) -> Iterator[Requirement]:
        yield from super().requirements()
        pairs = zip(self.type.shape, self.operand_type(1).shape, strict=True)
        for dim, (size, limit) in enumerate(pairs):
            if dim not in self.axes.data:
                problem = f"the value is larger than the input along axis {dim}"
                yield Requirement(at_most(size, limit), problem)


@irdl_op_definition
class DrawOp(KeywordOp):
    """Takes a seed and an offset from the caller's generator, and advances it.

    The host does this, so to the tensor ops the results are like inputs. Each is a
    `!fuser.scalar<i64>`.

        draw
    """

    name = "fuser.draw"

    seed = result_def(ScalarType)
    offset = result_def(ScalarType)

    def verify_(self) -> None:
        if set(self.result_types) != {ScalarType.of(DType.I64)}:
            raise FuserError("fuser.draw gives two !fuser.scalar<i64>")
