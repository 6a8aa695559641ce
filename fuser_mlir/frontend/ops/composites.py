"""These elementwise ops are composed of others."""

import math
from typing import Any

from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.domain.tables.op_table import Promotion
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType, category, storage
from fuser_mlir.frontend.ops import elementwise as e
from fuser_mlir.frontend.ops.elementwise import cast, checked_cast, in_math_type, where
from fuser_mlir.frontend.recording import is_traced, reports_errors
from fuser_mlir.frontend.values import Operand, Val, as_scalar, as_val, check_fits
from fuser_mlir.frontend.values.result_types import common_type, computation_type


def _category(arg: Operand) -> Category:
    return category(as_val(arg).dtype)


def _promoted(*operands: Operand) -> list[Val]:
    data_type = computation_type([as_val(operand) for operand in operands], Promotion.ARITHMETIC)
    return [checked_cast(operand, data_type) for operand in operands]


def _promoted_by_scalars(arg: Operand, *scalars: Val) -> Val:
    """Prepares the operand of an op that casts its scalars to that operand's type.

    In `jit` a scalar of a higher kind promotes the operand instead, as it does in NumPy and torch.
    """
    value = as_val(arg)
    return cast(value, common_type([value, *scalars])) if is_traced() else value


@reports_errors
def relu(arg: Operand, /) -> Any:
    """Returns `maximum(arg, 0)`. NaN passes through."""
    return in_math_type(arg, lambda x: e.maximum(x, cast(0, x.dtype)))


@reports_errors
def silu(arg: Operand, /) -> Any:
    """Returns `arg * sigmoid(arg)`."""
    if is_traced() and _category(arg) < Category.FLOAT:
        arg = cast(arg, DataType.Float)
    return in_math_type(arg, lambda x: e.mul(x, e.sigmoid(x)))


@reports_errors
def frac(arg: Operand, /) -> Any:
    """Returns `arg - trunc(arg)`."""
    return in_math_type(arg, lambda x: e.sub(x, e.trunc(x)))


@reports_errors
def sign(arg: Operand, /) -> Any:
    """Returns -1, 0 or 1, and 0 for NaN. For a complex number, `arg / abs(arg)` or 0."""
    if _category(arg) is Category.COMPLEX:
        return where(e.eq(arg, 0), 0, e.div(arg, e.abs_(arg)))
    return cast(e.sub(cast(e.gt(arg, 0), DataType.Int32), e.lt(arg, 0)), as_val(arg).dtype)


@reports_errors
def clamp(arg: Operand, low: Operand | None = None, high: Operand | None = None, /) -> Any:
    """Limits `arg` to the bounds, which are scalars or `None`. `high` wins if they cross."""

    bounds = {
        name: as_scalar(bound, "a bound")
        for name, bound in (("maximum", low), ("minimum", high))
        if bound is not None
    }

    def clamped(x: Val) -> Val:
        for name, bound in bounds.items():
            typed_bound = (
                bound if category(bound.dtype) is category(x.dtype) else cast(bound, x.dtype)
            )
            operands = [x, e.as_bound(typed_bound, name, x.dtype)]
            # At a bound, the gradient goes to the second operand.
            x = e.apply(name, operands[::-1] if is_traced() else operands, x.dtype)
        return x

    return (
        in_math_type(_promoted_by_scalars(arg, *bounds.values()), clamped)
        if bounds
        else e.set_(arg)
    )


@reports_errors
def threshold(arg: Operand, limit: Operand, value: Operand, /) -> Any:
    """Returns the scalar `value` where `arg <= limit`, else `arg`."""
    arg = _promoted_by_scalars(arg, as_scalar(value, "the value"))
    low = checked_cast(value, arg.dtype)
    return where(e.le(arg, as_scalar(limit, "the limit")), low, arg)


