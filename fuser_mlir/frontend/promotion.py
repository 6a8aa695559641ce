"""The type that an op computes in, given its operands."""

from collections.abc import Sequence
from functools import reduce

from fuser_mlir.domain.dtypes import Category, DType
from fuser_mlir.domain.op_table import Promotion
from fuser_mlir.frontend.data_type import DATA_TYPE_OF, DataType, category, storage
from fuser_mlir.frontend.values import TensorView, Val


def common_type(operands: Sequence[Val]) -> DataType:
    """Tensors with axes decide. Rank 0, then scalars, overrule them only by a higher category."""
    classes: list[list[DataType]] = [[], [], []]
    for operand in operands:
        is_tensor = isinstance(operand, TensorView)
        classes[2 if not is_tensor else 0 if operand.ndim else 1].append(operand.dtype)
    winners = [reduce(_wider, types) for types in classes if types]
    return reduce(_overruled, winners)


def computation_type(operands: Sequence[Val], rule: Promotion) -> DataType:
    common = common_type(operands)
    if rule is Promotion.KEEP:
        return common
    needs_float = rule is Promotion.FLOAT and category(common) < Category.FLOAT
    return DataType.Float if needs_float else widened(common)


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
