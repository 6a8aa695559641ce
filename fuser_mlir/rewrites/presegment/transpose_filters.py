"""A filter over channels-last data is first copied to a layout with the channels innermost.

torch keeps the taps of each channel together. The threads of a warp work on neighbouring channels,
so each load of a weight would touch up to 32 cache lines. The copy is one small kernel.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import ReduceTapsOp, SegmentSetOp, domain_of, set_domain
from fuser_mlir.dialects.program import unscheduled_functions
from fuser_mlir.domain.axes.iter_domain import Base, bases


def _stored(tensor: SSAValue) -> list[Base]:
    return [axis for axis in bases(domain_of(tensor).memory_order) if not axis.is_broadcast]


def transpose_filter(op: ReduceTapsOp, position: int) -> None:
    """Copies an operand that varies only along the taps and along the result's innermost axis."""
    weights, result = op.operands[position], _stored(op.result)
    kept = [axis.position for axis in op.root(position).axes if axis.position not in op.taps]
    axes = _stored(weights)
    channels = [axis for axis in axes if axis.position not in op.taps]
    if len(result) < 2 or len(channels) != 1 or axes[-1] is channels[0]:
        return
    if channels[0].position != kept[result[-1].position]:
        return
    copy = SegmentSetOp.make([weights])
    copy.location = op.location
    Rewriter.insert_op(copy, InsertPoint.before(op))
    domain = domain_of(copy.result)
    order = sorted(domain.logical, key=lambda axis: axis.position == channels[0].position)
    set_domain(copy.result, domain.with_allocation(order))
    op.operands[position] = copy.result


@dataclass(frozen=True)
class TransposeFiltersPass(ModulePass):
    """Copy the filters of channels-last windows to a layout that a warp reads in one piece."""

    name = "transpose-filters"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in unscheduled_functions(op):
            fusion = Subgraph.of(function)
            loaded: set[SSAValue] = {value for value in function.args if domain_of(value).visible}
            for member in fusion.ops:
                if isinstance(member, ReduceTapsOp) and len(member.operands) == 2:
                    for position in (0, 1):
                        if member.operands[position] in loaded:  # as computed weights are not
                            transpose_filter(member, position)
                if not loaded.isdisjoint(member.operands):
                    loaded.update(member.results)
