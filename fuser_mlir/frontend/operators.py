"""Python's operators on scalars and tensors.

They mean what they mean on NumPy's arrays, and between scalars what they mean on Python's numbers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from fuser_mlir.domain.dtypes import Category
from fuser_mlir.frontend.data_type import DataType, category

if TYPE_CHECKING:
    from fuser_mlir.frontend.values import Operand, Val


def _ops() -> Any:
    from fuser_mlir.frontend import ops  # which is built on this module

    return ops


class Operators:
    __array_ufunc__ = None  # so that a NumPy number on the left leaves the operator to us

    def __pos__(self) -> Self:
        return self

    def __neg__(self) -> Self:
        return _ops().neg(*_counted(self))

    def __abs__(self) -> Self:
        return _ops().abs(self)

    def __invert__(self) -> Self:
        return _ops().bitwise_not(self)

    def __lt__(self, other: Operand) -> Any:
        return _ops().lt(self, other)

    def __le__(self, other: Operand) -> Any:
        return _ops().le(self, other)

    def __gt__(self, other: Operand) -> Any:
        return _ops().gt(self, other)

    def __ge__(self, other: Operand) -> Any:
        return _ops().ge(self, other)

    def __add__(self, other: Operand) -> Any:
        return _ops().add(*_counted(self, other))

    def __radd__(self, other: Operand) -> Any:
        return _ops().add(*_counted(other, self))

    def __sub__(self, other: Operand) -> Any:
        return _ops().sub(*_counted(self, other))

    def __rsub__(self, other: Operand) -> Any:
        return _ops().sub(*_counted(other, self))

    def __mul__(self, other: Operand) -> Any:
        return _ops().mul(self, other)

    def __rmul__(self, other: Operand) -> Any:
        return _ops().mul(other, self)

    def __truediv__(self, other: Operand) -> Any:
        return _ops().truediv(self, other)

    def __rtruediv__(self, other: Operand) -> Any:
        return _ops().truediv(other, self)

    def __floordiv__(self, other: Operand) -> Any:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Operand) -> Any:
        return _floor_divide(other, self)

    def __mod__(self, other: Operand) -> Any:
        return _ops().remainder(self, other)

    def __rmod__(self, other: Operand) -> Any:
        return _ops().remainder(other, self)

    def __divmod__(self, other: Operand) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Operand) -> tuple[Any, Any]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __pow__(self, other: Operand) -> Any:
        return _power(self, other)

    def __rpow__(self, other: Operand) -> Any:
        return _power(other, self)

    def __matmul__(self, other: Operand) -> Any:
        return _ops().matmul(self, other)

    def __rmatmul__(self, other: Operand) -> Any:
        return _ops().matmul(other, self)

    def __and__(self, other: Operand) -> Any:
        return _ops().bitwise_and(self, other)

    def __rand__(self, other: Operand) -> Any:
        return _ops().bitwise_and(other, self)

    def __or__(self, other: Operand) -> Any:
        return _ops().bitwise_or(self, other)

    def __ror__(self, other: Operand) -> Any:
        return _ops().bitwise_or(other, self)

    def __xor__(self, other: Operand) -> Any:
        return _ops().bitwise_xor(self, other)

    def __rxor__(self, other: Operand) -> Any:
        return _ops().bitwise_xor(other, self)

    def __lshift__(self, other: Operand) -> Any:
        return _ops().bitwise_left_shift(self, other)

    def __rlshift__(self, other: Operand) -> Any:
        return _ops().bitwise_left_shift(other, self)

    def __rshift__(self, other: Operand) -> Any:
        return _ops().bitwise_right_shift(self, other)

    def __rrshift__(self, other: Operand) -> Any:
        return _ops().bitwise_right_shift(other, self)


def _scalars(*operands: Any) -> list[Val]:
    """The operands as handles, or nothing if there is a tensor among them."""
    from fuser_mlir.frontend.values import as_val  # which is built on this module

    values = list(map(as_val, operands))
    return [] if any(value.is_tensor() for value in values) else values


def _counted(*operands: Any) -> Sequence[Any]:
    """Truth values count as 0 and 1, as in `(rows > 1) + (columns > 1)`."""
    if (values := _scalars(*operands)) and all(v.dtype is DataType.Bool for v in values):
        return [_ops().cast(value, DataType.Int) for value in values]
    return operands


def _power(base: Any, exponent: Any) -> Any:
    """A negative power of an integer scalar is a float."""
    values = _scalars(base, exponent)
    is_whole = values and all(category(value.dtype) <= Category.INTEGER for value in values)
    if is_whole and isinstance(number := values[1]._number(), int) and number < 0:
        base = _ops().cast(base, DataType.Double)
    return _ops().pow(base, exponent)


def _floor_divide(a: Any, b: Any) -> Any:
    """The quotient that goes with `remainder`. `floor(a / b)` is not, if the division rounds up."""
    ops = _ops()
    rest, quotient = ops.fmod(a, b), ops.div(a, b)
    is_too_high = ops.cast(ops.ne(ops.remainder(a, b), rest), quotient.dtype())
    if quotient.dtype() not in (DataType.Float, DataType.Double):
        return ops.sub(quotient, is_too_high)
    whole = ops.round(ops.div(ops.sub(a, rest), b))
    return ops.where(ops.eq(b, 0), quotient, ops.sub(whole, is_too_high))
