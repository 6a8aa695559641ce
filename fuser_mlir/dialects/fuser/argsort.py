"""The sort that users write. `expand-ops` expresses it by `fuser.sort`."""

from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from fuser_mlir.dialects.fuser.standalone import AlongAxisOp
from fuser_mlir.dialects.fuser.tensor_op import Requirement, sized_axis
from fuser_mlir.dialects.syntax.attributes import Int
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.tables.dtypes import Category, DType


@irdl_op_definition
class ArgsortOp(AlongAxisOp):
    """Gives the positions along `axis` in the order of their values, or as many as fit the result.

    Equal values keep their order, and NaN is the largest value. With `unstable`, if the positions
    serve only to gather `%x`, -0 may count as less than +0.

        argsort %x axis 0 (descending) (unstable)
    """

    name = "fuser.argsort"

    axis = prop_def(Int)  # again, so that it prints first
    descending = opt_prop_def(UnitAttr)
    unstable = opt_prop_def(UnitAttr)
    """If it serves only to gather the values, -0 may then count as less than +0."""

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
