"""Finds the tests that hide a sum's terms, as `where(visible, scores, -inf)` does in a softmax.

It supposes an outcome of the test, and follows the constants that result. A hidden term counts as
zero even if it is multiplied by an infinity or a NaN.
"""

from collections.abc import Sequence
from math import inf

from xdsl.ir import Operation, SSAValue

from fuser_mlir.analysis.matching import number_of, row_of
from fuser_mlir.dialects.fuser import (
    CastOp,
    CopyOp,
    ElementwiseOp,
    FullOp,
    ProductOp,
    ReduceOp,
    TensorOp,
    ViewOp,
)
from fuser_mlir.domain.tables.dtypes import DType

Value = float | None
"""This is a constant, or `None` for any other value."""
_IDENTITIES = {"add": 0, "max": -inf, "min": inf}
TRANSPARENT_OPS = (ElementwiseOp, CastOp, CopyOp, FullOp, ViewOp)
"""Constants pass through these."""


def hides_all(test: SSAValue, outcome: bool, accumulations: Sequence[TensorOp]) -> bool:
    """Returns whether the outcome leaves all the accumulations as they were."""
    known: dict[SSAValue, Value] = {test: outcome}

    def value_of(value: SSAValue) -> Value:
        while value not in known and isinstance(value.owner, FullOp | ViewOp):
            value = value.owner.operands[0]
        return known.get(value, number_of(value))

    op = test.owner.next_op if isinstance(test.owner, Operation) else test.owner.first_op
    while op is not None:
        if isinstance(op, TRANSPARENT_OPS) and any(value in known for value in op.operands):
            values = list(map(value_of, op.operands))
            if (result := _fold(op, values)) is not None:
                known[op.result] = result
        op = op.next_op
    return all(_is_idle(op, list(map(value_of, op.operands))) for op in accumulations)


def hiding_outcome(test: SSAValue, accumulations: Sequence[TensorOp]) -> bool | None:
    return next((each for each in (False, True) if hides_all(test, each, accumulations)), None)


def _is_idle(op: TensorOp, operands: list[Value]) -> bool:
    if isinstance(op, ProductOp):
        return 0 in operands[:2]
    return isinstance(op, ReduceOp) and operands == [_IDENTITIES.get(op.combiner.data, "none")]


def _fold(op: TensorOp, values: list[Value]) -> Value:
    if not isinstance(op, ElementwiseOp):
        return _converted(values[0], op.type.dtype)
    match row_of(op), *values:
        case "where", None, a, b:
            return a if a == b else None
        case "where", test, a, b:
            return a if test else b
        case "bitwise_not", bool(a):
            return not a
        case "bitwise_and", a, b:
            return False if False in (a, b) else None
        case "bitwise_or", a, b:
            return True if a is True or b is True else None
        case "mul", a, b:
            return _times(a, b)
        case "div" | "div_invariant", a, b:
            return None if b == 0 else _times(a, b) if a is not None else None
        case "add", a, b:
            return _plus(a, b)
        case "sub", a, b:
            return _plus(a, b and -b)
        case "fma", a, b, c:
            return _plus(_times(a, b), c)
        case (("exp" | "exp2" | "sigmoid"), a) if a == -inf:
            return 0
        case "neg", 0:
            return 0
        case "maximum", a, b if -inf in (a, b):
            return b if a == -inf else a
        case _:
            return None


def _converted(value: Value, dtype: DType) -> Value:
    if value is not None and value in (0, 1):
        return bool(value) if dtype is DType.BOOL else float(value)
    return value if value == -inf and dtype.is_float and dtype.itemsize > 1 else None


def _times(a: Value, b: Value) -> Value:
    if 0 in (a, b):
        return 0
    return -inf if a and b and min(a, b) == -inf and max(a, b) > 0 else None


def _plus(a: Value, b: Value) -> Value:
    return -inf if -inf in (a, b) else 0 if a == b == 0 else None
