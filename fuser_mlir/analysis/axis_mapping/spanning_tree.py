"""Finds, for some axes of a reference tensor, their counterparts on every connected tensor."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import count

from xdsl.ir import SSAValue

from fuser_mlir.analysis.axis_mapping.operand_map import lines_up, operand_map
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import type_of
from fuser_mlir.domain.axes.iter_domain import AxisMap, IterDomain, substitute

Counterparts = tuple[IterDomain | None, ...]


def counterparts(
    fusion: Subgraph, reference: SSAValue, axes: Sequence[IterDomain]
) -> dict[SSAValue, Counterparts]:
    """Visits each tensor once, along a spanning tree of producer, consumer and sibling edges.

    The path that keeps the most of the reference's axes wins, so the tree goes around a reduction
    and a broadcast where it can. Among equals, it avoids resizes.
    """
    witnesses = type_of(reference).logical
    found: dict[SSAValue, Counterparts] = {}
    order = count()
    queue: list[tuple[tuple[int, int, int], int, SSAValue, Counterparts]]
    queue = [((0, 0, 0), next(order), reference, (*axes, *witnesses))]
    while queue:
        (lost, gone, resizes), _, value, carried = heapq.heappop(queue)
        if value in found:
            continue
        found[value] = carried[: len(axes)]
        for neighbour, mapping, resized in _edges(fusion, value, found):
            moved = carried if mapping is None else substitute(mapping, *carried)
            kept = moved[len(axes) :]
            cost = (
                max(lost, sum(axis is None or axis.is_broadcast for axis in kept)),
                max(gone, kept.count(None)),
                resizes + resized,
            )
            heapq.heappush(queue, (cost, next(order), neighbour, moved))
    return found


def _edges(
    fusion: Subgraph, value: SSAValue, done: dict[SSAValue, Counterparts]
) -> Iterator[tuple[SSAValue, AxisMap | None, bool]]:
    """Yields each neighbour, the map onto its axes unless they are equal, and if it resizes."""
    steps = [(op, i, op.result) for op, i in fusion.uses(value)]
    if op := fusion.definition(value):
        yield from ((sibling, None, False) for sibling in op.results if sibling not in done)
        steps += [(op, i, source) for i, source in enumerate(op.operands)]
    for op, position, neighbour in steps:
        if neighbour in done:
            continue
        if lines_up(op, position):
            yield neighbour, None, False
        else:
            maps = operand_map(op, position)
            mapping = maps.to_result if neighbour.owner is op else maps.to_operand
            yield neighbour, mapping, maps.resizes
