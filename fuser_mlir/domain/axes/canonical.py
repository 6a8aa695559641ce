"""Axes have a normal form, so that different derivations of one index compare equal.

In `canonical`, a reshape and its inverse cancel, merges associate, and stacked resizes add up.
`without_broadcasts` takes that form one step further, and so does the module `simplified`. A
transform that no rule here names is compared as it is written.
"""

from fuser_mlir.domain.axes.iter_domain import (
    Flip,
    IterDomain,
    Merge,
    Resize,
    RowTransform,
    Split,
    history,
    merge_all,
    phantom,
    resize,
    substitution,
)
from fuser_mlir.domain.memo import by_identity
from fuser_mlir.domain.symbolic.expr import ONE, product


@by_identity
def canonical(axis: IterDomain) -> IterDomain:
    if axis.is_broadcast:
        return phantom(axis.extent)
    if not axis.inputs:
        return axis
    inputs = [canonical(source) for source in axis.inputs]
    match axis:
        case Merge():
            return merged([*factors_of(inputs[0]), *factors_of(inputs[1])])
        case Split() if axis.divides:
            return _exact_part(inputs[0], axis)
        case Resize() if isinstance(first := inputs[0], Resize):
            return resize(first.source, first.left + axis.left, first.right + axis.right)
        case Flip() if isinstance(first := inputs[0], Flip):
            return first.source
        case RowTransform():
            return axis.on(inputs[0], canonical(axis.row))
    return axis.with_inputs(*inputs)


@by_identity
def without_broadcasts(axis: IterDomain | None) -> IterDomain | None:
    """Returns the normal form with its broadcasts removed: merge(i0, b1) gives i0."""
    if axis is None or (axis := canonical(axis)).is_broadcast:
        return None
    broadcasts = dict.fromkeys(a for a in history([axis]) if a.is_broadcast)
    stripped = substitution(broadcasts)(axis) if broadcasts else axis
    return stripped if stripped is None or not broadcasts else canonical(stripped)


@by_identity
def with_plain_broadcasts(axis: IterDomain) -> IterDomain:
    """Keeps an axis's transforms, but for the inputs of merges that only amount to a broadcast.

    Such an input is left where a split undoes a reshape's merge with a broadcast.
    """
    parts = (part for step in history([axis]) if isinstance(step, Merge) for part in step.inputs)
    hidden = [part for part in parts if canonical(part).is_broadcast and not part.is_broadcast]
    return substitution({part: canonical(part) for part in hidden})(axis) or axis


def factors_of(axis: IterDomain) -> list[IterDomain]:
    return [*factors_of(axis.outer), axis.inner] if isinstance(axis, Merge) else [axis]


def merged(factors: list[IterDomain]) -> IterDomain:
    kept: list[IterDomain] = []
    for factor in factors:
        if factor.is_broadcast and factor.extent == 1:
            continue
        if isinstance(factor, Split) and factor.divides and kept[-1:] == [factor.parts[0]]:
            return merged([*kept[:-1], *factors_of(factor.source), *_after(factors, factor)])
        if kept and kept[-1].is_broadcast and factor.is_broadcast:
            factor = phantom(kept.pop().extent * factor.extent)
        kept.append(factor)
    return merge_all(kept) if kept else phantom(ONE)


def _after(factors: list[IterDomain], factor: IterDomain) -> list[IterDomain]:
    return factors[factors.index(factor) + 1 :]


def _exact_part(source: IterDomain, part: Split) -> IterDomain:
    factors = factors_of(source)
    for cut in range(1, len(factors)):
        if product(factor.extent for factor in factors[cut:]) == part.inner_extent:
            return merged(factors[cut:] if part.is_inner else factors[:cut])
    return Split(source, part.inner_extent, False, part.is_inner, part.outer_extent)
