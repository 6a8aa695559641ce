"""Defines the special methods behind Python's operators on scalars and tensors.

An operator builds ops, and the ops are written in terms of the handles that have these methods.
So the methods only look their operator up in a table, which `frontend/operators/` supplies. The
protocols of the array libraries go the same way, to `frontend/arrays/`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Self

from fuser_mlir.domain.tables.dtypes import Number

_IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {}


def register_operators(implementations: Mapping[str, Callable[..., Any]]) -> None:
    """Registers a function for each operator, under its name in Python's `operator` module."""
    _IMPLEMENTATIONS.update(implementations)


def apply_operator(name: str, *operands: object) -> Any:
    return _IMPLEMENTATIONS[name](*operands)


class Operators:
    def __array_ufunc__(self, ufunc: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return apply_operator("numpy_ufunc", ufunc, method, args, kwargs)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return apply_operator("torch_function", function, args, kwargs or {})

    def __pos__(self) -> Self:
        return self

    def __neg__(self) -> Self:
        return apply_operator("neg", self)

    def __abs__(self) -> Self:
        return apply_operator("abs", self)

    def __invert__(self) -> Self:
        return apply_operator("invert", self)

    def __lt__(self, other: Operators | Number) -> Any:
        return apply_operator("lt", self, other)

    def __le__(self, other: Operators | Number) -> Any:
        return apply_operator("le", self, other)

    def __gt__(self, other: Operators | Number) -> Any:
        return apply_operator("gt", self, other)

    def __ge__(self, other: Operators | Number) -> Any:
        return apply_operator("ge", self, other)

    def __add__(self, other: Operators | Number) -> Any:
        return apply_operator("add", self, other)

    def __radd__(self, other: Operators | Number) -> Any:
        return apply_operator("add", other, self)

    def __sub__(self, other: Operators | Number) -> Any:
        return apply_operator("sub", self, other)

    def __rsub__(self, other: Operators | Number) -> Any:
        return apply_operator("sub", other, self)

    def __mul__(self, other: Operators | Number) -> Any:
        return apply_operator("mul", self, other)

    def __rmul__(self, other: Operators | Number) -> Any:
        return apply_operator("mul", other, self)

    def __truediv__(self, other: Operators | Number) -> Any:
        return apply_operator("truediv", self, other)

    def __rtruediv__(self, other: Operators | Number) -> Any:
        return apply_operator("truediv", other, self)

    def __floordiv__(self, other: Operators | Number) -> Any:
        return apply_operator("floordiv", self, other)

    def __rfloordiv__(self, other: Operators | Number) -> Any:
        return apply_operator("floordiv", other, self)

    def __mod__(self, other: Operators | Number) -> Any:
        return apply_operator("mod", self, other)

    def __rmod__(self, other: Operators | Number) -> Any:
        return apply_operator("mod", other, self)

    def __divmod__(self, other: Operators | Number) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Operators | Number) -> tuple[Any, Any]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __pow__(self, other: Operators | Number) -> Any:
        return apply_operator("pow", self, other)

    def __rpow__(self, other: Operators | Number) -> Any:
        return apply_operator("pow", other, self)

    def __matmul__(self, other: Operators | Number) -> Any:
        return apply_operator("matmul", self, other)

    def __rmatmul__(self, other: Operators | Number) -> Any:
        return apply_operator("matmul", other, self)

    def __and__(self, other: Operators | Number) -> Any:
        return apply_operator("and_", self, other)

    def __rand__(self, other: Operators | Number) -> Any:
        return apply_operator("and_", other, self)

    def __or__(self, other: Operators | Number) -> Any:
        return apply_operator("or_", self, other)

    def __ror__(self, other: Operators | Number) -> Any:
        return apply_operator("or_", other, self)

    def __xor__(self, other: Operators | Number) -> Any:
        return apply_operator("xor", self, other)

    def __rxor__(self, other: Operators | Number) -> Any:
        return apply_operator("xor", other, self)

    def __lshift__(self, other: Operators | Number) -> Any:
        return apply_operator("lshift", self, other)

    def __rlshift__(self, other: Operators | Number) -> Any:
        return apply_operator("lshift", other, self)

    def __rshift__(self, other: Operators | Number) -> Any:
        return apply_operator("rshift", self, other)

    def __rrshift__(self, other: Operators | Number) -> Any:
        return apply_operator("rshift", other, self)
