"""Ops that end a segment, because no element of their result can be computed on its own."""

from collections.abc import Sequence

from xdsl.irdl import prop_def

from fuser_mlir.dialects.fuser.tensor_op import TensorOp, stored_axis
from fuser_mlir.dialects.syntax.attributes import Int
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.axes.root import RootDomain, root_axes


class StandaloneOp(TensorOp):
    """The only output of its segment. Whatever reads the result runs in a later one."""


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
