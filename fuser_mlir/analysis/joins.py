"""Finds the concatenations that divide an axis of a tensor into ranges with separate sources."""

from collections.abc import Container
from itertools import accumulate
from typing import NamedTuple

from fuser_mlir.analysis.axis_mapping.read_map import Axes, read_through
from fuser_mlir.dialects.fuser import CatOp, TensorOp, type_of

_MAX_PIECES = 8
"""Each piece gets a copy of the code that follows the cat."""


class Join(NamedTuple):
    """A cat passes from one piece to the next at each of `seams`, along a tensor's `axis`."""

    axis: int
    seams: tuple[int, ...]


def find_joins(result: TensorOp, ops: Container[object]) -> dict[CatOp, Join]:
    """Returns the cats among `ops` with constant lengths along one of the result's own axes."""
    joins: dict[CatOp, Join] = {}
    pending: list[tuple[TensorOp, Axes]] = [(result, result.type.logical)]
    seen: set[object] = set()
    while pending:
        op, axes = pending.pop()
        if isinstance(op, CatOp) and (joined := op.type.logical[op.axis.data]) in axes:
            lengths = [type_of(piece).shape[op.axis.data] for piece in op.operands[:-1]]
            if len(lengths) < _MAX_PIECES and not any(length.terms for length in lengths):
                seams = accumulate(length.offset for length in lengths)
                joins[op] = Join(axes.index(joined), tuple(seams))
        for position, operand in enumerate(op.operands):
            if (
                isinstance(source := operand.owner, TensorOp)
                and source in ops
                and source not in seen
            ):
                seen.add(source)
                pending.append((source, read_through(op, position, axes)))
    return joins
