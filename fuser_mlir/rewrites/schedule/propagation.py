"""These primitives make other tensors follow a reference."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from fuser_mlir.analysis.axis_mapping.modes import MappingMode, find_axis
from fuser_mlir.analysis.axis_mapping.spanning_tree import Counterparts, counterparts
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import definition, domain_of, set_domain
from fuser_mlir.dialects.locations import blame, schedule_error
from fuser_mlir.domain.axes.canonical import canonical
from fuser_mlir.domain.axes.iter_domain import IterDomain, Merge, history
from fuser_mlir.domain.axes.replay import adopt_loop, replay_domains
from fuser_mlir.domain.axes.tensor_domain import ParallelType, TensorDomain
from fuser_mlir.errors import ScheduleError

_ELSEWHERE = {ParallelType.ASYNC: ParallelType.VECTORIZE, ParallelType.MATRIX: ParallelType.SERIAL}
"""These instructions suit one tensor, so its followers get other parallel types."""


def transform_like(
    reference: SSAValue, selected: Collection[SSAValue] = (), position: int = -1
) -> None:
    """Replays the reference's first `position` loop axes on the selected tensors, or on all."""
    count = prefix_length(reference, position)
    for tensor, axes in followers(reference, selected):
        with blame(tensor):
            set_domain(tensor, _replayed(domain_of(tensor), axes, count))


def self_replay(source: SSAValue, target: SSAValue) -> None:
    """Gives the target the source's transforms, layout and parallel types, axis by axis."""
    with blame(target):
        set_domain(target, replay_domains(domain_of(source), domain_of(target)))


def parallelize_like(
    reference: SSAValue,
    selected: Collection[SSAValue] = (),
    position: int = -1,
    kinds: Collection[ParallelType] = (),
) -> None:
    """Copies the parallel types of the first `position` axes to the axes that correspond."""
    source = domain_of(reference).by_element()
    wanted = [_ELSEWHERE.get(kind, kind) for kind in map(source.parallel_type, source.loop)][
        : prefix_length(reference, position)
    ]
    for tensor, axes in followers(reference, selected):
        domain = domain_of(tensor)
        for kind, axis in zip(wanted, axes, strict=False):
            if kind is not ParallelType.SERIAL and (not kinds or kind in kinds):
                if (found := find_axis(domain.loop, axis, MappingMode.PERMISSIVE)) is not None:
                    domain = domain.parallelize(found, kind)
        set_domain(tensor, domain)


def producers_up_to(reference: SSAValue, boundary: Collection[SSAValue]) -> list[SSAValue]:
    """Returns the tensors that the reference is computed from, stopping before the boundary."""
    needed, found = {reference}, []
    for op in reversed(Subgraph.around(reference).ops):
        if not needed.isdisjoint(op.results) and set(boundary).isdisjoint(op.results):
            needed.update(op.operands)
            found += [op.result] * (op is not reference.owner)
    return found


def followers(
    reference: SSAValue, selected: Collection[SSAValue]
) -> Iterator[tuple[SSAValue, Counterparts]]:
    """Yields the selected tensors, bar the reference and inputs, with its axes' counterparts."""
    fusion = Subgraph.around(reference)
    found = counterparts(fusion, reference, domain_of(reference).loop)
    chosen = {definition(tensor) for tensor in selected} if selected else set(fusion.ops)
    for op in fusion.ops:
        if op in chosen and op is not reference.owner and op.result in found:
            yield op.result, found[op.result]


def prefix_length(reference: SSAValue, position: int) -> int:
    """Checks a position between loop axes, where -1 is after the last."""
    rank = len(domain_of(reference).loop)
    if not -rank - 1 <= position <= rank:
        raise schedule_error(reference, f"position {position} is outside its {rank} loop axes")
    return position % (rank + 1)


def _replayed(domain: TensorDomain, axes: Counterparts, count: int) -> TensorDomain:
    existing = {canonical(axis): axis for axis in domain.loop if not axis.is_broadcast}
    matched = [axis for axis in axes[:count] if axis is not None]
    if all(axis.is_broadcast or canonical(axis) in existing for axis in matched):
        reused = [existing.get(canonical(axis), axis) for axis in matched]
        matched = reused if set(reused) <= set(domain.loop) else matched
    _check_merges(matched)
    replayed = adopt_loop(domain, matched, [axis for axis in axes[count:] if axis is not None])
    if replayed.loop[: domain.inline] != domain.loop[: domain.inline]:
        return replace(replayed, inline=0)
    return replayed


def _check_merges(axes: Sequence[IterDomain]) -> None:
    for axis in history(axes):
        if isinstance(axis, Merge) and axis.outer.is_reduction != axis.inner.is_reduction:
            raise ScheduleError(
                f"cannot replay the merge of {axis.outer} and {axis.inner}: "
                "a reduction axis merges only with another"
            )
