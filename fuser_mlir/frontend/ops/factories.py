"""These ops make a tensor from scalars."""

import math
from collections.abc import Sequence

from fuser_mlir.dialects.fuser import FullOp, IotaOp
from fuser_mlir.dialects.fuser.tensor_op import sized_axes
from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType, category, storage
from fuser_mlir.frontend.ops.elementwise import add, cast, checked_cast, mul
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values import (
    Operand,
    Size,
    TensorView,
    Val,
    as_scalar,
    as_val,
    emit,
    ir_value,
    size_of,
)
from fuser_mlir.frontend.values.result_types import for_math, is_of_kind


@reports_errors
def full(shape: Sequence[Size], fill_value: Operand, dtype: DataType) -> TensorView:
    """Fills a tensor with a value that is cast to `dtype`. An integer must fit that type."""
    axes = sized_axes([size_of(size) for size in shape])
    return emit(FullOp.make([ir_value(checked_cast(fill_value, dtype))], None, axes), dtype)


@reports_errors
def iota(
    length: Size,
    start: Operand | None = None,
    step: Operand | None = None,
    dtype: DataType = DataType.Int,
) -> TensorView:
    """Returns `start + i * step`, by default 0, 1, ... Both are finite, and whole if `dtype` is."""
    if category(dtype) not in (Category.INTEGER, Category.FLOAT):
        raise FuserError(f"is not defined for {dtype}")
    wide, axes = for_math(dtype), sized_axes([size_of(as_val(length))])
    result = cast(emit(IotaOp.make((), storage(DataType.Int), axes)), wide)
    if step is not None:
        if as_val(step)._constant == 0:
            raise FuserError("step must not be zero")
        result = mul(result, _checked_scalar(step, "step", wide))
    return cast(
        result if start is None else add(result, _checked_scalar(start, "start", wide)), dtype
    )


def _checked_scalar(value: Operand, name: str, data_type: DataType) -> Val:
    scalar = as_scalar(value, name)
    if not is_of_kind(scalar, data_type):
        raise FuserError(f"{name} must be of the kind of {data_type}, not a {scalar.dtype}")
    if isinstance(scalar._constant, float) and not math.isfinite(scalar._constant):
        raise FuserError(f"{name} must be finite, not {scalar._constant}")
    return checked_cast(scalar, data_type)
