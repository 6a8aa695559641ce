"""Finds out whether one kernel would take longer than the kernels that it replaces.

It can, although it moves fewer bytes: by repeating math, by reading across an input's rows, or by
leaving much work to the few threads that a reduction has.
"""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.scheduling.common.cost_model import LAUNCH
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.common.workload import floor_microseconds
from fuser_mlir.scheduling.schedulers.registry import ask_schedulers

_MARGIN = 1.25
"""One kernel may seem this much slower, since a cut also costs memory and time on the host."""
_PRODUCT_MARGIN = 1.02
"""Products take long, and their times are easier to foresee."""


class Slowdown(NamedTuple):
    together: float
    apart: float


def is_near_floor(merged: Candidate, microseconds: float) -> bool:
    """Returns whether no division could be clearly faster, which spares estimating any."""
    return not merged.fusion.products and microseconds <= _MARGIN * (
        floor_microseconds(merged) + LAUNCH
    )


def slowdown(merged: Candidate, together: float, parts: Iterable[float]) -> Slowdown | None:
    """Returns both times, if the parts are clearly faster apart. It takes no more than it needs."""
    if is_near_floor(merged, together):
        return None
    apart = 0.0
    for part in parts:
        apart += part
        if together <= (_PRODUCT_MARGIN if merged.fusion.products else _MARGIN) * apart:
            return None
    return Slowdown(together, apart)


def by_itself(part: Subgraph, merged: Candidate) -> float:
    """Estimates a part of a fusion as its own segment, for the same sizes and with no guard."""
    sizes = merged.sizes.supposing(merged.values)
    best = ask_schedulers(Candidate(part, sizes, merged.device)).best
    return best.microseconds if best else inf
