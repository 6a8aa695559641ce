"""Gives a kernel of its own to costly math whose result is broadcast.

A kernel evaluates a tensor wherever it is needed, so math under a broadcast runs again for each
element of the large tensor. That is free while the kernel waits for memory, but not beyond:

    %c = cos %angle : [S, D]                %c = cos %angle : [S, D]
    %b = broadcast %c : [1, S, D]     ->    %s = segment_set %c
    %y = mul %x, %b : [B, S, D]             %b = broadcast %s
                                            %y = mul %x, %b

The cost decides: the repeats must take longer than the launch that replaces them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.chains import marked_chains
from fuser_mlir.analysis.instruction_counts import instructions
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    AccumulatingOp,
    BroadcastOp,
    CastOp,
    CatOp,
    CopyOp,
    ElementwiseOp,
    ExpandOp,
    FullOp,
    PadOp,
    PermuteOp,
    ReshapeOp,
    SegmentSetOp,
    SliceOp,
    SqueezeOp,
    TensorOp,
    UnfoldOp,
    type_of,
)
from fuser_mlir.dialects.program import consult_sizes, device_of, unscheduled_functions
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import Expr, product
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.target.device import VECTOR_BYTES, Device

_HIDDEN_INSTRUCTIONS = 12
"""This many instructions for each element hide behind a kernel's memory traffic."""
_LAUNCH_INSTRUCTIONS = 1 << 20
"""A multiprocessor's threads issue about this many instructions in the time of a small kernel."""
_MIN_REPEATS = 4
"""With fewer repeats, the stored tensor would add too much traffic."""
_MAX_CONE = 128
"""The segmenter stores the result of a longer chain anyway."""

_VIEWS = (BroadcastOp, ExpandOp, PermuteOp, ReshapeOp, SliceOp, SqueezeOp)
_RECOMPUTED = (*_VIEWS, CastOp, CatOp, CopyOp, ElementwiseOp, FullOp, PadOp)


def store_repeated_math(fusion: Subgraph, sizes: Sizes, device: Device) -> None:
    """Marks the values to store. A value that is marked costs its consumers nothing."""
    cones: dict[SSAValue, dict[TensorOp, int]] = {}
    late: set[SSAValue] = set()  # these follow a reduction, whose kernel a boundary would cut
    folded = _folded_in_tiles(fusion).union(*(chain.ops for chain in marked_chains(fusion.ops)))
    for op in (op for op in fusion.ops if op not in folded):
        if isinstance(op, AccumulatingOp) or not late.isdisjoint(op.operands):
            late.update(op.results)
        elif isinstance(op, _RECOMPUTED) and _elements(op.result) != 1:
            cone: dict[TensorOp, int] = {op: instructions(op)}
            for operand in op.operands:
                cone |= cones.get(operand, {})
            if not _is_free(op) and _is_worth_storing(op.result, cone, fusion, sizes, device):
                _store(op)
            elif len(cone) <= _MAX_CONE:
                cones[op.result] = cone


def _folded_in_tiles(fusion: Subgraph) -> set[object]:
    """Beside windows, math on positions alone is mostly constant within a thread's tile."""
    found: set[object] = set()
    for op in fusion.ops if any(isinstance(op, UnfoldOp) for op in fusion.ops) else ():
        if all(operand.owner in found for operand in op.operands):
            found.add(op)
    return found


def _is_worth_storing(
    value: SSAValue, cone: dict[TensorOp, int], fusion: Subgraph, sizes: Sizes, device: Device
) -> bool:
    cost = sum(cone.values())
    if cost <= _HIDDEN_INSTRUCTIONS:
        return False
    for spread, consumer in _consumers(value, fusion):
        excess = cost // _lanes_sharing(spread, consumer) - _HIDDEN_INSTRUCTIONS
        if excess > 0 and _elements(consumer) != _elements(value):
            enough = _LAUNCH_INSTRUCTIONS * device.multiprocessors // excess
            bounds = (enough, _MIN_REPEATS * _elements(value))
            if all(sizes.holds(at_most(n, _elements(consumer)), if_unknown=False) for n in bounds):
                return True
    return False


def _consumers(value: SSAValue, fusion: Subgraph) -> Iterator[tuple[SSAValue, SSAValue]]:
    """Looks past the free ops. It yields each form of the value with what is computed from it."""
    pending = [value]
    while pending:
        form = pending.pop()
        for user, _ in fusion.uses(form):
            if _is_free(user):
                pending.append(user.result)
            elif isinstance(user, _RECOMPUTED):
                yield form, user.result


def _lanes_sharing(operand: SSAValue, result: SSAValue) -> int:
    """An operand that is constant along the last axis is computed once for each vector."""
    axes = list(zip(type_of(operand).visible, type_of(result).visible, strict=False))
    last = next((own for own, axis in reversed(axes) if not axis.is_broadcast), None)
    return VECTOR_BYTES // 2 if last is None or last.is_broadcast else 1


def _is_free(op: TensorOp) -> bool:
    """Returns whether an op's operand is better to store than its result."""
    widens = isinstance(op, CastOp) and op.type.dtype.itemsize > op.operand_type().dtype.itemsize
    return widens or isinstance(op, _VIEWS)


def _elements(value: SSAValue) -> Expr:
    """Counts the distinct elements, which leaves out an expanded axis."""
    return product(axis.extent for axis in type_of(value).visible)


def _store(op: TensorOp) -> None:
    marker = SegmentSetOp.make([op.result])
    marker.location = op.location
    Rewriter.insert_op(marker, InsertPoint.after(op))
    op.result.replace_uses_with_if(
        marker.result,
        lambda use: isinstance(use.operation, TensorOp) and use.operation is not marker,
    )


@dataclass(frozen=True)
class StoreRepeatedMathPass(ModulePass):
    """Compute costly math once, in an earlier kernel, where a broadcast would repeat it.

    It adds a `segment_set`, if the repeats would take longer than a launch.
    """

    name = "store-repeated-math"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with consult_sizes(op) as sizes:
            for function in unscheduled_functions(op):
                store_repeated_math(Subgraph.of(function), sizes, device_of(op))
