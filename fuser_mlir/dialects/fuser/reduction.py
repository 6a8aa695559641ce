"""Defines the reduction op."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from fuser_mlir.dialects.fuser.accumulating import AccumulatingOp, CombiningOp
from fuser_mlir.dialects.fuser.partial_product import PartialProductOp
from fuser_mlir.dialects.fuser.pointwise import CopyOp
from fuser_mlir.dialects.fuser.tensor_op import Requirement
from fuser_mlir.dialects.syntax.attributes import Word
from fuser_mlir.domain.axes.iter_domain import Base, IterType
from fuser_mlir.domain.axes.root import RootDomain
from fuser_mlir.domain.symbolic.conditions import at_most


@irdl_op_definition
class ReduceOp(AccumulatingOp, CombiningOp):
    """Combines the elements along the `red` axes of the result type.

    There is one result for each value in the combiner's state. The operands are either one tensor
    of elements or, after an rfactor, the partial states. The combiners `add`, `mul`, `max` and
    `min` take no 8-bit or 16-bit floats. `welford` gives the mean, the sum of squared deviations
    and the count. `max_sum_exp` gives the maximum `m` and the sum of `exp(x - m)`, and
    `log_sum_exp` gives `log(sum(exp(x)))`. `arg_max` and `arg_min` give the extreme value and the
    least position that has it, and NaN beats any number.

        reduce add %x (approx)
        reduce arg_max %x, %positions (approx)
    """

    name = "fuser.reduce"

    combiner = prop_def(Word)
    approx = opt_prop_def(UnitAttr)
    LEAD: ClassVar = "combiner"

    def check_operands(self) -> None:
        self.check_ranks()
        self.check_state(may_fold=True)
        if not self.row.is_commutative:
            raise self.error(f"{self.row.name} depends on the order, so only a scan can use it")
        if (dtype := self.operand_type().dtype).is_reduced_float:
            if not self._sums_partial_products():
                raise self.error(f"cannot {self.row.name} in {dtype}: cast the operand first")
        root = self._factored_root()
        if len(root.axes if root else self.type.logical) != len(self.operand_type().visible):
            raise self.error("the result type must list each axis of the operand")
        if not self.type.reduced:
            raise self.error("the result type has no `red` axis")

    def infer_axes(self) -> Sequence[Base]:
        if self._factored_root():
            return self.type.logical
        return [
            Base(0, axis.size, IterType.REDUCTION) if declared.is_reduction else axis
            for axis, declared in zip(self.lined_up_axes(), self.type.logical, strict=True)
        ]

    def root(self, operand: int) -> RootDomain:
        return self._factored_root() or super().root(operand)

    def requirements(self) -> Iterator[Requirement]:
        yield from super().requirements()
        for axis in self.type.logical if self.row.has_position else ():
            if axis.is_reduction and not self._factored_root():
                yield Requirement(at_most(1, axis.size), "an empty axis has no extreme element")

    def _sums_partial_products(self) -> bool:
        """Partial products cross devices in their own type, and no kernel adds them."""
        source = self.operands[0].owner
        while isinstance(source, CopyOp):
            source = source.operands[0].owner
        return isinstance(source, PartialProductOp)
