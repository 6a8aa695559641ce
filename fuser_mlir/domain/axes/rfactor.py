"""Splits a reduction in two, as nvFuser's rfactor does."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from fuser_mlir.domain.axes.iter_domain import (
    Base,
    IterDomain,
    IterType,
    Split,
    bases,
    history,
    substitution,
)
from fuser_mlir.domain.axes.root import RootDomain, root_axes
from fuser_mlir.domain.axes.tensor_domain import TensorDomain, dense
from fuser_mlir.errors import ScheduleError


def rfactor(domain: TensorDomain, axes: Collection[int]) -> tuple[TensorDomain, TensorDomain]:
    """Returns the domains of a producer that reduces the chosen loop axes, and of the rest."""
    chosen = {domain.loop[domain.position(axis)] for axis in axes}
    _check_choice(domain, chosen)
    steps = history(axis for axis in domain.loop if axis in chosen)
    factored = _apply_in_place(domain.logical, steps)
    order = None if domain.allocation is None else _apply_in_place(domain.allocation, steps)

    def on(logical: dict[IterDomain, Base]) -> TensorDomain:
        rebuild = substitution({axis: logical.get(axis) for axis in factored})
        unflagged = replace(
            domain, allocation=order or factored, contiguity=dense(order or factored)
        )
        result = unflagged.map_axes(rebuild)
        result = replace(result, logical=tuple(logical.values()))
        return result if order else replace(result, allocation=None)

    kinds = {a: IterType.ITERATION for a in factored if a.is_reduction and a not in chosen}
    producer = on({a: _as_base(a, p, kinds.get(a, a.kind)) for p, a in enumerate(factored)})
    remaining = [axis for axis in factored if axis not in chosen]
    consumer = on({a: _as_base(a, p, a.kind) for p, a in enumerate(remaining)})
    return (
        replace(producer, root=_root(domain, factored), memory=None, inline=0, buffers=1),
        replace(consumer, root=None),
    )


def _check_choice(domain: TensorDomain, chosen: set[IterDomain]) -> None:
    shown = domain.show(domain.loop)
    if not chosen:
        raise ScheduleError("rfactor needs at least one axis")
    for position, axis in enumerate(domain.loop):
        if axis in chosen and not axis.is_reduction:
            raise ScheduleError(f"cannot rfactor axis {position} of {shown}: it is no reduction")
    if all(axis in chosen for axis in domain.loop if axis.is_reduction):
        raise ScheduleError(f"rfactor must leave one of the reduction axes of {shown}")


def _apply_in_place(
    axes: Sequence[IterDomain], steps: Sequence[IterDomain]
) -> tuple[IterDomain, ...]:
    """Applies the steps that `axes` have not yet taken. A merge takes its outer input's slot."""
    result = list(axes)
    taken = set(history(axes))
    for step in steps:
        if step in taken or not step.inputs:
            continue
        if not set(step.inputs).issubset(result):
            raise ScheduleError(
                f"cannot rfactor axis {step}: the allocation domain transforms "
                f"{bases([step])} differently from the loop domain"
            )
        outputs = step.parts if isinstance(step, Split) else (step,)
        slot = result.index(step.inputs[0])
        result[slot : slot + 1] = outputs
        result = [axis for axis in result if axis not in step.inputs]
        taken.update(outputs)
    return tuple(result)


def _as_base(axis: IterDomain, position: int, kind: IterType) -> Base:
    return Base(position, axis.extent, kind, axis.expanded if isinstance(axis, Base) else None)


def _root(domain: TensorDomain, factored: Sequence[IterDomain]) -> RootDomain:
    axes = root_axes([axis.size for axis in domain.logical])
    root = domain.root or RootDomain(axes, axes)
    rebuild = substitution(dict(zip(domain.logical, root.logical, strict=True)))
    return RootDomain(root.axes, tuple(map(rebuild, factored)))
