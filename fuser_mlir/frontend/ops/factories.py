"""Ops that make a tensor from scalars."""

import math
from collections.abc import Sequence

from fuser_mlir.dialects.fuser import FullOp, IotaOp
from fuser_mlir.dialects.fuser.tensor_op import sized_axes
from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType, category, storage
from fuser_mlir.frontend.ops.elementwise import add, cast, fitted, mul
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
from fuser_mlir.frontend.values.result_types import is_of_kind, widened


@reports_errors
def full(shape: Sequence[Size], fill_value: Operand, dtype: DataType) -> TensorView:
    """The value is cast to `dtype`, which an integer must fit."""
    axes = sized_axes([size_of(size) for size in shape])
    return emit(FullOp.make([ir_value(fitted(fill_value, dtype))], None, axes), dtype)


@reports_errors
def iota(
    length: Size,
    start: Operand | None = None,
    step: Operand | None = None,
    dtype: DataType = DataType.Int,
) -> TensorView:
    """`start + i * step`, by default 0, 1, 2, ... Both are finite, and whole if `dtype` is."""
    if category(dtype) not in (Category.INTEGER, Category.FLOAT):
        raise FuserError(f"is not defined for {dtype}")
    wide, axes = widened(dtype), sized_axes([size_of(as_val(length))])
    result = cast(emit(IotaOp.make((), storage(DataType.Int), axes)), wide)
    if step is not None:
        if as_val(step)._constant == 0:
            raise FuserError("step must not be zero")
        result = mul(result, _term(step, "step", wide))
    return cast(result if start is None else add(result, _term(start, "start", wide)), dtype)


def _term(value: Operand, name: str, data_type: DataType) -> Val:
    scalar = as_scalar(value, name)
    if not is_of_kind(scalar, data_type):
        raise FuserError(f"{name} must be of the kind of {data_type}, not a {scalar.dtype}")
    if isinstance(scalar._constant, float) and not math.isfinite(scalar._constant):
        raise FuserError(f"{name} must be finite, not {scalar._constant}")
    return fitted(scalar, data_type)
