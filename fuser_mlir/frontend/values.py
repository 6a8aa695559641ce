"""The handles that scripts hold: scalars and tensors."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from fuser_mlir.analysis.named_sizes import named_sizes
from fuser_mlir.dialects.attributes import Literal
from fuser_mlir.dialects.fuser import CastOp, ConstantOp, NameSizeOp, SizeOp, TensorOp, type_of
from fuser_mlir.domain.conversion import convert_number
from fuser_mlir.domain.dtypes import Category, Number
from fuser_mlir.domain.symbolic import Expr, expr, symbol
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DATA_TYPE_OF, DataType, category, storage
from fuser_mlir.frontend.recording import current, reports_errors
from fuser_mlir.frontend.scheduling.handles import Handle
from fuser_mlir.frontend.scheduling.schedulable import Schedulable

PYTHON_TYPES = {
    bool: DataType.Bool,
    int: DataType.Int,
    float: DataType.Double,
    complex: DataType.ComplexDouble,
}


class Val(Handle):
    """A scalar: a constant, a symbolic integer, or a value in the IR."""

    def __init__(
        self,
        data_type: DataType,
        value: SSAValue | None = None,
        constant: Number | None = None,
        size: Expr | None = None,
    ) -> None:
        self._data_type, self._value, self._constant = data_type, value, constant
        self._size = expr(int(constant)) if isinstance(constant, int) else size
        self._track()

    def dtype(self) -> DataType:
        return self._data_type

    def is_tensor(self) -> bool:
        return isinstance(self, TensorView)

    def is_symbolic(self) -> bool:
        return self._constant is None


class TensorView(Val, Schedulable):
    def __init__(self, value: SSAValue, data_type: DataType | None = None) -> None:
        super().__init__(data_type or DATA_TYPE_OF[type_of(value).dtype], value)

    @property
    def ndim(self) -> int:
        return len(shape_of(self))

    @reports_errors
    def shape(self) -> list[Val]:
        return [size_value(size) for size in shape_of(self)]

    @reports_errors
    def size(self, dim: int) -> Val:
        return size_value(shape_of(self)[axis_of(dim, self.ndim)])


Operand = Val | Number
Size = Val | int


def as_val(operand: Any) -> Val:
    if isinstance(operand, Val):
        return operand
    number = operand.item() if isinstance(operand, np.generic) else operand
    for kind, data_type in PYTHON_TYPES.items():
        if isinstance(number, kind):
            return Val(data_type, constant=as_int(number) if kind is int else kind(number))
    raise TypeError(f"expected a tensor or a scalar, not {operand!r}")


def as_scalar(operand: Any, name: str) -> Val:
    value = as_val(operand)
    if shape_of(value):
        raise FuserError(f"{name} must be a scalar, not a tensor")
    return value


def as_int(value: Any) -> int:
    number = int(operator.index(value))
    if not -(1 << 63) <= number < 1 << 63:
        raise TypeError(f"an integer of {number.bit_length()} bits does not fit an Int")
    return number


def as_tensor(operand: Any) -> TensorView:
    if not isinstance(operand, TensorView):
        raise TypeError(f"expected a tensor, not {operand!r}")
    return operand


def size_value(size: Expr, data_type: DataType = DataType.Index) -> Val:
    if size.terms:
        return Val(data_type, size=size)
    return Val(data_type, constant=bool(size.offset) if data_type is DataType.Bool else size.offset)


def size_of(size: Any) -> Expr:
    """A size argument as a symbolic integer."""
    if not isinstance(size, Val):
        return expr(as_int(size))
    if size.is_tensor() or category(size.dtype()) is not Category.INTEGER:
        raise FuserError("a size must be an integer scalar")
    if size._size is None:  # not integer arithmetic, so the host will have to evaluate it
        name = f"computed{len(named_sizes(current().function))}"
        current().add(NameSizeOp.make([ir_value(size, DataType.Int)], symbol=name))
        size._size = symbol(name)
    return size._size


def shape_of(tensor: Val) -> tuple[Expr, ...]:
    return () if tensor._value is None else type_of(tensor._value).shape


def axis_of(dim: Any, rank: int) -> int:
    """An axis argument, where negative numbers count from the end."""
    if not -rank <= as_int(dim) < rank:
        raise FuserError(f"axis {dim} is out of range for rank {rank}")
    return as_int(dim) % rank


def axes_of(dims: Sequence[Any], rank: int) -> tuple[int, ...]:
    axes = tuple(axis_of(dim, rank) for dim in dims)
    if len(set(axes)) != len(axes):
        raise FuserError(f"{list(dims)} names an axis twice")
    return axes


def ir_value(operand: Val, data_type: DataType | None = None) -> SSAValue:
    """The operand in the IR, converted to a type if one is given."""
    dtype = storage(data_type or operand.dtype())
    if operand._constant is not None:
        number = convert_number(operand._constant, dtype)
        return current().add(ConstantOp.make((), dtype, value=Literal.spell(number))).result
    value = operand._value
    if value is None:
        value = current().add(SizeOp.make((), storage(DataType.Index), value=operand._size)).result
    if type_of(value).dtype is dtype:
        return value
    return current().add(CastOp.make([value], dtype)).result


def emit(op: TensorOp, data_type: DataType | None = None) -> TensorView:
    """Appends an op to the open definition."""
    return TensorView(current().add(op).result, data_type)
