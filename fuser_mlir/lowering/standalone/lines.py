"""A tensor seen as lines along one axis, which is how scans and sorts see it."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import type_of
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, product
from fuser_mlir.scheduling.common.memory_order import stored_axes


def coordinates(flat: Expr, shape: Sequence[Expr], order: Sequence[int]) -> list[Expr]:
    """Takes apart an index that counts through the axes `order`, the last fastest."""
    at = [ZERO] * len(shape)
    for dim in reversed(order[1:]):
        flat, at[dim] = flat // shape[dim], flat % shape[dim]
    for dim in order[:1]:
        at[dim] = flat
    return at


class Lines:
    """The lines are numbered in the tensor's memory order."""

    def __init__(self, tensor: SSAValue, axis: int) -> None:
        order = [each.position for each in stored_axes(tensor)]
        self._shape, self._axis = type_of(tensor).shape, axis
        self._others = [dim for dim in order if dim != axis]
        self.count = product(self._shape[dim] for dim in self._others)
        self.are_innermost = order[-1:] == [axis]

    def at(self, line: Expr, position: Expr) -> list[Expr]:
        at = coordinates(line, self._shape, self._others)
        at[self._axis] = position
        return at
