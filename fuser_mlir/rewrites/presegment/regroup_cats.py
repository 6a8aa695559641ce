"""Nested concatenations become one, and one of very many pieces becomes two levels.

    cat(cat(a, b), c)   ->  cat(a, b, c)
    cat(x0, ..., x99)   ->  cat(segment_set(cat(x0, ..., x31)), ...)

A kernel asks of each piece whether it holds the element at hand, and a piece's offset is the sum of
the lengths before it. So the work for an element grows with the number of pieces, and the size of
the kernel with its square. From `_MAX_PIECES` on, a second pass over memory costs less.
"""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import CatOp, SegmentSetOp, TensorOp, type_of
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.symbolic.expr import total
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass, is_private

_MAX_PIECES = 64
_GROUP = 32


def nested_cats(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """It matches only the outermost of a chain, so that each piece is visited once."""
    if not isinstance(op, CatOp) or _is_inner(op.result) or not any(map(_is_inner, op.operands)):
        return None
    pieces, pending = list[SSAValue](), list(reversed(op.operands))
    while pending:
        piece = pending.pop()
        if _is_inner(piece) and isinstance(piece.owner, CatOp):
            pending += reversed(piece.owner.operands)
        else:
            pieces.append(piece)
    return rewrite.redo(op, pieces)


def _is_inner(value: SSAValue) -> bool:
    """Returns whether a concatenation serves only as a piece of another along the same axis."""
    if not isinstance(value.owner, CatOp) or not is_private(value):
        return False
    user = value.get_user_of_unique_use()
    return isinstance(user, CatOp) and user.axis == value.owner.axis


def wide_cat(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    if not isinstance(op, CatOp) or len(op.operands) <= _MAX_PIECES:
        return None
    axis, axes, pieces = op.axis.data, list(op.type.logical), list(op.operands)

    def joined(group: list[SSAValue]) -> SSAValue:
        if len(group) == 1:
            return group[0]
        axes[axis] = Base(axis, total(type_of(piece).shape[axis] for piece in group))
        return rewrite.insert(SegmentSetOp.make([rewrite.redo(op, group, axes)]))

    groups = (pieces[first : first + _GROUP] for first in range(0, len(pieces), _GROUP))
    return rewrite.redo(op, list(map(joined, groups)))


@dataclass(frozen=True)
class RegroupCatsPass(RulesPass):
    """Join nested concatenations, and divide one of very many pieces among several kernels.

    A kernel takes at most 64 pieces.
    """

    name = "regroup-cats"
    RULES = (nested_cats, wide_cat)
