"""Keeps arithmetic on integer scalars symbolic, so that its result is known before any kernel runs.

A symbolic integer can serve as a size. A bool is 0 or 1.
"""

import operator
from collections.abc import Callable, Sequence

from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import ONE, ZERO, Expr, maximum, minimum, product, symbol
from fuser_mlir.domain.symbolic.facts import Facts
from fuser_mlir.domain.tables.dtypes import Category, DType
from fuser_mlir.frontend.recording import current

_MAX_EXPONENT = 8


def symbolic(name: str, sizes: Sequence[Expr], dtype: DType) -> Expr | None:
    """Evaluates the op with this name on symbolic integers, or returns `None` if it cannot."""
    rows = {Category.INTEGER: _ON_SIZES, Category.BOOL: _ON_BOOLS}.get(dtype.category, {})
    result = rows[name](*sizes) if name in rows else None
    return result if result is not None and abs(result.offset) < 1 << 63 else None


def or_if_minus_one(size: Expr, otherwise: Expr) -> Expr:
    """Resolves a size argument where -1 stands for `otherwise`, also if it comes at run time."""
    if size == -1:
        return otherwise
    if not is_given_at_run_time(size):
        return size
    is_minus_one = maximum(minimum(size + 2, -size), 0)
    return maximum(size, size + (otherwise + 1) * is_minus_one)


def is_given_at_run_time(size: Expr) -> bool:
    return size.name in current().scalar_symbols


def _is_nonnegative(value: Expr) -> bool:
    extents = value.symbols - current().scalar_symbols - current().signed_sizes
    return Facts(at_most(0, symbol(name)) for name in extents).nonnegative(value)


def _positive_part(value: Expr) -> Expr:
    if _is_nonnegative(value):
        return value
    return ZERO if _is_nonnegative(-value) else maximum(value, 0)


def _is_positive(value: Expr) -> Expr:
    return ONE if _is_nonnegative(value - 1) else minimum(_positive_part(value), 1)


def magnitude(value: Expr) -> Expr:
    return value if _is_nonnegative(value) else maximum(value, -value)


def is_nonzero(value: Expr) -> Expr:
    return _is_positive(magnitude(value))


def _toward_zero(divide: Callable[[Expr, Expr], Expr], a: Expr, b: Expr) -> Expr:
    """Divides with truncation toward zero.

    Symbolic division rounds down and needs a positive divisor, so it gets the magnitudes.
    """
    divisor = b if _is_nonnegative(b) else maximum(magnitude(b), 1)
    return divide(_positive_part(a), divisor) - divide(_positive_part(-a), divisor)


def _quotient(a: Expr, b: Expr) -> Expr:
    sign = 1 if _is_nonnegative(b) else maximum(minimum(b, 1), -1)
    return _toward_zero(operator.floordiv, a, b) * sign


def _power(base: Expr, exponent: Expr) -> Expr | None:
    is_small = exponent.constant in range(_MAX_EXPONENT + 1)
    return product([base] * exponent.offset) if is_small else None


def _shift(scale: Callable[[Expr, int], Expr]) -> Callable[[Expr, Expr], Expr | None]:
    return lambda a, count: scale(a, 1 << count.offset) if count.constant in range(63) else None


_ON_SIZES: dict[str, Callable[..., Expr | None]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": lambda a: -a,
    "abs": magnitude,
    "minimum": minimum,
    "maximum": maximum,
    "div": _quotient,
    "fmod": lambda a, b: _toward_zero(operator.mod, a, b),
    "pow": _power,
    "bitwise_left_shift": _shift(operator.mul),
    "bitwise_right_shift": _shift(operator.floordiv),
    "lt": lambda a, b: _is_positive(b - a),
    "le": lambda a, b: 1 - _is_positive(a - b),
    "gt": lambda a, b: _is_positive(a - b),
    "ge": lambda a, b: 1 - _is_positive(b - a),
    "eq": lambda a, b: 1 - is_nonzero(a - b),
    "ne": lambda a, b: is_nonzero(a - b),
    "where": lambda condition, a, b: b + condition * (a - b),
}
_ON_BOOLS: dict[str, Callable[..., Expr | None]] = {
    "bitwise_not": lambda a: 1 - a,
    "bitwise_and": minimum,
    "bitwise_or": maximum,
    "bitwise_xor": _ON_SIZES["ne"],
    **{name: _ON_SIZES[name] for name in ("eq", "ne", "lt", "le", "gt", "ge", "where")},
}
