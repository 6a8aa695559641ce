"""Adds up the gradients that a tensor gets from its uses."""

from collections.abc import Sequence
from functools import reduce
from operator import add

from fuser_mlir.analysis.matching import constant_of
from fuser_mlir.dialects.fuser import CatOp, PadOp
from fuser_mlir.domain.symbolic.conditions import Condition, at_most, equal
from fuser_mlir.domain.symbolic.expr import ZERO
from fuser_mlir.rewrites.autodiff.terms import Term


def accumulated(parts: Sequence[Term]) -> Term:
    if len(parts) == 1:
        return parts[0]
    return _joined(parts) or reduce(add, (part.widened() for part in parts))


def _joined(parts: Sequence[Term]) -> Term | None:
    """Slices that tile an axis give their gradients side by side, and not padded and added."""
    pads = [op for part in parts if isinstance(op := part.op, PadOp)]
    if len(pads) < len(parts) or any(constant_of(pad.operands[1]) != 0 for pad in pads):
        return None
    axes = {dim for pad in pads for dim, widths in enumerate(pad.widths()) if widths != (0, 0)}
    if len(axes) != 1:
        return None
    (axis,), builder = axes, parts[0].builder
    pieces, end = list[Term](), ZERO

    def is_known(condition: Condition) -> bool:
        return builder.sizes.knows(condition.value) and builder.sizes.holds(condition)

    while pads:
        pad = next((pad for pad in pads if is_known(equal(pad.before.data[axis], end))), None)
        if pad is None or not is_known(at_most(0, pad.after.data[axis])):
            return None
        pads.remove(pad)
        pieces.append(Term(builder, pad.operands[0]))
        end = pad.before.data[axis] + pieces[-1].shape[axis]
    if not is_known(equal(end, parts[0].shape[axis])):
        return None
    return builder.add(CatOp.make([piece.widened().value for piece in pieces], axis=axis))
