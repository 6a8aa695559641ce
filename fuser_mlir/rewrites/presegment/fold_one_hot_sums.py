"""The sum of a row that is zero but for one place is the value at that place.

    sum(where(iota == label, v, 0))  ->  where(0 <= label < N, v, 0)

The gradient of a cross entropy has such a sum, and without it needs no reduction.
"""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.analysis.matching import constant_of, elementwise
from fuser_mlir.dialects.fuser import (
    BroadcastOp,
    CastOp,
    FullOp,
    IotaOp,
    ReduceOp,
    SizeOp,
    SqueezeOp,
    TensorOp,
    type_of,
)
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass


def sum_of_one_hot(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """The label spans all the other axes, so that the result has its shape."""
    reduced = op.type.reduced
    if not isinstance(op, ReduceOp) or op.combiner.data != "add" or len(reduced) != 1:
        return None
    axis, terms, casts = reduced[0].position, op.operands[0], list[DType]()
    while isinstance(terms.owner, CastOp):
        casts.insert(0, type_of(terms).dtype)
        terms = terms.owner.operands[0]
    choice = elementwise(terms, "where")
    test = choice and elementwise(choice.operands[0], "eq")
    if not choice or not test or not op.type.dtype.is_float:
        return None
    _, value, rest = choice.operands
    places, label = sorted(test.operands, key=lambda operand: not _counts(operand, axis))
    shape = tuple(
        1 if position == axis else size for position, size in enumerate(type_of(terms).shape)
    )
    if not (_counts(places, axis) and _is_zero(rest) and type_of(label).shape == shape):
        return None
    if type_of(value).shape and type_of(value).shape[axis] != 1:
        return None
    if any(a.expanded is not None for v in (value, label) for a in type_of(v).visible):
        return None
    for dtype in casts:
        value = rewrite.insert(CastOp.make([value], dtype))
    apply, length = rewrite.apply, rewrite.insert(SizeOp.make((), DType.I64, value=reduced[0].size))
    is_within = apply("bitwise_and", apply("ge", label, 0), apply("lt", label, length))
    total = apply("where", is_within, apply("add", value, 0.0), 0.0)  # a sum is never -0
    return rewrite.insert(SqueezeOp.make([total], axes=(axis,)))


def _counts(value: SSAValue, axis: int) -> bool:
    """Returns whether the value counts 0, 1, 2, ... along that axis alone."""
    op = value.owner
    return (
        isinstance(op, BroadcastOp)
        and isinstance(op.operands[0].owner, IotaOp)
        and op.type.dtype is DType.I64
        and axis not in op.axes.data
        and type_of(value).shape[axis] != 1
    )


def _is_zero(value: SSAValue) -> bool:
    return constant_of(value.owner.operands[0] if isinstance(value.owner, FullOp) else value) == 0


@dataclass(frozen=True)
class FoldOneHotSumsPass(RulesPass):
    """Replace the sum of a row that is zero but for one place by the value there."""

    name = "fold-one-hot-sums"
    RULES = (sum_of_one_hot,)
