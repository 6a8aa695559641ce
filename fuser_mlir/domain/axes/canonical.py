"""Axes have a normal form, so that different derivations of one index compare equal.

In `canonical`, a reshape and its inverse cancel, merges associate, and stacked resizes add up.
`without_broadcasts` and `simplified` each take that form one step further. A transform that no
rule here names is compared as it is written.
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
from fuser_mlir.domain.symbolic.expr import ONE, Expr, product


@by_identity
def canonical(axis: IterDomain) -> IterDomain:
    if axis.is_broadcast:
        return phantom(axis.extent)
    if not axis.inputs:
        return axis
    inputs = [canonical(source) for source in axis.inputs]
    match axis:
        case Merge():
            return _merged([*_factors(inputs[0]), *_factors(inputs[1])])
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
def simplified(axis: IterDomain) -> IterDomain:
    """Returns the normal form without unit factors, and with nested divisible splits joined.

    The index stays the same. Unlike `canonical`, this may take apart the two halves of a split,
    so its results are only for comparing, and do not make up a loop domain.
    """
    if not (axis := canonical(axis)).inputs:
        return axis
    inputs = [simplified(source) for source in axis.inputs]
    match axis:
        case Merge():
            factors = [*_factors(inputs[0]), *_factors(inputs[1])]
            return _merged([factor for factor in factors if factor.extent != 1] or factors[:1])
        case Split() if axis.divides:
            return _simplest_part(inputs[0], axis.outer_extent, axis.inner_extent, axis.is_inner)
        case RowTransform():
            return axis.on(inputs[0], simplified(axis.row))
    return axis.with_inputs(*inputs)


def _factors(axis: IterDomain) -> list[IterDomain]:
    return [*_factors(axis.outer), axis.inner] if isinstance(axis, Merge) else [axis]


def _merged(factors: list[IterDomain]) -> IterDomain:
    kept: list[IterDomain] = []
    for factor in factors:
        if factor.is_broadcast and factor.extent == 1:
            continue
        if isinstance(factor, Split) and factor.divides and kept[-1:] == [factor.parts[0]]:
            return _merged([*kept[:-1], *_factors(factor.source), *_after(factors, factor)])
        if kept and kept[-1].is_broadcast and factor.is_broadcast:
            factor = phantom(kept.pop().extent * factor.extent)
        kept.append(factor)
    return merge_all(kept) if kept else phantom(ONE)


def _after(factors: list[IterDomain], factor: IterDomain) -> list[IterDomain]:
    return factors[factors.index(factor) + 1 :]


def _exact_part(source: IterDomain, part: Split) -> IterDomain:
    factors = _factors(source)
    for cut in range(1, len(factors)):
        if product(factor.extent for factor in factors[cut:]) == part.inner_extent:
            return _merged(factors[cut:] if part.is_inner else factors[:cut])
    return Split(source, part.inner_extent, False, part.is_inner, part.outer_extent)


def _simplest_part(source: IterDomain, outer: Expr, inner: Expr, is_inner: bool) -> IterDomain:
    """Returns one part of a divisible split, taken as close to the base axes as it can be."""
    if (outer if is_inner else inner) == 1:
        return source
    if isinstance(source, Split) and source.divides and source.is_inner == is_inner:
        if is_inner:  # i % (a * b) % b is i % b
            return _simplest_part(source.source, outer * source.outer_extent, inner, True)
        return _simplest_part(source.source, outer, inner * source.inner_extent, False)
    if isinstance(source, Merge):  # the part may lie within one input of the merge
        low = source.inner.extent
        if is_inner and low % inner == 0:
            return _simplest_part(source.inner, low // inner, inner, True)
        if not is_inner and inner % low == 0:
            return _simplest_part(source.outer, outer, inner // low, False)
    return Split(source, inner, False, is_inner, outer)
