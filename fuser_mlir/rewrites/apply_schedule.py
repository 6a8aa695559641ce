"""Applies `sched` ops, which are the textual form of the schedule primitives."""

from dataclasses import dataclass
from enum import Enum
from typing import TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects import sched
from fuser_mlir.dialects.fuser import UpdateOp, definition, domain_of, set_domain, type_of
from fuser_mlir.dialects.fuser.domain_attr import Clauses, decode
from fuser_mlir.dialects.locations import location_of
from fuser_mlir.dialects.program import SCHEDULER, USER, main_function, scheduler_of
from fuser_mlir.dialects.syntax.attributes import Word
from fuser_mlir.domain.axes.replay import replay_loop
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType
from fuser_mlir.domain.devices.sharding import without_sharding
from fuser_mlir.errors import FuserError, ScheduleError
from fuser_mlir.rewrites import schedule

E = TypeVar("E", bound=Enum)


class ApplyPrimitive(RewritePattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, sched.SchedOp):
            return
        try:
            for operand in op.operands:
                type_of(operand)
            created = _apply(op)
        except FuserError as error:
            error.location = location_of(op)
            raise
        if created is not None:
            created.name_hint = op.results[0].name_hint or created.name_hint
            if isinstance(op, sched.CacheAfterOp) and (copy := definition(created)):
                copy.location = op.location
        rewriter.replace(op, [], [] if created is None else [created])


def _apply(op: sched.SchedOp) -> SSAValue | None:
    """Runs the primitive; returns the tensor that it made, if any."""
    if isinstance(op, sched.TransformOp):
        return _transform(op, op.tensor, op.allocation is not None)
    if isinstance(op, sched.FollowOp):
        return _follow(op, op.at.data if op.at else -1)
    match op:
        case sched.ParallelizeOp():
            schedule.parallelize(op.tensor, op.axis.data, _member(ParallelType, op.on.data))
        case sched.SelfReplayOp():
            schedule.self_replay(op.source, op.target)
        case sched.SetLoopOp():
            _set_loop(op.tensor, op.to.data)
        case sched.SetMemoryOp():
            schedule.set_memory(op.tensor, _member(MemoryType, op.to.data))
        case sched.CircularBufferOp():
            schedule.circular_buffer(op.tensor, op.depth.data, op.specialized is not None)
        case sched.UseInstructionOp():
            schedule.use_instruction(op.tensor, _member(ParallelType, op.on.data))
        case sched.CacheAfterOp():
            consumers = [value.op for value in op.consumers if isinstance(value, OpResult)]
            return schedule.cache_after(op.tensor, consumers)
        case sched.CacheBeforeOp():
            cache, copy = schedule.cache_before(op.tensor)
            copy.name_hint = cache.name_hint
            return cache
        case sched.CacheForkOp():
            return schedule.cache_fork(op.tensor)
        case sched.RfactorOp():
            index = op.tensor.index if isinstance(op.tensor, OpResult) else 0
            return schedule.rfactor(op.tensor, op.axes.data).results[index]
        case sched.InlineOp():
            schedule.inline({op.tensor: op.at.data})
        case sched.InlineMostOp():
            function = op.parent_op()
            assert isinstance(function, FuncOp)
            schedule.inline_most(
                op.selected or [member.result for member in Subgraph.of(function).ops]
            )
    return None


def _set_loop(tensor: SSAValue, clauses: Clauses) -> None:
    if clauses.loop is None or clauses != Clauses(steps=clauses.steps, loop=clauses.loop):
        raise ScheduleError("sched.set_loop takes transforms and a loop clause, and no other")
    given = decode(clauses, domain_of(tensor).logical)
    schedule.set_loop(tensor, given.loop)
    for position, axis in enumerate(given.loop):
        schedule.parallelize(tensor, position, given.parallel_type(axis))


def _transform(op: sched.TransformOp, tensor: SSAValue, allocation: bool) -> None:
    match op:
        case sched.SplitOp():
            outer = op.outer is not None
            schedule.split(tensor, op.axis.data, op.by.data, outer=outer, allocation=allocation)
        case sched.MergeOp():
            schedule.merge(tensor, op.outer.data, op.inner.data, allocation=allocation)
        case sched.ReorderOp():
            moves = dict(zip(op.axes.data, op.to.data, strict=False))
            if not len(moves) == len(op.axes.data) == len(op.to.data):
                raise ScheduleError("sched.reorder needs one new position for each distinct axis")
            schedule.reorder(tensor, moves, allocation=allocation)
        case sched.ResizeOp():
            schedule.resize(
                tensor, op.axis.data, op.left.data, op.right.data, allocation=allocation
            )
        case sched.FoldOp():
            schedule.fold(tensor, op.axis.data, allocation=allocation)
        case sched.SwizzleOp():
            schedule.swizzle(tensor, op.row.data, op.axis.data, allocation=allocation)
        case sched.SkewOp():
            stride, width = op.stride.data, op.width.data
            schedule.skew(tensor, op.row.data, op.axis.data, stride, width, allocation=allocation)


def _follow(op: sched.FollowOp, position: int) -> None:
    match op:
        case sched.TransformLikeOp():
            schedule.transform_like(op.reference, op.selected, position)
        case sched.ParallelizeLikeOp():
            kinds = [_member(ParallelType, word) for word in (op.only.data if op.only else ())]
            schedule.parallelize_like(op.reference, op.selected, position, kinds)
        case sched.InlineAtOp():
            schedule.inline_at(op.reference, position, op.best_effort is not None, op.selected)


def _member(enum: type[E], word: str) -> E:
    members = {member.value: member for member in enum}
    if word not in members:
        raise ScheduleError(f"{word} is not one of {', '.join(members)}")
    return members[word]


def _follow_value(update: UpdateOp) -> None:
    """A write over an input with no schedule of its own runs in the loops of its value."""
    value = update.operands[0]
    if definition(value) is None or update.domain is not None:
        return
    domain = domain_of(value)
    if not domain.is_scheduled or domain.mesh or domain.is_bulk_copy:
        return
    if [a.kind for a in type_of(value).visible] == [a.kind for a in update.type.logical]:
        set_domain(update.result, replay_loop(domain, domain_of(update.result)))
        if domain.memory is None:
            schedule.inline_most([value])


@dataclass(frozen=True)
class ApplySchedulePass(ModulePass):
    """Apply the sched ops in order. A function with a schedule is then lowered as it stands."""

    name = "apply-schedule"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        function = main_function(op)
        PatternRewriteWalker(ApplyPrimitive(), apply_recursively=False).rewrite_region(
            function.body
        )
        for update in Subgraph.of(function).updates:
            _follow_value(update)
        tensors = (member.result for member in Subgraph.of(function).ops if member.domain)
        domains = (without_sharding(domain_of(tensor)) for tensor in tensors)
        if scheduler_of(function) is None and any(domain.is_scheduled for domain in domains):
            function.attributes[SCHEDULER] = Word(USER)
