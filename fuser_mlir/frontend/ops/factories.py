"""Ops that make a tensor from scalars."""

from collections.abc import Sequence

from fuser_mlir.dialects.fuser import FullOp, IotaOp
from fuser_mlir.dialects.fuser.tensor_op import sized_axes
from fuser_mlir.frontend.data_type import DataType, storage
from fuser_mlir.frontend.ops.elementwise import add, cast, mul
from fuser_mlir.frontend.promotion import widened
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values import Operand, Size, TensorView, as_val, emit, ir_value, size_of


@reports_errors
def full(shape: Sequence[Size], fill_value: Operand, dtype: DataType) -> TensorView:
    axes = sized_axes([size_of(size) for size in shape])
    return emit(FullOp.make([ir_value(as_val(fill_value), dtype)], None, axes), dtype)


@reports_errors
def iota(
    length: Size,
    start: Operand | None = None,
    step: Operand | None = None,
    dtype: DataType = DataType.Int,
) -> TensorView:
    wide = widened(dtype)
    result = cast(emit(IotaOp.make((), storage(DataType.Int), sized_axes([size_of(length)]))), wide)
    result = result if step is None else mul(result, cast(step, wide))
    return cast(result if start is None else add(result, cast(start, wide)), dtype)
