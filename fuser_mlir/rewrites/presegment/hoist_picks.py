"""A gather of one element from each row moves above the elementwise ops that make the rows.

    gather(cast(x) - shift, label)  ->  cast(gather(x, label)) - shift

The rows' other readers then have those ops to themselves, so a scheduler can cache what they read.
It runs after approximations and multiply-adds are chosen, so that the copies give the same bits.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import CastOp, ElementwiseOp, GatherOp, TensorOp, type_of
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass

_MAX_OPS = 32


def pick_first(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    if not isinstance(op, GatherOp) or not op.type.visible[op.axis.data].is_broadcast:
        return None
    (rows, index), axis = op.operands, op.axis.data
    copied = _row_math(rows, axis)
    if not copied or any(a.expanded is not None for a in type_of(index).visible):
        return None
    checks: dict[str, Any] = {"wrap": op.wrap is not None, "site": op.site and op.site.data}

    @cache
    def picked(value: SSAValue) -> SSAValue:
        if not _varies(value, axis):
            return value
        if (source := value.owner) not in copied:
            return rewrite.insert(GatherOp.make([value, index], axis=axis, **checks))
        assert isinstance(source, CastOp | ElementwiseOp)
        operands = list(map(picked, source.operands))
        if isinstance(source, ElementwiseOp):
            return rewrite.apply(source.ROW.name, *operands, approx=bool(source.approx))
        return rewrite.insert(CastOp.make(operands, type_of(value).dtype))

    return picked(rows)


def _row_math(rows: SSAValue, axis: int) -> set[object]:
    """Returns the elementwise ops that vary along the axis, or none if many or any is expanded."""
    found, pending = set[object](), [rows]
    while pending:
        value = pending.pop()
        if len(found) > _MAX_OPS or any(a.expanded is not None for a in type_of(value).visible):
            return set()
        op = value.owner
        if isinstance(op, CastOp | ElementwiseOp) and op not in found and _varies(value, axis):
            found.add(op)
            pending += op.operands
    return found


def _varies(value: SSAValue, axis: int) -> bool:
    axes = type_of(value).visible
    return bool(axes) and not axes[axis].is_broadcast


@dataclass(frozen=True)
class HoistPicksPass(RulesPass):
    """Move a gather of one element from each row above the elementwise ops on the rows."""

    name = "hoist-picks"
    RULES = (pick_first,)
