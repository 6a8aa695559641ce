"""The type that an op computes in, given its operands."""

from collections.abc import Sequence
from functools import reduce

from fuser_mlir.domain.tables.conversion import convert_number
from fuser_mlir.domain.tables.dtypes import Category, DType
from fuser_mlir.domain.tables.op_table import Promotion
from fuser_mlir.frontend.data_type import DATA_TYPE_OF, DataType, category, storage
from fuser_mlir.frontend.recording import is_traced
from fuser_mlir.frontend.values.val import Val, shape_of


def is_number(operand: Val) -> bool:
    """Whether it takes its precision from the tensors beside it, as a Python number does."""
    return not operand.is_tensor() or operand._is_weak


def common_type(operands: Sequence[Val]) -> DataType:
    """Tensors with axes decide. Rank 0, then scalars, overrule them only by a higher category."""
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
        return widened(common)
    are_python_numbers = is_traced() and not any(operand.is_tensor() for operand in operands)
    return DataType.Double if are_python_numbers else DataType.Float


def is_of_kind(scalar: Val, data_type: DataType) -> bool:
    """Whether a scalar is of the type's kind or a lower one, or a constant that the type holds."""
    if category(scalar.dtype) <= category(data_type):
        return True
    number = scalar._constant
    return number is not None and convert_number(number, storage(data_type)) == number


def widened(data_type: DataType) -> DataType:
    """Float in place of a reduced float."""
    return DataType.Float if storage(data_type).is_reduced_float else data_type


def _wider(first: DataType, second: DataType) -> DataType:
    a, b = storage(first), storage(second)
    if a is not b and a.is_reduced_float and a.itemsize == b.itemsize and b.is_float:
        return DataType.Float
    if (a.is_complex or b.is_complex) and DType.F64 in (a, b):
        return DataType.ComplexDouble
    return max(first, second, key=_rank)


def _rank(data_type: DataType) -> tuple[int, ...]:
    dtype = storage(data_type)
    return dtype.category, data_type is DataType.Index, dtype.itemsize, dtype is DType.U64


def _overruled(first: DataType, later: DataType) -> DataType:
    if category(later) <= category(first):
        return first
    keeps_precision = category(first) is Category.FLOAT
    return DATA_TYPE_OF[storage(first).complex] if keeps_precision else later
