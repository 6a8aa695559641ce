"""Places the axes of a tree of transforms in rows by their depth, with few crossings."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from fuser_mlir.domain.axes.iter_domain import IterDomain, Split, bases, history

ColumnByRow = dict[int, float]
"""This has an axis's column in each row, from the row that makes it to the row that consumes it."""


def lay_out(leaves: Sequence[IterDomain]) -> dict[IterDomain, ColumnByRow]:
    """Places each axis.

    Leaves run on to the last row, where they stand in the order of their derivation.
    """
    level: dict[IterDomain, int] = {}
    children: dict[IterDomain, list[IterDomain]] = {}
    for axis in history(leaves):
        level[axis], children[axis] = max((level[s] + 1 for s in axis.inputs), default=0), []
        for source in axis.inputs:
            children[source].append(axis)
    order, bottom = _depth_first(leaves, children), max(level.values())
    columns: dict[IterDomain, ColumnByRow] = {axis: {} for axis in order}
    origins = {axis: frozenset(bases([axis])) for axis in order if not children[axis]}
    leaf_counts, column = Counter(origins.values()), 0.0
    for axis, origin in origins.items():  # a leaf gets room for the logical axes that it merges
        room = max(len(origin) / leaf_counts[origin], 1.0)
        columns[axis][bottom], column = column + room / 2, column + room
    for row in reversed(range(bottom)):
        wanted: dict[IterDomain, float] = {}
        for axis in (other for other in order if level[other] <= row):
            successors = [other for other in children[axis] if level[other] == row + 1] or [axis]
            if row + 1 in columns[successors[0]]:
                wanted[axis] = fmean(columns[other][row + 1] for other in successors)
        for axis, place in _spread(wanted, in_order=row == 0).items():
            columns[axis][row] = place
    return columns


def _depth_first(
    leaves: Sequence[IterDomain], children: dict[IterDomain, list[IterDomain]]
) -> list[IterDomain]:
    """Orders the axes depth first, with outer axes before inner ones."""
    order: dict[IterDomain, None] = {}
    origins = sorted(bases(leaves), key=lambda axis: -axis.position)
    pending: list[IterDomain] = [*origins]
    while pending:
        if (axis := pending.pop()) not in order:
            order[axis] = None
            pending += sorted(children[axis], key=lambda c: isinstance(c, Split) and not c.is_inner)
    return list(order)


def _spread(wanted: dict[IterDomain, float], in_order: bool) -> dict[IterDomain, float]:
    """Moves axes at least a column apart.

    Those that crowd each other move as a block, around its centre.
    """
    row = list(wanted) if in_order else sorted(wanted, key=wanted.__getitem__)
    blocks: list[list[float]] = []
    for number, axis in enumerate(row):
        blocks.append([wanted[axis] - number])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    offsets = (fmean(block) for block in blocks for _ in block)
    return {axis: n + offset for n, (axis, offset) in enumerate(zip(row, offsets, strict=True))}
