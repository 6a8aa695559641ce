"""Matrix products that sum one term, or none, are elementwise and fuse with their neighbours."""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import (
    BroadcastOp,
    CastOp,
    FullOp,
    LibraryProductOp,
    SqueezeOp,
    TensorOp,
    TensorType,
    type_of,
)
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass


def one_term(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """The contracted axis is a broadcast. Expanded operands would give an expanded result."""
    if not isinstance(op, LibraryProductOp):
        return None
    last = len(op.type.logical) - 1
    contracted = [op.operand_type(i).visible[op.places(i).index(last)] for i in (0, 1)]
    expanded = (a.expanded is not None for v in op.operands for a in type_of(v).visible)
    if not all(axis.is_broadcast for axis in contracted) or any(expanded):
        return None
    product = rewrite.apply("mul", _lined_up(op, 0, rewrite), _lined_up(op, 1, rewrite))
    return _finished(op, product, rewrite)


def no_terms(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    if not isinstance(op, LibraryProductOp) or op.type.logical[-1].size != 0:
        return None
    zero = rewrite.constant(0.0, op.type.dtype.for_math)
    zeros = FullOp.of([zero], [TensorType.of(op.type.visible, op.type.dtype.for_math)])
    return _finished(op, rewrite.insert(zeros), rewrite)


def _lined_up(op: LibraryProductOp, position: int, rewrite: Rewrite) -> SSAValue:
    """Gives an operand the axes of the result, without the contracted one."""
    value, places, rank = op.operands[position], op.places(position), len(op.type.visible)
    if rank in places:
        value = rewrite.insert(SqueezeOp.make([value], axes=(places.index(rank),)))
        places.remove(rank)
    if missing := tuple(place for place in range(rank) if place not in places):
        value = rewrite.insert(BroadcastOp.make([value], axes=missing))
    return _cast(value, op.type.dtype.for_math, rewrite)


def _finished(op: LibraryProductOp, value: SSAValue, rewrite: Rewrite) -> SSAValue:
    if len(op.operands) == 3:
        value = rewrite.apply("add", value, _lined_up(op, 2, rewrite))
    return _cast(value, op.type.dtype, rewrite)


def _cast(value: SSAValue, dtype: DType, rewrite: Rewrite) -> SSAValue:
    return value if type_of(value).dtype is dtype else rewrite.insert(CastOp.make([value], dtype))


@dataclass(frozen=True)
class SimplifyContractionsPass(RulesPass):
    """Replace a matmul or linear by a product where K is 1, and by zeros where K is 0."""

    name = "simplify-contractions"
    RULES = (no_terms, one_term)
