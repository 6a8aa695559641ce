"""These primitives let tensors share loops with their consumers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from fuser_mlir.analysis.axis_mapping.modes import MappingMode, find_axis
from fuser_mlir.analysis.equal_extents import equal_extents
from fuser_mlir.analysis.loop_nest import NestBuilder, bound_axes, inline_obstacle, inline_refusal
from fuser_mlir.analysis.stages import Stage, find_stages
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import TensorOp, definition, domain_of, set_domain
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.domain.axes.iter_domain import Merge, history
from fuser_mlir.domain.axes.tensor_domain import LAUNCH_TYPES, MemoryType, ParallelType
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.errors import ScheduleError
from fuser_mlir.rewrites.schedule.propagation import followers, prefix_length


def inline(positions: Mapping[SSAValue, int], best_effort: bool = False) -> None:
    """Gives each tensor an inline position. With `best_effort`, as much of it as is legal."""
    wanted: dict[TensorOp, int] = {}
    for tensor, position in positions.items():
        if (op := definition(tensor)) is None:
            raise schedule_error(tensor, "an input is never inlined")
        if op.type.logical:
            wanted[op] = prefix_length(tensor, position)
    if not wanted:
        return
    fusion = Subgraph.around(next(iter(positions)))
    stages = find_stages(fusion, wanted)
    extents = equal_extents(fusion)
    for stage in reversed(stages):
        if stage.op in wanted and stage.consumers:
            _deepen(stage, wanted[stage.op], best_effort, stages, extents)
    for stage in stages:  # nothing changes unless all is legal
        if stage.op in wanted:
            keeps_loops = stage.domain.is_scheduled or stage.op in fusion.output_ops
            memory = stage.domain.memory if keeps_loops else MemoryType.LOCAL
            set_domain(stage.op.result, replace(stage.domain, memory=memory))


def inline_most(tensors: Collection[SSAValue]) -> None:
    inline({tensor: -1 for tensor in tensors if definition(tensor)}, best_effort=True)


def inline_at(
    reference: SSAValue,
    position: int = -1,
    best_effort: bool = False,
    selected: Collection[SSAValue] = (),
) -> None:
    """Inlines the selected tensors, or all, as far as they match the reference's first axes."""
    count = prefix_length(reference, position)
    positions: dict[SSAValue, int] = {}
    if definition(reference) and (not selected or reference in selected):
        positions[reference] = count
    for tensor, axes in followers(reference, selected):
        domain, matched = domain_of(tensor), 0
        for axis in axes[:count]:
            if axis is not None and find_axis(domain.loop, axis, MappingMode.PERMISSIVE) != matched:
                break
            matched += axis is not None
        positions[tensor] = matched
    if not best_effort:  # a reduction's own reduced axes are no error: they are not its consumers'
        positions = {t: min(position, _first_reduction(t)) for t, position in positions.items()}
    inline(positions, best_effort)


def _first_reduction(tensor: SSAValue) -> int:
    loop = domain_of(tensor).loop
    return next((position for position, axis in enumerate(loop) if axis.is_reduction), len(loop))


def _deepen(
    stage: Stage,
    wanted: int,
    best_effort: bool,
    stages: Sequence[Stage],
    extents: Mapping[str, Expr],
) -> None:
    old = stage.domain
    for position in range(old.inline, wanted):
        obstacle = inline_obstacle(stage, position)
        if obstacle and not best_effort:
            raise inline_refusal(stage, position, obstacle)
        if obstacle or (best_effort and _is_unrolled(stage, position)):
            wanted = position
            break
    alone = len(stage.consumers) == 1 and not any(p.domain.inline for p, _ in stage.producers)
    for position in range(wanted, old.inline, -1):
        stage.domain = replace(old, inline=position)
        try:
            if not alone or _is_promoted(stage) or _binds_otherwise(stage):  # others have a say
                _try_nest(stages, extents)
            return
        except ScheduleError:
            if not best_effort:
                raise
    stage.domain = old


def _is_promoted(stage: Stage) -> bool:
    """Returns whether a loop that the stage shares also runs over a broadcast."""
    carried = (
        read.mapping.carry(axis)
        for consumer, read in stage.consumers
        for axis in consumer.domain.loop[: stage.domain.inline]
    )
    merges = (axis for axis in history(carried) if isinstance(axis, Merge))
    return any(merge.outer.is_broadcast != merge.inner.is_broadcast for merge in merges)


def _binds_otherwise(stage: Stage) -> bool:
    """Returns whether the stage has a thread or block axis where a consumer has another axis."""
    own = map(stage.domain.parallel_type, stage.domain.loop)
    bound = [(position, kind) for position, kind in enumerate(own) if kind in LAUNCH_TYPES]
    return any(
        domain.axes_on(kind) != list(domain.loop[position : position + 1])
        for domain in (consumer.domain for consumer, _ in stage.consumers)
        for position, kind in bound
    )


def _is_unrolled(stage: Stage, position: int) -> bool:
    """Stopping at an unrolled axis keeps its loads together, ahead of their uses."""
    return stage.domain.parallel_type(stage.domain.loop[position]) is ParallelType.UNROLL


def _try_nest(stages: Sequence[Stage], extents: Mapping[str, Expr]) -> None:
    unpromoted = [stage.domain for stage in stages]
    try:
        nest = NestBuilder(stages, lambda a, b: a.substitute(extents) == b.substitute(extents))
        list(bound_axes(nest.build()))  # which refuses a parallel type that is bound twice
    finally:
        for stage, domain in zip(stages, unpromoted, strict=True):
            stage.domain = domain
