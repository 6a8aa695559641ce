"""`Val` is a script's handle on a scalar, and the base class of its handles on tensors."""

from __future__ import annotations

import operator
import sys
from typing import Any

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import (
    type_of,
)
from fuser_mlir.domain.symbolic.expr import Expr, expr
from fuser_mlir.domain.tables.dtypes import Number
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType, category
from fuser_mlir.frontend.recording import OPEN, current, is_traced, user_location
from fuser_mlir.frontend.recording.source_lines import is_package_code
from fuser_mlir.frontend.values.handles import Handle
from fuser_mlir.frontend.values.operator_methods import Operators, apply_operator

PYTHON_TYPES = {
    bool: DataType.Bool,
    int: DataType.Int,
    float: DataType.Double,
    complex: DataType.ComplexDouble,
}


class Val(Handle, Operators):
    """Refers to a scalar, which is a constant, a symbolic integer, or a value in the IR."""

    _is_weak = True
    """This is true if a Double has that type only because Python's floats do: see `weak_types`."""

    def __init__(
        self,
        data_type: DataType,
        value: SSAValue | None = None,
        constant: Number | None = None,
        size: Expr | None = None,
    ) -> None:
        if size is not None and (recording := OPEN.get()):
            size = recording.abbreviate(size)
        self._data_type, self._value, self._constant = data_type, value, constant
        self._size = expr(int(constant)) if isinstance(constant, int) else size
        self._track()

    @property
    def dtype(self) -> DataType:
        """This is the element type."""
        return self._data_type

    @property
    def __class__(self) -> type:  # pyright: ignore
        """To `isinstance` in a traced function, a scalar is also the number that it stands for."""
        if self.is_tensor() or not is_traced() or is_package_code(sys._getframe(1)):
            return type(self)
        return list(PYTHON_TYPES)[category(self.dtype)]

    def is_tensor(self) -> bool:
        """Tells whether this is a tensor, and not a scalar."""
        return False

    def is_symbolic(self) -> bool:
        """Tells whether the value is known only at run time."""
        return self._constant is None

    def __eq__(self, other: object) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return apply_operator("eq", self, other)

    def __ne__(self, other: object) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return apply_operator("ne", self, other)

    def __hash__(self) -> int:
        """In `jit`, a known value hashes as its number, so that a size can be a dict's key."""
        number = self._number() if is_traced() else None
        return id(self) if number is None else hash(number)

    def __repr__(self) -> str:
        if self.is_tensor():
            return f"TensorView({self.dtype!r}, [{', '.join(map(str, shape_of(self)))}])"
        known = self._size if self._constant is None else self._constant
        return f"Val({self.dtype!r}{'' if known is None else f', {known}'})"

    def __bool__(self) -> bool:
        if (number := self._number()) is None:
            raise FuserError(
                f"{self._unknown()}, so Python cannot branch on it: use ops.where for `if`, and "
                "&, | and ~ for `and`, `or` and `not`",
                user_location(),
            )
        return bool(number)

    def __index__(self) -> int:
        return operator.index(self._required_number())

    def __int__(self) -> int:
        return int(self._required_number())

    def __float__(self) -> float:
        return float(self._required_number())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._required_number(), digits)

    def __str__(self) -> str:
        return format(self)

    def __format__(self, spec: str) -> str:
        """In `jit`, a known value prints as its number, so that a size can be part of a key."""
        number = self._number() if is_traced() else None
        return format(repr(self) if number is None else number, spec)

    def _number(self) -> Number | None:
        """Returns the value, if it is a constant or follows from the call that `jit` is tracing."""
        example = (recording := OPEN.get()) and recording.example
        if self._constant is not None or example is None or self.is_tensor():
            return self._constant
        if self._value is None:
            return None if self._size is None else example.size(self._size)
        current().check_ownership(self._value)
        return example.number(self._value)

    def _required_number(self) -> Any:
        if (number := self._number()) is None:
            raise TypeError(f"{user_location()}: {self._unknown()}, so it is no Python number")
        return number

    def _unknown(self) -> str:
        return (
            f"this {'tensor' if self.is_tensor() else 'scalar'} has no value until the fusion runs"
        )


Operand = Val | Number
Size = Val | int


def size_value(size: Expr, data_type: DataType = DataType.Index) -> Val:
    if size.terms:
        return Val(data_type, size=size)
    return Val(data_type, constant=bool(size.offset) if data_type is DataType.Bool else size.offset)


def shape_of(tensor: Val) -> tuple[Expr, ...]:
    return () if tensor._value is None else type_of(tensor._value).shape
