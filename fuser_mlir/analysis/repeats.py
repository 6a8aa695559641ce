"""Recognizes a tensor that repeats another along one axis."""

from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import BroadcastOp, ExpandOp, ReshapeOp, type_of
from fuser_mlir.domain.symbolic.expr import Expr


class Repeat(NamedTuple):
    """A repeat adds a broadcast at `position`, expands it to `times`, and merges it into `axis`.

    With the new axis outside, `ab` becomes `abab`. With it inside, `ab` becomes `aabb`.
    """

    axis: int
    position: int
    times: Expr


def find_repeat(value: SSAValue) -> tuple[SSAValue, Repeat] | None:
    """Returns the source and how it is repeated, if the value is such a repetition."""
    if not isinstance(reshape := value.owner, ReshapeOp):
        return None
    if not isinstance(expand := reshape.operands[0].owner, ExpandOp):
        return None
    if not isinstance(broadcast := expand.operands[0].owner, BroadcastOp):
        return None
    source, wide = broadcast.operands[0], expand.type.visible
    expanded = [index for index, axis in enumerate(wide) if axis.expanded is not None]
    if len(expanded) != 1 or tuple(expanded) != broadcast.axes.data:
        return None
    (position,), old = expanded, type_of(source).visible
    for axis in (position, position - 1):
        if 0 <= axis < len(old) and not old[axis].is_broadcast:
            shape = list(type_of(source).shape)
            shape[axis] *= wide[position].size
            if tuple(shape) == reshape.type.shape:
                return source, Repeat(axis, position, wide[position].size)
    return None
