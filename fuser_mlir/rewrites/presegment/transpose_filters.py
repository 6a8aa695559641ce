"""A filter over channels-last data is first copied to a layout with the channels innermost.

torch keeps the taps of each channel together. The threads of a warp work on neighbouring channels,
so each load of a weight would touch up to 32 cache lines. The copy is one small kernel.
"""

from collections.abc import Container
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    ElementwiseOp,
    GatherOp,
    ReduceTapsOp,
    SegmentSetOp,
    TensorOp,
    domain_of,
    set_domain,
)
from fuser_mlir.dialects.program import unscheduled_functions
from fuser_mlir.domain.axes.iter_domain import Base, bases


def _stored(tensor: SSAValue) -> list[Base]:
    return [
        axis
        for axis in bases(domain_of(tensor).memory_order)
        if not (axis.is_broadcast or axis.is_reduction)
    ]


def transpose_filters(op: ReduceTapsOp, loaded: Container[SSAValue]) -> None:
    """Copies the tensors behind an op that vary only along its taps and its innermost axis."""
    if len(result := _stored(op.result)) < 2:
        return
    taps = op.taps
    kept = [axis.position for axis in op.root(0).axes if axis.position not in taps]
    channels = kept[result[-1].position]
    pending: list[TensorOp] = [op]
    for user in pending:
        for position, operand in enumerate(user.operands):
            varying = [axis.position for axis in _stored(operand)]
            if set(varying) - taps.keys() == {channels}:
                if varying[-1] != channels and operand in loaded:
                    user.operands[position] = _transposed(operand, channels, user)
            elif isinstance(source := operand.owner, ElementwiseOp | GatherOp):
                pending += [] if source in pending else [source]


def _transposed(weights: SSAValue, channels: int, user: TensorOp) -> SSAValue:
    copy = SegmentSetOp.make([weights])
    copy.location = user.location
    Rewriter.insert_op(copy, InsertPoint.before(user))
    domain = domain_of(copy.result)
    order = sorted(domain.logical, key=lambda axis: axis.position == channels)
    set_domain(copy.result, domain.with_allocation(order))
    return copy.result


@dataclass(frozen=True)
class TransposeFiltersPass(ModulePass):
    """Copy the filters of channels-last windows to a layout that a warp reads in one piece."""

    name = "transpose-filters"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in unscheduled_functions(op):
            # Weights that are computed from positions alone lie in no memory.
            loaded: set[SSAValue] = {value for value in function.args if domain_of(value).visible}
            for member in Subgraph.of(function).ops:
                if not loaded.isdisjoint(member.operands):
                    loaded.update(member.results)
                if isinstance(member, ReduceTapsOp):
                    transpose_filters(member, loaded)
