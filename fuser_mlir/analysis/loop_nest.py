"""Builds the tree of loops that a kernel's stages form, and holds the rules of inlining."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fuser_mlir.analysis.axis_mapping.axis_graph import AxisGraph, TensorAxis
from fuser_mlir.analysis.axis_mapping.modes import MappingMode
from fuser_mlir.analysis.loop_promotion import PromotionConflict, SameExtent, promote
from fuser_mlir.analysis.stages import Read, Stage, find_stages
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import LineOp, ScanOp, describe
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.domain.axes.canonical import with_plain_broadcasts
from fuser_mlir.domain.axes.iter_domain import IterDomain, history, substitution
from fuser_mlir.domain.axes.simplified import simplified
from fuser_mlir.domain.axes.tensor_domain import (
    INSTRUCTION_TYPES,
    LAUNCH_TYPES,
    VECTOR_TYPES,
    ParallelType,
)
from fuser_mlir.domain.symbolic.expr import ONE, Expr
from fuser_mlir.errors import ScheduleError

_INNERMOST = (*VECTOR_TYPES, ParallelType.BULK, ParallelType.MATRIX, *INSTRUCTION_TYPES)
_MAX_PROMOTION_ROUNDS = 64


@dataclass(eq=False)
class Loop:
    """This is the loop over axis `depth` of each of `stages`."""

    depth: int
    extent: Expr
    kind: ParallelType
    stages: list[Stage]
    body: list[Loop | Stage]


def stages_in_order(nest: Sequence[Loop | Stage]) -> Iterator[Stage]:
    for item in nest:
        yield from stages_in_order(item.body) if isinstance(item, Loop) else [item]


def bound_axes(
    body: Sequence[Loop | Stage], outer: Mapping[int, ParallelType] = {}
) -> Iterator[tuple[Stage, int, ParallelType]]:
    """Yields each axis that runs in parallel, by its own type or that of a loop that it shares."""
    for node in body:
        if isinstance(node, Loop):
            yield from bound_axes(node.body, {**outer, node.depth: node.kind})
            continue
        taken: set[ParallelType] = set()
        for position, axis in enumerate(node.domain.loop):
            kind = outer.get(position) or node.domain.parallel_type(axis)
            if kind in LAUNCH_TYPES and not axis.is_broadcast:
                if kind in taken:
                    problem = f"with the loops that it shares, {kind.value} is bound twice"
                    raise schedule_error(node.op.result, f"axis {position}: {problem}")
                taken.add(kind)
                yield node, position, kind


def inline_obstacle(stage: Stage, position: int) -> str | None:
    """Says why a stage cannot share its loop at `position` with its consumers, if it cannot."""
    axis = stage.domain.loop[position]
    kind = stage.domain.parallel_type(axis)
    if axis.is_reduction:
        return "it is a reduction axis"
    if (
        isinstance(stage.op, LineOp)
        and kind not in LAUNCH_TYPES
        and not _can_carry(stage, position)
    ):
        return "its elements need others from another iteration"
    if kind in _INNERMOST:
        return f"it is a {kind.value} axis"
    for consumer, read in stage.consumers:
        name, loop = describe(consumer.op.result), consumer.domain.loop
        if (theirs := _matching_axis(axis, position, consumer, read)) is None:
            return f"it does not match the loop domain {consumer.domain.show(loop)} of {name}"
        other = consumer.domain.parallel_type(theirs)
        if other in _INNERMOST or (kind != other and {kind, other} <= set(LAUNCH_TYPES)):
            return f"in {name} it is a {other.value} axis"
    return None


def loop_graph(fusion: Subgraph) -> AxisGraph:
    """Groups the loop axes that inlining ties to one loop."""
    graph = AxisGraph(MappingMode.LOOP)
    # A consumer without loops of its own is evaluated in the shared loop too.
    for stage in (*find_stages(fusion), *find_stages(fusion, set(fusion.ops))):
        for position, axis in enumerate(stage.domain.loop[: stage.domain.inline]):
            for consumer, read in stage.consumers:
                if (theirs := _matching_axis(axis, position, consumer, read)) is not None:
                    graph.join(
                        TensorAxis(stage.op.result, axis), TensorAxis(consumer.op.result, theirs)
                    )
    return graph


def _matching_axis(
    axis: IterDomain, position: int, consumer: Stage, read: Read
) -> IterDomain | None:
    """Returns the consumer's loop axis at a position, if it is mapped to the producer's axis."""
    loop = consumer.domain.loop
    if position >= len(loop):
        return None
    theirs = loop[position]
    if read.mapping.maps(theirs, axis, MappingMode.PERMISSIVE):
        return theirs
    # The normal form misses two cases: a split that happens to undo a merge with a broadcast, which
    # promotion repairs, and an outer part that is untouched by a slice further in.
    carried = with_plain_broadcasts(read.mapping.carry(theirs))
    stripped = substitution({a: None for a in history([carried]) if a.is_broadcast})(carried)
    is_promoted = stripped is not None and simplified(stripped) == simplified(axis)
    return theirs if is_promoted and read.mapping.preserves(theirs) else None


def _can_carry(stage: Stage, position: int) -> bool:
    """A scan can share the serial loops over the leading digits of its axis, and a sort none."""
    op, domain = stage.op, stage.domain
    assert isinstance(op, LineOp)
    order = op.digits(domain) or []
    if position not in order:
        return True
    leading = order[: order.index(position) + 1]
    is_serial = (domain.parallel_type(domain.loop[digit]) not in LAUNCH_TYPES for digit in leading)
    return isinstance(op, ScanOp) and leading == sorted(leading) and all(is_serial)


class NestBuilder:
    """Builds the loop tree. It promotes the stages' domains in place."""

    def __init__(self, stages: Sequence[Stage], same: SameExtent) -> None:
        """`same` tells whether two extents that look different are equal."""
        self._stages = list(stages)
        self._same = lambda first, second: first == second or same(first, second)

    def build(self, closed: Mapping[Stage, int] = {}) -> list[Loop | Stage]:
        """A stage in `closed` is a leaf at the given depth, and keeps its other loops to itself."""
        self._closed = closed
        shared = [(s, i) for s in reversed(self._stages) for i in range(s.domain.inline)]
        for stage, position in shared:
            if obstacle := inline_obstacle(stage, position):
                raise inline_refusal(stage, position, obstacle)
        for _ in range(_MAX_PROMOTION_ROUNDS):
            if not sum(self._promote(stage, position) for stage, position in shared):
                return self._nest(self._stages, 0)
        raise inline_refusal(*shared[0], PromotionConflict().message)

    def _promote(self, stage: Stage, position: int) -> bool:
        try:
            return promote(stage, position, self._same)
        except PromotionConflict as conflict:
            raise inline_refusal(stage, position, conflict.message) from None

    def _nest(self, stages: Sequence[Stage], depth: int) -> list[Loop | Stage]:
        body: list[Loop | Stage] = []
        for level in _levels(_groups(stages, depth), depth):
            # Groups on one level are independent, so those with equal loops can share one.
            loops: dict[object, Loop] = {}
            for group in level:
                if self._closed.get(group[0], len(group[0].domain.loop)) == depth:
                    body.append(group[0])
                    continue
                loop = self._loop(group, depth)
                key = loop if any(_is_asynchronous(s) for s in group) else (loop.extent, loop.kind)
                if loops.setdefault(key, loop) is loop:
                    body.append(loop)
                else:
                    loops[key].stages += group
            for loop in loops.values():
                members = set(loop.stages)
                loop.stages = [stage for stage in stages if stage in members]
                loop.body = self._nest(loop.stages, depth + 1)
        return body

    def _loop(self, group: list[Stage], depth: int) -> Loop:
        extent, kind = None, ParallelType.SERIAL
        for stage in group:
            axis = stage.domain.loop[depth]
            if axis.is_broadcast:
                continue
            if extent is not None and not self._same(extent, axis.extent):
                raise inline_refusal(
                    group[0], depth, f"it would run over {extent} and {axis.extent}"
                )
            extent, bound = axis.extent, stage.domain.parallel_type(axis)
            if bound != kind and {bound, kind} <= set(LAUNCH_TYPES):
                raise inline_refusal(
                    group[0], depth, f"it would be both {kind.value} and {bound.value}"
                )
            if bound is not ParallelType.SERIAL and kind not in LAUNCH_TYPES:
                kind = bound
        return Loop(depth, ONE if extent is None else extent, kind, list(group), [])


