"""A tensor with no declared layout is laid out like the inputs that it comes from.

Channels-last inputs then give channels-last outputs, and intermediates too, should a segment
boundary fall on them: no kernel has to transpose.
"""

from collections.abc import Container
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from fuser_mlir.analysis.preferred_order import preferred_allocations
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects import host
from fuser_mlir.dialects.fuser import domain_of, set_domain
from fuser_mlir.dialects.program import unscheduled_functions


def infer_layouts(fusion: Subgraph, chosen: Container[object]) -> None:
    """Gives the results of the chosen ops their preferred allocation domains."""
    for op, allocation in preferred_allocations(fusion):
        if op in chosen:
            set_domain(op.result, domain_of(op.result).with_allocation(allocation))


@dataclass(frozen=True)
class InferLayoutsPass(ModulePass):
    """Give each tensor without a declared layout the memory order of its operands."""

    name = "infer-layouts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in unscheduled_functions(op):
            fusion = Subgraph.of(function)
            views = (step for step in function.body.block.ops if isinstance(step, host.ViewOp))
            viewed = {view.source.owner for view in views}  # strides into these are settled
            infer_layouts(fusion, set(fusion.ops) - viewed)