@reports_errors
def mod(a: Operand, b: Operand, /) -> Any:
    """Returns `fmod(a, b)`, for integers only."""
    if max(_category(a), _category(b)) is not Category.INTEGER:
        raise FuserError("is defined only for integers: use fmod or remainder")
    return e.fmod(a, b)


@reports_errors
def remainder(a: Operand, b: Operand, /) -> Any:
    """Returns the remainder with the divisor's sign."""
    values = [as_val(a), as_val(b)]
    data_type = computation_type(values, Promotion.ARITHMETIC)
    is_narrow = storage(data_type).itemsize < storage(DataType.Int).itemsize
    if is_narrow and not all(check_fits(value, data_type) for value in values):
        return cast(remainder(cast(a, DataType.Int), cast(b, DataType.Int)), data_type)
    a, b = _promoted(a, b)
    rest = e.fmod(a, b)
    wrong_sign = where(e.lt(b, 0), cast(e.gt(rest, 0), DataType.Int), e.lt(rest, 0))
    return where(e.ne(wrong_sign, 0), e.add(rest, b), rest)


@reports_errors
def lerp(start: Operand, end: Operand, weight: Operand, /) -> Any:
    """Returns `start + weight * (end - start)`, exact at the weights 0 and 1."""
    start, end, weight = _promoted(start, end, weight)
    span = e.sub(end, start)
    from_start = e.add(start, e.mul(weight, span))
    from_end = e.sub(end, e.mul(e.sub(1, weight), span))
    return where(e.lt(e.abs_(weight), 0.5), from_start, from_end)


@reports_errors
def addcmul(a: Operand, b: Operand, c: Operand, scale: Operand, /) -> Any:
    """Returns `a + scale * b * c`. The scalar `scale` is cast to the type of the others."""
    factor = as_scalar(scale, "scale")
    a, b, c = (_promoted_by_scalars(operand, factor) for operand in _promoted(a, b, c))
    return e.add(a, e.mul(e.mul(checked_cast(factor, a.dtype), b), c))


@reports_errors
def logical_not(arg: Operand, /) -> Any:
    """Tests whether the operand is 0."""
    return e.bitwise_not(cast(arg, DataType.Bool))


@reports_errors
def logical_and(a: Operand, b: Operand, /) -> Any:
    """Tests whether both operands differ from 0."""
    return e.bitwise_and(cast(a, DataType.Bool), cast(b, DataType.Bool))


@reports_errors
def logical_or(a: Operand, b: Operand, /) -> Any:
    """Tests whether either operand differs from 0."""
    return e.bitwise_or(cast(a, DataType.Bool), cast(b, DataType.Bool))


@reports_errors
def isnan(arg: Operand, /) -> Any:
    """Tests for NaN."""
    return e.ne(arg, arg)


@reports_errors
def isinf(arg: Operand, /) -> Any:
    """Returns whether a value is infinite. A complex number is if either part is."""
    if _category(arg) is Category.COMPLEX:
        return e.bitwise_or(isinf(e.real(arg)), isinf(e.imag(arg)))
    return e.eq(e.abs_(arg), math.inf)


@reports_errors
def isfinite(arg: Operand, /) -> Any:
    """Returns whether a value is finite. A complex number is if both parts are."""
    if _category(arg) is Category.COMPLEX:
        return e.bitwise_and(isfinite(e.real(arg)), isfinite(e.imag(arg)))
    return e.lt(e.abs_(arg), math.inf)


@reports_errors
def isposinf(arg: Operand, /) -> Any:
    """Tests for positive infinity."""
    return e.ge(arg, math.inf)


@reports_errors
def isneginf(arg: Operand, /) -> Any:
    """Tests for negative infinity."""
    return e.le(arg, -math.inf)


@reports_errors
def isreal(arg: Operand, /) -> Any:
    """Returns whether the imaginary part is zero or absent."""
    return e.eq(e.imag(cast(arg, DataType.ComplexDouble)), 0)
