"""Composes broadcasts, squeezes and plain copies, where one such op or none does the same.

squeeze(broadcast(x, [0, 2]), [0])  ->  broadcast(x, [1])
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import BroadcastOp, CopyOp, SqueezeOp, TensorOp, domain_of, type_of
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass, has_domain, is_output


def plain_copy(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """Removes a copy that changes neither layout nor sharding, and whose storage no caller sees."""
    if not isinstance(op, CopyOp) or op.domain is not None or is_output(op.result):
        return None
    source = domain_of(op.operands[0])
    return None if source.is_scheduled or source.mesh else op.operands[0]


def compose(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """These ops only add and drop axes that nothing varies along, so the types say it all."""
    if not isinstance(op, BroadcastOp | SqueezeOp) or has_domain(op.operands[0]):
        return None
    if not isinstance(first := op.operands[0].owner, BroadcastOp | SqueezeOp):
        return None
    (source,) = first.operands
    old, new = type_of(source).visible, op.type.logical
    if old == new:
        return source
    if (added := _extra_axes(new, old)) and all(
        new[position].expanded is None for position in added
    ):
        return rewrite.insert(BroadcastOp.make([source], axes=added))
    if dropped := _extra_axes(old, new):
        return rewrite.insert(SqueezeOp.make([source], axes=dropped))
    return None


def _extra_axes(longer: Sequence[Base], shorter: Sequence[Base]) -> tuple[int, ...]:
    """Returns the broadcasts whose removal turns the longer list into the shorter, if any do."""
    pending, extra = list(shorter), list[int]()
    for position, axis in enumerate(longer):
        if pending and pending[0].at(0) == axis.at(0):
            del pending[0]
        else:
            extra.append(position)
    fits = not pending and all(longer[position].is_broadcast for position in extra)
    return tuple(extra) if fits else ()


@dataclass(frozen=True)
class RemoveBroadcastSqueezePass(RulesPass):
    """Compose adjacent broadcasts, squeezes and copies into one such op, or none."""

    name = "remove-broadcast-squeeze"
    RULES = (plain_copy, compose)
