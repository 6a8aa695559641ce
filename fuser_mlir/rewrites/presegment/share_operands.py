"""Lets the matrices of a batch share an operand that is repeated for them, instead of copying it.

matmul(q[B, 32, M, D], repeat each of k[B, 8, D, N] 4 times)
    ->  matmul(q[B, 8, 4, M, D], k[B, 8, 1, D, N])
"""

from dataclasses import dataclass
from typing import Any

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import (
    ContractOp,
    CopyOp,
    ExpandOp,
    MatmulOp,
    PermuteOp,
    ReshapeOp,
    TensorOp,
    type_of,
)
from fuser_mlir.domain.axes.iter_domain import Base, IterType
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.rewrites.expansion.tensors import Tensors, dtype_of, shape_of
from fuser_mlir.rewrites.patterns import has_domain
from fuser_mlir.rewrites.sized_rules import SizedRulesPass


def share_operand(op: TensorOp, t: Tensors) -> SSAValue | None:
    if not _is_batched(op) or has_domain(op.result):
        return None
    rank = len(shape_of(op.result))
    for position in 0, 1:
        value, is_transposed = _behind_transposes(op.operands[position])
        if found := _repeated(value):
            source, axis, count = found
            other = t.split(op.operands[1 - position], axis, shape_of(source)[axis], count)
            source = t.move_axis(source, rank, rank - 1) if is_transposed else source
            a, b = (other, source) if position else (source, other)
            if isinstance(op, ContractOp):
                return t.merge(wide_product(a, b, t), axis)
            flags: dict[str, Any] = dict.fromkeys(op.properties, True)
            return t.merge(t.add(MatmulOp.make([a, b], **flags)), axis)
    return None


def _places(rank: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns where the operands' axes stand in a product of matrices with batch axes."""
    *batch, rows, columns, terms = range(rank + 1)
    return (*batch, rows, terms), (*batch, terms, columns)


def _is_batched(op: TensorOp) -> bool:
    """Matches a product of 16-bit matrices whose operands both have all its batch axes."""
    if (
        not isinstance(op, MatmulOp | ContractOp)
        or not dtype_of(op.operands[0]).is_half_width_float
    ):
        return False
    left, right = map(shape_of, op.operands)
    return (
        len(left) == len(shape_of(op.result)) > 2
        and left[:-2] == right[:-2]
        and (tuple(op.places(0)), tuple(op.places(1))) == _places(len(left))
        and op.type.logical[-1].is_reduction
    )


def wide_product(a: SSAValue, b: SSAValue, t: Tensors) -> SSAValue:
    """Multiplies 16-bit matrices of equal rank, and leaves the sums in f32."""
    rank = len(shape_of(a))
    logical = [Base(0, 1)] * rank + [Base(0, 1, IterType.REDUCTION)]
    left, right = _places(rank)
    return t.add(ContractOp.make([a, b], None, logical, left=left, right=right))


def _behind_transposes(value: SSAValue) -> tuple[SSAValue, bool]:
    """Also tells whether the last two axes were swapped an odd number of times."""
    value, rank = _behind_copies(value), len(shape_of(value))
    op = value.owner
    if isinstance(op, PermuteOp) and op.order.data == (*range(rank - 2), rank - 1, rank - 2):
        source, is_transposed = _behind_transposes(op.operands[0])
        return source, not is_transposed
    return value, False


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
    """Broadcast a product's operand over a batch axis, instead of repeating it.

    It applies to a 16-bit `matmul` or `contract`, as with shared key heads.
    """

    name = "share-operands"
    ROOT, RULES = (MatmulOp, ContractOp), (share_operand,)
