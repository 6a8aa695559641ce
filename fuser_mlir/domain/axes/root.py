"""A root domain says how a result's logical axes derive from the axes of an operand."""

from collections.abc import Sequence
from typing import NamedTuple

from fuser_mlir.domain.axes.iter_domain import (
    Base,
    Flip,
    IterDomain,
    IterType,
    Merge,
    Resize,
    Split,
    history,
    merge_all,
    split,
)
from fuser_mlir.domain.memo import by_identity
from fuser_mlir.domain.symbolic.expr import ONE, Expr, product


class RootDomain(NamedTuple):
    """`axes` line up with the operand's visible axes and have their sizes.

    `logical` derives each axis of the result from them. It has `None` for an axis that the operand
    knows nothing of, such as a new broadcast.
    """

    axes: tuple[Base, ...]
    logical: tuple[IterDomain | None, ...]


def root_axes(sizes: Sequence[Expr]) -> tuple[Base, ...]:
    return _root_axes(*sizes)


@by_identity
def _root_axes(*sizes: Expr) -> tuple[Base, ...]:
    return tuple(Base(position, size, IterType.ITERATION) for position, size in enumerate(sizes))


def invert(
    derived: Sequence[IterDomain | None], targets: Sequence[IterDomain]
) -> dict[IterDomain, IterDomain]:
    """Expresses the ancestors of `derived` as transforms of `targets`, which stand for `derived`.

    A merge is undone by a split and a split by a merge. A resize is stepped over.
    """
    known = {old: new for old, new in zip(derived, targets, strict=True) if old is not None}
    for axis in reversed(history(known)):
        if (new := known.get(axis)) is None:
            continue
        if isinstance(axis, Merge):
            quotient = axis.outer.extent if new.extent == axis.extent else None
            known[axis.outer], known[axis.inner] = split(new, axis.inner.extent, False, quotient)
        elif isinstance(axis, Split) and all(part in known for part in axis.parts):
            known[axis.source] = Merge(*(known[part] for part in axis.parts))
        elif isinstance(axis, Resize):
            known[axis.source] = new
        elif isinstance(axis, Flip):
            known[axis.source] = new.source if isinstance(new, Flip) else Flip(new)
    return known


@by_identity
def reshape_root(old: tuple[Expr, ...], new: tuple[Expr, ...]) -> RootDomain:
    """Plans a reshape: each smallest run of axes with a common size is merged, then split.

    Axes of size 1 take no part.
    """
    axes = root_axes(old)
    sources = [axis for axis in axes if axis.extent != 1]
    targets = [position for position, size in enumerate(new) if size != 1]
    logical: list[IterDomain | None] = [None] * len(new)
    while sources and targets:
        taken, produced = _common_run([axis.extent for axis in sources], [new[p] for p in targets])
        rest = merge_all(sources[:taken])
        for count in range(produced - 1, 0, -1):
            outer = product(new[position] for position in targets[:count])
            rest, logical[targets[count]] = split(rest, new[targets[count]], False, outer)
        logical[targets[0]] = rest
        sources, targets = sources[taken:], targets[produced:]
    return RootDomain(axes, tuple(logical))


def _common_run(old: Sequence[Expr], new: Sequence[Expr]) -> tuple[int, int]:
    """Returns the lengths of the shortest prefixes whose products, or rests, are visibly equal."""
    prefixes = {product(new[:count]): count for count in range(len(new) - 1, 0, -1)}
    size = ONE
    for count, extent in enumerate(old[:-1], 1):
        size *= extent
        if size in prefixes and size != 0:
            return count, prefixes[size]
    suffixes = {product(new[count:]): count for count in range(1, len(new))}
    for count in range(len(old) - 1, 0, -1):
        if (size := product(old[count:])) in suffixes and size != 0:
            return _common_run(old[:count], new[: suffixes[size]])
    return len(old), len(new)
