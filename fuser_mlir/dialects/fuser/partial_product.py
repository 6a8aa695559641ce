"""Defines the local part of a matrix product whose contracted axis is sharded."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from xdsl.irdl import irdl_op_definition, prop_def

from fuser_mlir.dialects.fuser.library import LinearOp, MatmulOp
from fuser_mlir.dialects.fuser.tensor_op import Requirement, TensorOp
from fuser_mlir.dialects.syntax.attributes import Ints, Word
from fuser_mlir.domain.axes.iter_domain import Base, split
from fuser_mlir.domain.axes.root import RootDomain, root_axes

PRODUCTS = {"matmul": MatmulOp, "linear": LinearOp}


@irdl_op_definition
class PartialProductOp(TensorOp):
    """This is the rfactor of a product: `[..., d, red K / d]` has a term for each block of K.

    `left` and `right` list, for each axis of an operand, the product's axis that it lines up with.

        partial_product linear %x, %w left [0, 2] right [1, 2]
    """

    name = "fuser.partial_product"

    function = prop_def(Word)
    left = prop_def(Ints)
    right = prop_def(Ints)
    LEAD: ClassVar = "function"
    ARITY: ClassVar = 2

    def check_operands(self) -> None:
        if self.function.data not in PRODUCTS:
            raise self.error(f"the function must be one of {', '.join(PRODUCTS)}")
        kept = len(self.type.logical) - 2
        if kept < 0 or len(self.type.visible) != kept + 1 or not self.type.logical[-1].is_reduction:
            raise self.error("the result type must end in the blocks and one `red` axis")
        for position, places in enumerate((self.left.data, self.right.data)):
            if len(places) != len(self.operand_type(position).visible) or kept not in places:
                raise self.error(f"{list(places)} does not place the axes of operand {position}")

    def infer_axes(self) -> Sequence[Base]:
        return self.type.logical

    def root(self, operand: int) -> RootDomain:
        axes = root_axes(self.operand_type(operand).shape)
        placed = dict(zip((self.right if operand else self.left).data, axes, strict=True))
        *kept, blocks, _ = self.type.logical
        parts = split(placed[len(kept)], blocks.extent, by_outer=True)
        return RootDomain(axes, (*map(placed.get, range(len(kept))), *parts))

    def requirements(self) -> Iterator[Requirement]:
        return iter(())
