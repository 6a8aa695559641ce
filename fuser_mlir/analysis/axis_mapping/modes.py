"""Two axes of one tensor are mapped if they have the same normal form, which a mode chooses."""

from collections.abc import Sequence
from enum import Enum

from fuser_mlir.domain.axes.canonical import without_broadcasts
from fuser_mlir.domain.axes.iter_domain import IterDomain
from fuser_mlir.domain.axes.simplified import simplified


class MappingMode(Enum):
    EXACT = "exact"
    """This maps producers with consumers and siblings, but no broadcast with what resolves it."""
    ALMOST_EXACT = "almost_exact"
    """This adds the axes that have the same index although their transforms differ."""
    BROADCAST = "broadcast"
    """This adds to `EXACT` the broadcasts with the axes that resolve them."""
    PERMISSIVE = "permissive"
    """This adds to `BROADCAST` the axes that have the same index once broadcasts are left out."""
    LOOP = "loop"
    """This maps the loop axes that inlining ties to one loop."""


def normal_form(axis: IterDomain, mode: MappingMode) -> IterDomain | None:
    """Returns the term that a mode compares, or `None` if nothing is left of the axis."""
    if mode is MappingMode.PERMISSIVE:
        return without_broadcasts(axis)
    return simplified(axis) if mode is MappingMode.ALMOST_EXACT else axis


def find_axis(
    axes: Sequence[IterDomain], wanted: IterDomain | None, mode: MappingMode
) -> int | None:
    """Returns the position of `wanted` among axes of its tensor, or else of one mapped to it."""
    if wanted is None:
        return None
    if wanted in axes:
        return axes.index(wanted)
    if wanted.is_broadcast or (form := normal_form(wanted, mode)) is None:
        return None
    matches = (position for position, axis in enumerate(axes) if normal_form(axis, mode) == form)
    return next(matches, None)
