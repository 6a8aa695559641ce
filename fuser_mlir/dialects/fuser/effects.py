"""These ops change something outside the fusion: an input, or the random number generator."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.ir import BlockArgument, SSAValue
from xdsl.irdl import irdl_op_definition, result_def

from fuser_mlir.dialects.fuser.tensor_op import TensorOp
from fuser_mlir.dialects.fuser.types import ScalarType, TensorType
from fuser_mlir.dialects.syntax.keyword_op import KeywordOp
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError


@irdl_op_definition
class UpdateOp(TensorOp):
    """Writes the first operand over the second, an input, once all ops have read the old values.

    The result stands for the write. It is an output of the fusion without being returned.
    """

    name = "fuser.update"

    ARITY: ClassVar = 2

    @property
    def target(self) -> SSAValue:
        return self.operands[1]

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

    def infer_axes(self) -> Sequence[Base]:
        return self.operand_type(1).visible


@irdl_op_definition
class DrawOp(KeywordOp):
    """Takes a seed and an offset from the caller's generator, and advances it.

    The host does this, so to the tensor ops the results are like inputs.
    """

    name = "fuser.draw"

    seed = result_def(ScalarType)
    offset = result_def(ScalarType)

    def verify_(self) -> None:
        if set(self.result_types) != {ScalarType.of(DType.I64)}:
            raise FuserError("fuser.draw gives two !fuser.scalar<i64>")
