"""Gives extents that must be equal one name, so that later passes can see that they are."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.equal_extents import equal_extents
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import ProductOp, ReshapeOp, TensorType, type_of
from fuser_mlir.dialects.program import main_function
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.rewrites.retyping import substitute_sizes


def _respell_operands(product: ProductOp) -> None:
    """An operand shares a product's loops, so it takes extents that no substitution gave it."""
    for position, operand in enumerate(product.operands[:2]):
        own = type_of(operand).visible
        axes = [
            axis if axis.is_broadcast else Base(axis.position, product.type.logical[place].size)
            for axis, place in zip(own, product.places(position), strict=True)
        ]
        if [axis.size for axis in axes] != [axis.size for axis in own]:
            view = ReshapeOp.of([operand], [TensorType.of(axes, type_of(operand).dtype)])
            view.location = product.location
            Rewriter.insert_op(view, InsertPoint.before(product))
            product.operands[position] = view.result


@dataclass(frozen=True)
class UnifyExtentsPass(ModulePass):
    """Give extents that must be equal one name: a constant, or else the earliest symbol.

    Inputs are still checked.
    """

    name = "unify-extents"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        function = main_function(op)
        substitute_sizes(function, equal_extents(Subgraph.of(function)))
        for product in Subgraph.of(function).products:
            if product.domain is None:
                _respell_operands(product)
