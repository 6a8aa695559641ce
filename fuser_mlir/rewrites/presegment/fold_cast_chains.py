"""Shortens chains of casts, also across squeezes, reshapes and copies. No value ever changes.

    f16 -> f32, squeeze, -> f16   becomes   squeeze
    f64 -> f32 -> f16             stays: rounding twice differs from rounding once

Narrowing casts move towards the inputs and widening casts towards the outputs, so that they meet,
and so that what lies between them is held in the narrower type.

`A -> B -> C` becomes `A -> C` if nothing else uses `B`, and one of these holds:

- `B` holds every value of `A`. If `A` and `C` are integers and `B` is not, `C` must hold `A` too,
  because a float that is out of range saturates where an integer wraps.
- All three are integers, and `C` is no wider than `B`.
"""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import CastOp, CopyOp, ReshapeOp, SqueezeOp, TensorOp, domain_of
from fuser_mlir.domain.tables.dtypes import Category, DType
from fuser_mlir.domain.tables.value_sets import holds_all
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass, is_private


def can_skip(a: DType, b: DType, c: DType) -> bool:
    """Returns whether casting from a to c gives the same as going by way of b, for every value."""
    if a.category is c.category is Category.INTEGER:
        if b.category is Category.INTEGER:
            return holds_all(b, a) or c.itemsize <= b.itemsize  # both wrap
        return holds_all(b, a) and holds_all(c, a)  # a float that is out of range does not wrap
    return holds_all(b, a)


def same_type(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    is_identity = isinstance(op, CastOp) and op.operand_type().dtype is op.type.dtype
    return op.operands[0] if is_identity else None


def fold(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    first = _private_producer(op)
    if not isinstance(op, CastOp) or not isinstance(first, CastOp):
        return None
    if not can_skip(first.operand_type().dtype, first.type.dtype, op.type.dtype):
        return None
    return rewrite.redo(op, first.operands)


def hoist(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """A cast that does not widen moves above a meta op."""
    meta = _private_producer(op)
    if not isinstance(op, CastOp) or _widens(op) or meta is None or not _is_meta(meta):
        return None
    cast = rewrite.redo(op, meta.operands, meta.operand_type().visible)
    return cast if isinstance(meta, CopyOp) else rewrite.redo(meta, [cast], dtype=op.type.dtype)


def sink(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """A cast that widens moves below a meta op."""
    cast = _private_producer(op)
    if not isinstance(cast, CastOp) or not _widens(cast) or not _is_meta(op):
        return None
    (narrow,) = cast.operands
    if not isinstance(op, CopyOp):
        narrow = rewrite.redo(op, [narrow], dtype=cast.operand_type().dtype)
    return rewrite.redo(cast, [narrow], op.type.logical)


def _private_producer(op: TensorOp) -> TensorOp | None:
    if not isinstance(op, CastOp | SqueezeOp | ReshapeOp | CopyOp):
        return None
    (operand,) = op.operands
    return operand.owner if isinstance(operand.owner, TensorOp) and is_private(operand) else None


def _is_meta(op: TensorOp) -> bool:
    """Returns whether casts may cross the op.

    They do not cross a copy between devices, nor a broadcast, which would hide a matmul's operands.
    """
    if isinstance(op, CopyOp):
        new, old = domain_of(op.result), domain_of(op.operands[0])
        return new.mesh == old.mesh and not new.parallel and not old.parallel
    return isinstance(op, SqueezeOp | ReshapeOp) and bool(op.operand_type().visible)


def _widens(cast: CastOp) -> bool:
    return cast.type.dtype.itemsize > cast.operand_type().dtype.itemsize


@dataclass(frozen=True)
class FoldCastChainsPass(RulesPass):
    """Fold casts that change no value, also across squeezes, reshapes and copies."""

    name = "fold-cast-chains"
    RULES = (hoist, sink, fold, same_type)
