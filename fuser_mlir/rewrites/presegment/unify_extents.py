"""Gives extents that must be equal one name, so that later passes can see that they are."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from fuser_mlir.analysis.equal_extents import equal_extents
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.program import main_function
from fuser_mlir.rewrites.retyping import substitute_sizes


@dataclass(frozen=True)
class UnifyExtentsPass(ModulePass):
    """Give extents that must be equal one name: a constant, or else the earliest symbol."""

    name = "unify-extents"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        function = main_function(op)
        substitute_sizes(function, equal_extents(Subgraph.of(function)))
