"""Promotes the types of an op's operands to the type that it computes in."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from fuser_mlir.domain.tables.conversion import convert_number
from fuser_mlir.domain.tables.dtypes import DTYPE_BY_NUMPY, Category, DType
from fuser_mlir.domain.tables.op_table import Promotion
from fuser_mlir.frontend.data_type import DATA_TYPE_OF, DataType, category, storage
from fuser_mlir.frontend.recording import is_traced
from fuser_mlir.frontend.values.val import Val, shape_of


def is_number(operand: Val) -> bool:
    """Returns whether an operand takes its precision from its neighbours, as a number does."""
    return not operand.is_tensor() or operand._is_weak


def common_type(operands: Sequence[Val]) -> DataType:
    """Returns the promoted type of the operands.

    Tensors with axes decide it. Tensors of rank 0, and then scalars, overrule them only by a higher
    category.
    """
    classes: list[list[DataType]] = [[], [], []]
    for operand in operands:
        classes[2 if is_number(operand) else 0 if shape_of(operand) else 1].append(operand.dtype)
    winners = [reduce(_wider, types) for types in classes if types]
    return reduce(_overruled, winners)


def computation_type(operands: Sequence[Val], rule: Promotion) -> DataType:
    common = common_type(operands)
    if rule is Promotion.KEEP:
        return common
    if rule is not Promotion.FLOAT or category(common) >= Category.FLOAT:
        return for_math(common)
    are_python_numbers = is_traced() and not any(operand.is_tensor() for operand in operands)
    return DataType.Double if are_python_numbers else DataType.Float


def is_of_kind(scalar: Val, data_type: DataType) -> bool:
    """Returns whether a scalar is of no higher kind than the type, or a constant it holds."""
    if category(scalar.dtype) <= category(data_type):
        return True
    number = scalar._constant
    return number is not None and convert_number(number, storage(data_type)) == number


def for_math(data_type: DataType) -> DataType:
    """Returns the type that arithmetic on this type happens in, as `DType.for_math` decides."""
    dtype = storage(data_type)
    return data_type if dtype.for_math is dtype else DATA_TYPE_OF[dtype.for_math]


def _wider(first: DataType, second: DataType) -> DataType:
    a, b = storage(first), storage(second)
    if a is not b and a.is_reduced_float and a.itemsize == b.itemsize and b.is_float:
        return DataType.Float
    if {a, b} == {DType.F8E8M0, DType.F16}:
        return DataType.Float
    if (a.is_complex or b.is_complex) and DType.F64 in (a, b):
        return DataType.ComplexDouble
    if a.is_narrow_integer and b.is_narrow_integer:
        return DATA_TYPE_OF[DTYPE_BY_NUMPY[np.promote_types(a.numpy, b.numpy)]]
    return max(first, second, key=_rank)


def _rank(data_type: DataType) -> tuple[int, ...]:
    dtype = storage(data_type)
    return dtype.category, data_type is DataType.Index, dtype.itemsize, dtype is DType.U64


def _overruled(first: DataType, later: DataType) -> DataType:
    if category(later) <= category(first):
        return first
    keeps_precision = category(first) is Category.FLOAT
    return DATA_TYPE_OF[storage(first).complex] if keeps_precision else later
