"""Finds what a kernel that overwrites an input reads, and whether that is safe."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.stages import Stage
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    AccumulatingOp,
    CastOp,
    CopyOp,
    ElementwiseOp,
    ReduceOp,
    SegmentSetOp,
    StandaloneOp,
    TensorOp,
    UpdateAllOp,
    UpdateAtOp,
    UpdateOp,
    definition,
)
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.axes.tensor_domain import LAUNCH_TYPES, MemoryType, ParallelType
from fuser_mlir.domain.symbolic.expr import Expr

_IN_STEP = ElementwiseOp | CastOp | CopyOp


class Sources(NamedTuple):
    inputs: set[SSAValue]
    moved: set[SSAValue]
    """These inputs are read at other coordinates than the result's, so a write would race."""


def sources(last: TensorOp) -> Sources:
    """Finds the inputs behind an op, stopping at ops that surely run in an earlier kernel."""
    starts: list[SSAValue] = [last.result]
    if isinstance(last, UpdateOp):
        starts = [last.operands[position] for position in last.positions_read]
    pending = [(start, not isinstance(last, UpdateAtOp)) for start in starts]
    seen = set[tuple[SSAValue, bool]]()
    while pending:
        value, in_step = item = pending.pop()
        op = definition(value)
        if (
            item not in seen
            and op
            and not isinstance(op, AccumulatingOp | SegmentSetOp | StandaloneOp)
        ):
            in_step &= isinstance(op, _IN_STEP)
            pending += [(operand, in_step) for operand in op.operands]
        seen.add(item)
    inputs = {value for value, _ in seen if definition(value) is None}
    return Sources(inputs, {value for value in inputs if (value, False) in seen})


def are_epilogues(ops: Collection[TensorOp], fusion: Subgraph) -> bool:
    """Returns whether the updates among `ops` can end the kernel of the reductions among them.

    Each must have the reductions' shape, and be all that its target's old values are needed for,
    as a running mean is. It then waits for nothing, and no thread reads what another writes.
    """
    kinds = {(type(op), op.type.logical) for op in ops if isinstance(op, AccumulatingOp)}
    if [kind for kind, _ in kinds] != [ReduceOp]:
        return False
    kept = _sizes(axis for _, axes in kinds for axis in axes)
    return all(
        isinstance(op, UpdateAllOp) and _sizes(op.type.logical) == kept and _owns_target(op, fusion)
        for op in ops
        if isinstance(op, UpdateOp)
    )


def _sizes(axes: Iterable[Base]) -> list[Expr]:
    return [axis.size for axis in axes if not axis.is_reduction and axis.size != 1]


def _owns_target(update: UpdateOp, fusion: Subgraph) -> bool:
    """Returns whether the target's old values reach only its new ones, element by element."""
    pending, seen = [update.target], set[TensorOp]([update])
    while pending:
        for user, _ in fusion.uses(pending.pop()):
            if user not in seen:
                if not isinstance(user, _IN_STEP) or user.result in fusion.outputs:
                    return False
                seen.add(user)
                pending.append(user.result)
    return True


def check_update(update: UpdateOp, stages: Sequence[Stage]) -> None:
    """Refuses a schedule under which an element may be overwritten before it is read.

    An element may be read on the way to its own new value, or be saved by the thread that
    overwrites it. The stages are those of the loop nests, in the order in which they run.
    """
    writer = next(stage for stage in stages if stage.op is update)
    readers = [s for s in stages if any(read.source is update.target for read in s.reads)]
    is_safe = (_only_feeds(stage, update) or _saves(stage, writer, stages) for stage in readers)
    if update.target in sources(update).moved or not all(is_safe):
        problem = "the input is overwritten while other elements or outputs still need it"
        raise schedule_error(update.result, problem)


def _saves(stage: Stage, writer: Stage, stages: Sequence[Stage]) -> bool:
    """Tells whether each thread first copies into registers the elements that it alone writes."""
    domain, written = stage.domain, writer.domain
    return (
        isinstance(stage.op, CopyOp)
        and stage.op.operands[0] is writer.op.operands[1]
        and (domain.memory, domain.inline) == (MemoryType.LOCAL, 0)
        and (domain.loop, domain.parallel) == (written.loop, written.parallel)
        and stages.index(stage) < stages.index(writer)
        and all(_launch_types(other) <= _launch_types(writer) for other in stages)
    )


def _launch_types(stage: Stage) -> set[ParallelType]:
    """Returns the block and thread indices that select a stage's elements. Others repeat them."""
    bound = stage.domain.parallel.items()
    return {kind for axis, kind in bound if kind in LAUNCH_TYPES and not axis.is_broadcast}


def _only_feeds(stage: Stage, update: UpdateOp) -> bool:
    if stage.op is update or not stage.consumers or isinstance(stage.op, AccumulatingOp):
        return stage.op is update
    return all(_only_feeds(consumer, update) for consumer, _ in stage.consumers)
