"""Loop promotion gives inlined broadcasts the extents that their loops really have.

If `[i4, b1]` is merged, split by 8 and inlined into `[i4, i6]` scheduled alike, the shared loop
runs 3 times and not once. The producer's broadcast becomes a phantom of extent 6, along which its
values repeat. A tensor that lacks the broadcast altogether gains the merge too.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from fuser_mlir.analysis.stages import Stage
from fuser_mlir.domain.axes.canonical import canonical, with_plain_broadcasts, without_broadcasts
from fuser_mlir.domain.axes.iter_domain import IterDomain, Merge, phantom, substitution
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.errors import ScheduleError

SameExtent = Callable[[Expr, Expr], bool]
Change = tuple[IterDomain, IterDomain]


class PromotionConflict(ScheduleError):
    def __init__(self) -> None:
        super().__init__("a broadcast in it is resolved in ways that do not agree")


def promote(producer: Stage, position: int, same: SameExtent) -> bool:
    """Makes one shared axis of a producer and its consumers agree; tells whether any changed."""
    changed = False
    for consumer, read in producer.consumers:
        while True:
            producer_axis, consumer_axis = (
                producer.domain.loop[position],
                consumer.domain.loop[position],
            )
            carried = with_plain_broadcasts(read.mapping.carry(consumer_axis))
            if producer_axis.is_broadcast or canonical(producer_axis) == canonical(carried):
                break
            if change := _missing(producer_axis, producer_axis, carried, same):
                _apply(producer, change)
            elif change := _missing(consumer_axis, carried, producer_axis, same):
                _apply(consumer, change)
            elif same(producer_axis.extent, consumer_axis.extent):
                break
            else:
                raise PromotionConflict
            changed = True
    return changed


def _apply(stage: Stage, change: Change) -> None:
    domain = stage.domain
    promoted = domain.map_axes(substitution(dict([change])))
    if promoted.loop == domain.loop:
        raise PromotionConflict
    layout = {"allocation": domain.allocation, "contiguity": domain.contiguity}
    stage.domain = replace(promoted, logical=domain.logical, **layout)


def _missing(
    axis: IterDomain, has: IterDomain, wanted: IterDomain, same: SameExtent
) -> Change | None:
    """Finds one replacement in `axis` that adds a phantom of `wanted`.

    `has` is `axis` in the terms of `wanted`'s tensor, and has the same structure at the top.
    """
    if canonical(has) == canonical(wanted):
        return None
    if isinstance(wanted, Merge) and wanted.inner.is_broadcast and wanted.inner.extent != 1:
        if canonical(has) == canonical(wanted.outer):  # any phantom that it has is another one
            return axis, Merge(axis, phantom(wanted.inner.extent))
    if isinstance(has, Merge) and isinstance(wanted, Merge) and _parts_agree(has, wanted, same):
        if not isinstance(axis, Merge):
            return None
        for side in (0, 1):
            mine, old, new = axis.inputs[side], has.inputs[side], wanted.inputs[side]
            if not new.is_broadcast:
                if change := _missing(mine, old, new, same):
                    return change
            elif mine.is_broadcast and mine.extent == 1 and new.extent != 1:
                return axis, _with_side(axis.inputs, side, phantom(new.extent))
        return None
    for side in (0, 1):
        if isinstance(wanted, Merge) and (repeats := wanted.inputs[side]).is_broadcast:
            inside = _missing(axis, has, wanted.inputs[1 - side], same)
            if inside or repeats.extent == 1 or _repeats_on(has, side, repeats.extent, same):
                return inside
            return axis, _with_side((axis, axis), side, phantom(repeats.extent))
    for side in (0, 1):
        if isinstance(has, Merge) and isinstance(axis, Merge) and has.inputs[side].is_broadcast:
            return _missing(axis.inputs[1 - side], has.inputs[1 - side], wanted, same)
    if type(axis) is type(has) is type(wanted) and len(axis.inputs) == 1:
        return _missing(axis.inputs[0], has.inputs[0], wanted.inputs[0], same)
    return None


def _parts_agree(first: Merge, second: Merge, same: SameExtent) -> bool:
    """Two phantoms of different extents stand for different axes."""
    return all(
        without_broadcasts(a) == without_broadcasts(b)
        and (not a.is_broadcast or 1 in (a.extent, b.extent) or same(a.extent, b.extent))
        for a, b in zip(first.inputs, second.inputs, strict=True)
    )


def _repeats_on(axis: IterDomain, side: int, extent: Expr, same: SameExtent) -> bool:
    """Returns whether the outermost merges already repeat `axis` that often, on that side."""
    while isinstance(axis, Merge) and any(source.is_broadcast for source in axis.inputs):
        if axis.inputs[side].is_broadcast and same(axis.inputs[side].extent, extent):
            return True
        axis = axis.inner if axis.outer.is_broadcast else axis.outer
    return False


def _with_side(inputs: Sequence[IterDomain], side: int, axis: IterDomain) -> Merge:
    return Merge(inputs[0], axis) if side else Merge(axis, inputs[1])
