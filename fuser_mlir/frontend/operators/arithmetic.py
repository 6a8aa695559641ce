"""Builds the ops behind Python's arithmetic operators.

Between integer scalars an operator means what it does in Python, whose integers have no limit,
while the ops wrap at 64 bits. Where the two would differ, `jit` takes the operands' values from the
call that it traces and lets Python compute. Any other definition refuses such a call when it comes.
"""

import operator
from typing import Any

from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType, category, storage
from fuser_mlir.frontend.recording import current, user_location
from fuser_mlir.frontend.values import Val, as_val, size_of
from fuser_mlir.frontend.values.scalar_arithmetic import is_nonzero

_BITWISE = {"and_": "bitwise_and", "or_": "bitwise_or", "xor": "bitwise_xor"}
_SHIFTS = {"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"}
_OPS = {"mod": "remainder", **_SHIFTS, **_BITWISE}
"""These are the ops that are not named as their operators are."""
_LIMIT = 1 << 63
_SMALL = 1 << 12
"""An extent times a factor below this is taken to fit 64 bits."""


def negative(value: Val) -> Any:
    is_integer_scalar = _is_integral(value) and not value.is_tensor()
    return binary("sub", 0, value) if is_integer_scalar else ops.neg(value)


def binary(name: str, a: Any, b: Any) -> Any:
    """Applies the operator that has this name in Python's `operator` module."""
    left, right = as_val(a), as_val(b)
    are_integral = _is_integral(left) and _is_integral(right)
    is_inverse_power = name == "pow" and _is_negative(right, may_ask=are_integral)
    if left.is_tensor() or right.is_tensor():
        if is_inverse_power and are_integral:
            problem = "an integer tensor has no negative powers: cast it to a float type"
            raise FuserError(problem, user_location())
        return _build(name, a, b)
    if is_inverse_power or name in ("truediv", "floordiv", "mod"):
        _refuse_zero(left if is_inverse_power else right)
    if not are_integral:
        return _build(name, a, b)
    if is_inverse_power or name == "truediv":
        return _build(name, ops.mul(a, 1.0), b)
    if name not in _BITWISE and left.dtype is right.dtype is DataType.Bool:
        a, b = (ops.cast(operand, DataType.Int) for operand in (a, b))  # as in `(m > 1) + (n > 1)`
    if (result := _within_64_bits(name, a, b)) is not None:
        return result
    return as_val(getattr(operator, name)(int(left), int(right)))


def _build(name: str, a: Any, b: Any) -> Any:
    return _floor_divide(a, b) if name == "floordiv" else getattr(ops, _OPS.get(name, name))(a, b)


def _floor_divide(a: Any, b: Any) -> Any:
    """Returns the quotient that matches `remainder`.

    `floor(a / b)` would be wrong wherever the division rounds up.
    """
    rest, quotient = ops.fmod(a, b), ops.div(a, b)
    is_too_high = ops.ne(ops.remainder(a, b), rest)
    if category(quotient.dtype) is not Category.FLOAT:
        return ops.sub(quotient, is_too_high)
    whole = ops.round(ops.div(ops.sub(a, rest), b))
    return ops.where(ops.eq(b, 0), quotient, ops.sub(whole, is_too_high))


def _within_64_bits(name: str, a: Any, b: Any) -> Val | None:
    """Builds the op on two integer scalars, or returns `None` if Python has to compute it."""
    left, right = as_val(a), as_val(b)
    constants = [
        operand._constant for operand in (left, right) if isinstance(operand._constant, int)
    ]
    if len(constants) == 2:
        exact = getattr(operator, name)(*constants)
        fits = all(-_LIMIT <= number < _LIMIT for number in (*constants, exact))
        return result if fits and (result := _build(name, a, b))._constant == exact else None
    is_traced = current().example is not None
    if is_traced and not all(-_LIMIT <= number < _LIMIT for number in constants):
        return None
    if name in ("pow", *_SHIFTS):
        problem = "the exponent or shift count of an integer scalar must not be negative, as {} is"
        if not _holds(_as_size(right), 0, _LIMIT - 1, problem):
            return None
    result = _build(name, a, b)
    if name not in ("add", "sub", "mul", "pow", "lshift"):
        return result
    dtype, overflow = storage(result.dtype), f"integer scalars overflow {result.dtype}"
    if (size := result._size) is not None:
        is_safe = result.dtype is not DataType.Int32 and _is_small(size)
        fits = is_safe or _holds(size, dtype.lowest, dtype.highest, overflow + ": the result is {}")
        return result if fits else None
    if is_traced:
        return None
    factor = ops.exp2(ops.mul(b, 1.0)) if name == "lshift" else b
    estimate = _build("mul" if name == "lshift" else name, ops.mul(a, 1.0), factor)
    current().require(_as_size(ops.lt(ops.abs(estimate), dtype.highest + 1.0)), 1, 1, overflow)
    return result


def _refuse_zero(divisor: Val) -> None:
    if divisor._constant is not None:
        is_allowed = divisor._constant != 0
    elif _is_integral(divisor):
        is_allowed = _holds(is_nonzero(_as_size(divisor)), 1, 1, "a scalar is divided by zero")
    else:
        is_allowed = True  # a run-time float gives an infinity or a NaN
    if not is_allowed:
        raise ZeroDivisionError(f"{user_location()}: a scalar is divided by zero")


def _holds(value: Expr, low: int, high: int, problem: str) -> bool:
    """Returns whether the value is in range.

    If that is not known yet, it becomes a check of each call.
    """
    if value.constant is not None:
        return low <= value.constant <= high
    recording = current()
    if recording.example and (answer := recording.example.is_within(value, low, high)) is not None:
        return answer
    recording.require(value, low, high, problem)
    return True


def _is_small(size: Expr) -> bool:
    """Returns whether a size is a plain sum of extents, which cannot overflow."""
    extents = size.symbols - current().scalar_symbols
    return abs(size.offset) < _LIMIT // 2 and all(
        len(atoms) == 1 and atoms[0].text in extents and abs(factor) < _SMALL
        for atoms, factor in size.terms
    )


def _as_size(value: Val) -> Expr:
    return size_of(ops.cast(value, DataType.Int) if value.dtype is DataType.Bool else value)


def _is_integral(value: Val) -> bool:
    return category(value.dtype) <= Category.INTEGER


def _is_negative(exponent: Val, may_ask: bool) -> bool:
    """Returns whether an exponent is known to be negative.

    With `may_ask`, the call that `jit` traces answers for an exponent that is no constant.
    """
    if isinstance(exponent._constant, int | float):
        return exponent._constant < 0
    return may_ask and not exponent.is_tensor() and bool(ops.lt(exponent, 0)._number())
