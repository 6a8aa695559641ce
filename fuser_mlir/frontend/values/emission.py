"""Turns handles into IR values and symbolic sizes, and emits the ops that this takes."""

from __future__ import annotations

from typing import Any

from xdsl.ir import BlockArgument, SSAValue

from fuser_mlir.dialects.fuser import CastOp, ConstantOp, ScalarType, SizeOp, type_of
from fuser_mlir.dialects.syntax.attributes import Literal
from fuser_mlir.domain.symbolic.expr import Expr, expr, symbol
from fuser_mlir.domain.tables.conversion import convert_number
from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.domain.tables.value_sets import holds_all
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType, category, storage
from fuser_mlir.frontend.recording import current
from fuser_mlir.frontend.values.argument_checks import as_int
from fuser_mlir.frontend.values.val import Val
from fuser_mlir.runtime.calls.range_checks import scalar_input


def size_of(size: Any) -> Expr:
    """Returns a size argument as a symbolic integer."""
    if not isinstance(size, Val):
        return expr(as_int(size))
    if size.is_tensor() or category(size.dtype) is not Category.INTEGER:
        raise FuserError("a size must be an integer scalar")
    if size._constant is not None:
        return expr(as_int(size._constant))
    if size._size is None:  # not integer arithmetic, so the host will have to evaluate it
        size._size = symbol(current().name_size(ir_value(size, DataType.Int)).symbol.data)
    return size._size


def check_fits(operand: Val, data_type: DataType) -> bool:
    """Refuses an integer that the type would wrap, now or when the fusion is called.

    The result is false if there is no telling, because the value lies in a tensor's memory.
    """
    source_dtype, dtype = storage(operand.dtype), storage(data_type)
    if source_dtype.category is not Category.INTEGER or dtype.category is not Category.INTEGER:
        return True
    problem = f"the integer {{}} does not fit {data_type}"
    problem += ": cast the tensor to DataType.Int" if dtype.itemsize < 8 else ""
    if isinstance(number := operand._constant, int):
        if not dtype.lowest <= number <= dtype.highest:
            bits = number.bit_length()
            raise FuserError(problem.format(number if bits <= 128 else f"of {bits} bits"))
    elif not holds_all(dtype, source_dtype):
        if isinstance(value := operand._value, BlockArgument) and isinstance(
            value.type, ScalarType
        ):
            size = scalar_input(value.index)
        elif operand.is_tensor():
            return False
        else:
            size = size_of(operand)
        current().require(size, dtype.lowest, dtype.highest, problem)
    return True


def ir_value(operand: Val, data_type: DataType | None = None) -> SSAValue:
    """Returns the operand in the IR, converted to a type if one is given.

    A scalar must fit that type.
    """
    check_fits(operand, data_type or operand.dtype)
    return cast_value(operand, data_type or operand.dtype)


def cast_value(operand: Val, data_type: DataType) -> SSAValue:
    """Returns the operand in the IR, cast to a type. Integers wrap."""
    dtype = storage(data_type)
    if operand._constant is not None:
        number = convert_number(operand._constant, dtype)
        return current().add(ConstantOp.make((), dtype, value=Literal.spell(number))).result
    value = operand._value
    if value is None:
        value = current().add(SizeOp.make((), storage(DataType.Index), value=operand._size)).result
    if type_of(value).dtype is dtype:
        return value
    return current().add(CastOp.make([value], dtype)).result
