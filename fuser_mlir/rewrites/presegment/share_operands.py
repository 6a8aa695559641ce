"""Lets the matrices of a batch share an operand that is repeated for them, instead of copying it.

matmul(q[B, 32, M, D], repeat each of k[B, 8, D, N] 4 times)
    ->  matmul(q[B, 8, 4, M, D], k[B, 8, 1, D, N])
"""

from dataclasses import dataclass
from typing import Any

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import (
    CopyOp,
    ExpandOp,
    MatmulOp,
    PermuteOp,
    ReshapeOp,
    TensorOp,
    type_of,
)
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.rewrites.expansion.tensors import Tensors, shape_of
from fuser_mlir.rewrites.patterns import has_domain
from fuser_mlir.rewrites.sized_rules import SizedRulesPass


def share_operand(op: TensorOp, t: Tensors) -> SSAValue | None:
    if (
        not isinstance(op, MatmulOp)
        or has_domain(op.result)
        or not op.type.dtype.is_half_width_float
    ):
        return None
    shapes = [shape_of(operand) for operand in op.operands]
    for position in (0, 1) if shapes[0][:-2] == shapes[1][:-2] and len(shapes[0]) > 2 else ():
        value, rank = _behind_copies(op.operands[position]), len(shapes[0])
        turn = value.owner if isinstance(value.owner, PermuteOp) else None
        if turn and turn.order.data != (*range(rank - 2), rank - 1, rank - 2):
            continue
        if found := _repeated(turn.operands[0] if turn else value):
            source, axis, count = found
            other = t.split(op.operands[1 - position], axis, shape_of(source)[axis], count)
            source = t.move_axis(source, rank, rank - 1) if turn else source
            operands = [other, source] if position else [source, other]
            flags: dict[str, Any] = dict.fromkeys(op.properties, True)
            return t.merge(t.add(MatmulOp.make(operands, **flags)), axis)
    return None


def _repeated(value: SSAValue) -> tuple[SSAValue, int, Expr] | None:
    """Matches the merge of a batch axis with the next one, which is the only expanded axis."""
    merge = _behind_copies(value).owner
    expand = _behind_copies(merge.operands[0]).owner if isinstance(merge, ReshapeOp) else None
    if not isinstance(expand, ExpandOp):
        return None
    source, wide = expand.operands[0], list(expand.type.shape)
    grown = [n for n, size in enumerate(type_of(source).shape) if size != wide[n]]
    if len(grown) != 1 or not 0 < (n := grown[0]) < len(wide) - 2:
        return None
    merged = [*wide[: n - 1], wide[n - 1] * wide[n], *wide[n + 1 :]]
    return (source, n - 1, wide[n]) if merged == shape_of(value) else None


def _behind_copies(value: SSAValue) -> SSAValue:
    while isinstance(value.owner, CopyOp):
        value = value.owner.operands[0]
    return value


@dataclass(frozen=True)
class ShareOperandsPass(SizedRulesPass):
    """Broadcast a product's operand over a batch axis, instead of repeating it."""

    name = "share-operands"
    ROOT, RULES = MatmulOp, (share_operand,)
