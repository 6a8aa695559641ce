"""The type that an op computes in, given its operands."""

from collections.abc import Sequence
from functools import reduce

from fuser_mlir.domain.dtypes import Category
from fuser_mlir.domain.op_table import Promotion
from fuser_mlir.frontend.data_type import DataType, category, storage
from fuser_mlir.frontend.values import TensorView, Val


def common_type(operands: Sequence[Val]) -> DataType:
    """Tensors with axes decide. Rank 0, then scalars, overrule them only by a higher category."""
    classes: list[list[DataType]] = [[], [], []]
    for operand in operands:
        is_tensor = isinstance(operand, TensorView)
        classes[2 if not is_tensor else 0 if operand.ndim else 1].append(operand.dtype())
    winners = [reduce(_wider, types) for types in classes if types]
    return reduce(
        lambda first, later: later if category(later) > category(first) else first, winners
    )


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
    if a is not b and a.is_reduced_float and b.is_reduced_float:
        return DataType.Float
    return max(first, second, key=lambda t: (category(t), t is DataType.Index, storage(t).itemsize))
