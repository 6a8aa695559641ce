"""These ops steer differentiation. They change no value, and `concretize` removes them.

A result with a gradient of the user's own takes all three:

    %y = fuser.stop_gradient %forward
    %g = fuser.gradient %y
    %dx = ...                                  (computed from %g)
    %result = fuser.custom_gradient %y, %x, %dx
"""

from typing import ClassVar

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition

from fuser_mlir.dialects.fuser.tensor_op import TensorOp
from fuser_mlir.dialects.fuser.types import type_of
from fuser_mlir.domain.axes.root import RootDomain, root_axes


class GradientMarkOp(TensorOp):
    """Where nothing is differentiated, the result is the first operand."""


@irdl_op_definition
class StopGradientOp(GradientMarkOp):
    """Counts as a constant: no gradient flows back to the operand.

    stop_gradient %x
    """

    name = "fuser.stop_gradient"


@irdl_op_definition
class GradientOp(GradientMarkOp):
    """Stands for the gradient that will reach the operand through a `fuser.custom_gradient`.

    gradient %y
    """

    name = "fuser.gradient"


@irdl_op_definition
class CustomGradientOp(GradientMarkOp):
    """Gives `%y`, which comes from a `stop_gradient`, a gradient that is written out.

    Pairs of operands follow it: each `%x` gets the gradient `%dx`, in which `gradient %y` stands
    for the result's.

        custom_gradient %y, %x, %dx
    """

    name = "fuser.custom_gradient"

    ARITY: ClassVar = None

    @property
    def pairs(self) -> list[tuple[SSAValue, SSAValue]]:
        return list(zip(self.operands[1::2], self.operands[2::2], strict=True))

    def check_operands(self) -> None:
        if len(self.operands) % 2 == 0:
            raise self.error("takes a result, and then pairs of a tensor and its gradient")
        if not isinstance(self.operands[0].owner, StopGradientOp):
            raise self.error("the first operand must come from a fuser.stop_gradient")
        for tensor, gradient in (map(type_of, pair) for pair in self.pairs):
            if len(tensor.shape) != len(gradient.shape) or not gradient.dtype.is_float:
                raise self.error(f"{gradient} cannot be the gradient of {tensor}")

    def root(self, operand: int) -> RootDomain:
        """No axis of a later operand is an axis of the result."""
        if not operand:
            return super().root(operand)
        unrelated = (None,) * len(self.type.logical)
        return RootDomain(root_axes(self.operand_type(operand).shape), unrelated)
