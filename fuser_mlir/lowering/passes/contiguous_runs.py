"""Finds runs of memory that a vector's lanes read completely, though not in order.

Interleaved pairs, strided slices of one tensor and repeated elements are read like that.
"""

from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.dialects import loop
from fuser_mlir.domain.symbolic.conditions import Condition
from fuser_mlir.domain.symbolic.expr import Expr

_MAX_VECTORS = 4


class ContiguousRun(NamedTuple):
    buffer: SSAValue
    start: Expr
    size: int
    mask: tuple[Condition, ...]
    loads: list[loop.LoadOp]


def find_runs(
    loads: Iterable[loop.LoadOp], lane: str, lanes: int, varying: Set[str]
) -> Iterator[ContiguousRun]:
    """Yields the runs without gaps. `varying` holds the symbols that differ between lanes."""
    groups: dict[tuple[SSAValue, Expr, tuple[Condition, ...]], dict[loop.LoadOp, set[int]]] = {}
    for load in loads:
        index = load.at.data[0]
        base = Expr({m: c for m, c in index.terms if all(lane not in a.symbols for a in m)})
        mask = tuple(c for c in load.mask if varying.isdisjoint(c.value.symbols))
        by_lane = [condition for condition in load.mask if condition not in mask]
        used = (index - base).symbols.union(*(condition.value.symbols for condition in by_lane))
        if used <= {lane} and varying.isdisjoint(base.symbols):
            active = [
                {lane: n} for n in range(lanes) if all(c.evaluate({lane: n}) for c in by_lane)
            ]
            offsets = {(index - base).evaluate(values) for values in active}
            groups.setdefault((load.buffer, base, mask), {})[load] = offsets
    for (buffer, base, mask), members in groups.items():
        read = set[int]().union(*members.values())
        if 1 < len(read) <= _MAX_VECTORS * lanes and len(read) == max(read) - min(read) + 1:
            yield ContiguousRun(buffer, base + min(read), len(read), mask, list(members))
