"""Replays one tensor's transforms on another."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from fuser_mlir.domain.axes.iter_domain import (
    Base,
    IterDomain,
    IterType,
    bases,
    history,
    substitution,
)
from fuser_mlir.domain.axes.tensor_domain import TensorDomain, uncovered
from fuser_mlir.errors import ScheduleError


def self_replay(
    mapping: Mapping[IterDomain, IterDomain], wanted: Iterable[IterDomain]
) -> dict[IterDomain, IterDomain]:
    """Extends a map from source to target axes to the `wanted` source axes.

    This is the core, and holds no policy: the caller chooses what corresponds and what is wanted.
    """
    rebuild = substitution(mapping)
    extended = dict(mapping)
    for axis in wanted:
        if not _derives_from(axis, mapping) or (new := rebuild(axis)) is None:
            raise ScheduleError(f"cannot replay axis {axis}: it derives from an unmapped axis")
        extended[axis] = new
    return extended


def replay_domains(source: TensorDomain, target: TensorDomain) -> TensorDomain:
    """Gives the target the source's loop and allocation domains, contiguity and parallel types."""
    return replay_layout(source, replay_loop(source, target))


def replay_loop(source: TensorDomain, target: TensorDomain) -> TensorDomain:
    """Gives the target the source's loop domain and mesh. Its layout stays."""
    target = replace(target, mesh=source.mesh or target.mesh)
    replayed, extra = _replay_paired(source, target, source.loop)
    return _with_parallel_types(source, target.with_loop([*extra, *replayed.values()]), replayed)


def replay_layout(source: TensorDomain, target: TensorDomain) -> TensorDomain:
    """Gives the target the source's allocation domain, if it has one, and its contiguity."""
    replayed, extra = _replay_paired(source, target, source.memory_order)
    flags = dict(zip(source.memory_order, source.contiguity, strict=True))
    new_flags = {new: flags[old] is not False for old, new in replayed.items()}
    allocation = None if source.allocation is None else (*extra, *replayed.values())
    contiguity = tuple(
        None if axis.is_broadcast or axis.is_reduction else new_flags[axis]
        for axis in (target.logical if allocation is None else allocation)
    )
    target = replace(target, allocation=allocation, contiguity=contiguity)
    return target if allocation is None else _with_parallel_types(source, target, replayed)


def adopt_loop(
    target: TensorDomain, matched: Sequence[IterDomain], preferred: Sequence[IterDomain] = ()
) -> TensorDomain:
    """Gives the target a loop domain that starts with `matched`.

    The rest follows: the `preferred` axes that fit, the old loop axes that survive, any leftovers.
    """
    if list(target.loop[: len(matched)]) == list(matched):
        return target
    free = uncovered(matched, target.logical)
    survivors = [axis for axis in target.loop if _derives_from(axis, free)]
    rest = [*survivors, *uncovered([*matched, *survivors], target.logical)]
    first = [axis for axis in dict.fromkeys(preferred) if axis in rest]
    return target.with_loop([*matched, *first, *(axis for axis in rest if axis not in first)])


def _derives_from(axis: IterDomain, ancestors: Iterable[IterDomain]) -> bool:
    known = set(ancestors)
    for step in history([axis]):
        if step.inputs and known.issuperset(step.inputs):
            known.add(step)
    return axis in known


def _replay_paired(
    source: TensorDomain, target: TensorDomain, axes: Sequence[IterDomain]
) -> tuple[dict[IterDomain, IterDomain], list[Base]]:
    """Replays `axes`, less those of dropped reductions; also gives the target's own reductions."""
    old, new = list(source.logical), list(target.logical)
    longer = max(old, new, key=len)
    if len(old) != len(new):
        longer[:] = [axis for axis in longer if not axis.is_reduction]
    if len(old) != len(new):
        raise ScheduleError(f"cannot pair the axes {source.logical} with {target.logical}")
    for a, b in zip(old, new, strict=True):
        if a.kind is not b.kind and IterType.SYMBOLIC not in (a.kind, b.kind):
            raise ScheduleError(f"cannot pair axis {a} with axis {b}")
    dropped = set(source.logical).difference(old)
    wanted = [axis for axis in axes if dropped.isdisjoint(bases([axis]))]
    mapping = self_replay(dict(zip(old, new, strict=True)), wanted)
    return {axis: mapping[axis] for axis in wanted}, [a for a in target.logical if a not in new]


def _with_parallel_types(
    source: TensorDomain, target: TensorDomain, replayed: Mapping[IterDomain, IterDomain]
) -> TensorDomain:
    copied = {new: source.parallel[old] for old, new in replayed.items() if old in source.parallel}
    return replace(target, parallel={**target.parallel, **copied})
