"""Views the loop axes that one logical axis is split into as the digits of its index."""

from fuser_mlir.domain.axes.iter_domain import IterDomain, Resize, Skew, Split, history
from fuser_mlir.domain.axes.tensor_domain import TensorDomain


def digits(domain: TensorDomain, axis: IterDomain) -> list[int] | None:
    """Returns their positions in the loop domain, the most significant first.

    Returns `None` if a transform, such as a merge, does not keep the axis's elements in order.
    """
    if axis.is_broadcast:
        return []
    if axis in domain.loop:
        return [domain.loop.index(axis)]
    user = next(derived for derived in history(domain.loop) if axis in derived.inputs)
    if isinstance(user, Split):
        outer, inner = (digits(domain, part) for part in user.parts)
        return None if outer is None or inner is None else outer + inner
    return digits(domain, user) if isinstance(user, Resize | Skew) else None


def digits_below(period: int, domain: TensorDomain, axis: IterDomain) -> list[int] | None:
    """Returns the digits of the index modulo `period`, if the axis is split there."""
    found, span = digits(domain, axis) or [], 1
    steps = history([domain.loop[position] for position in found])
    if any(isinstance(step, Resize | Skew) for step in steps):
        return None
    for first in reversed(range(len(found))):
        span *= domain.loop[found[first]].extent.constant or 0
        if span == period:
            return found[first:]
    return None
