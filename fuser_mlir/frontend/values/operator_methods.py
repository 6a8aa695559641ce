"""Python's operators on scalars and tensors.

They mean what they mean on NumPy's arrays, and between scalars what they mean on Python's numbers.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from fuser_mlir.frontend.values.val import Operand


def _ops() -> Any:
    from fuser_mlir.frontend import ops  # which is built on this module

    return ops


def _meanings() -> Any:
    from fuser_mlir.frontend.operators import arithmetic  # which is built on this module

    return arithmetic


class Operators:
    __array_ufunc__ = None  # so that a NumPy number on the left leaves the operator to us

    def __pos__(self) -> Self:
        return self

    def __neg__(self) -> Self:
        return _meanings().negative(self)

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
        return _meanings().binary("add", self, other)

    def __radd__(self, other: Operand) -> Any:
        return _meanings().binary("add", other, self)

    def __sub__(self, other: Operand) -> Any:
        return _meanings().binary("sub", self, other)

    def __rsub__(self, other: Operand) -> Any:
        return _meanings().binary("sub", other, self)

    def __mul__(self, other: Operand) -> Any:
        return _meanings().binary("mul", self, other)

    def __rmul__(self, other: Operand) -> Any:
        return _meanings().binary("mul", other, self)

    def __truediv__(self, other: Operand) -> Any:
        return _meanings().binary("truediv", self, other)

    def __rtruediv__(self, other: Operand) -> Any:
        return _meanings().binary("truediv", other, self)

    def __floordiv__(self, other: Operand) -> Any:
        return _meanings().binary("floordiv", self, other)

    def __rfloordiv__(self, other: Operand) -> Any:
        return _meanings().binary("floordiv", other, self)

    def __mod__(self, other: Operand) -> Any:
        return _meanings().binary("mod", self, other)

    def __rmod__(self, other: Operand) -> Any:
        return _meanings().binary("mod", other, self)

    def __divmod__(self, other: Operand) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Operand) -> tuple[Any, Any]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __pow__(self, other: Operand) -> Any:
        return _meanings().binary("pow", self, other)

    def __rpow__(self, other: Operand) -> Any:
        return _meanings().binary("pow", other, self)

    def __matmul__(self, other: Operand) -> Any:
        return _ops().matmul(self, other)

    def __rmatmul__(self, other: Operand) -> Any:
        return _ops().matmul(other, self)

    def __and__(self, other: Operand) -> Any:
        return _meanings().binary("and_", self, other)

    def __rand__(self, other: Operand) -> Any:
        return _meanings().binary("and_", other, self)

    def __or__(self, other: Operand) -> Any:
        return _meanings().binary("or_", self, other)

    def __ror__(self, other: Operand) -> Any:
        return _meanings().binary("or_", other, self)

    def __xor__(self, other: Operand) -> Any:
        return _meanings().binary("xor", self, other)

    def __rxor__(self, other: Operand) -> Any:
        return _meanings().binary("xor", other, self)

    def __lshift__(self, other: Operand) -> Any:
        return _meanings().binary("lshift", self, other)

    def __rlshift__(self, other: Operand) -> Any:
        return _meanings().binary("lshift", other, self)

    def __rshift__(self, other: Operand) -> Any:
        return _meanings().binary("rshift", self, other)

    def __rrshift__(self, other: Operand) -> Any:
        return _meanings().binary("rshift", other, self)