def _is_asynchronous(stage: Stage) -> bool:
    domain = stage.domain
    return domain.buffers > 1 or domain.is_bulk_copy or bool(domain.axes_on(ParallelType.ASYNC))


def _groups(stages: Sequence[Stage], depth: int) -> list[list[Stage]]:
    """Groups the stages that inlining ties to one loop at this depth."""
    group_of = {stage: [stage] for stage in stages}
    for stage in stages:
        for consumer, _ in stage.consumers if stage.domain.inline > depth else ():
            mine, theirs = group_of[stage], group_of[consumer]
            if mine is not theirs:
                mine += theirs
                group_of.update(dict.fromkeys(theirs, mine))
    ordered: dict[int, list[Stage]] = {}
    for stage in stages:
        ordered.setdefault(id(group_of[stage]), []).append(stage)
    return list(ordered.values())


def _is_online_within(stage: Stage, depth: int) -> bool:
    return stage.domain.online_depth is not None and depth <= stage.domain.online_depth


def _levels(groups: list[list[Stage]], depth: int) -> list[list[list[Stage]]]:
    """Sorts the groups into levels, each after all the levels that it reads from."""
    number = {stage: n for n, group in enumerate(groups) for stage in group}
    waiting = {
        n: {
            number[producer]
            for stage in group
            for producer, _ in stage.producers
            if producer in number and producer.domain.inline <= depth
            if number[producer] != n or not _is_online_within(producer, depth)
        }
        for n, group in enumerate(groups)
    }
    levels: list[list[list[Stage]]] = []
    while waiting:
        ready = [n for n, needs in waiting.items() if needs.isdisjoint(waiting)]
        if not ready:
            stuck = (stage for n in waiting for stage in groups[n] if stage.domain.inline > depth)
            culprit = max(stuck, key=lambda stage: len(stage.consumers))
            raise inline_refusal(
                culprit, depth, "one consumer needs another, which is not inlined that far"
            )
        levels.append([groups[n] for n in ready])
        for n in ready:
            del waiting[n]
    return levels


def inline_refusal(stage: Stage, position: int, reason: str) -> ScheduleError:
    shown = stage.domain.show(stage.domain.loop)
    return schedule_error(
        stage.op.result, f"axis {position} of {shown} cannot be inlined: {reason}"
    )
