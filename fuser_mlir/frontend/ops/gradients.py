"""Defines the op that keeps a value out of differentiation."""

from typing import Any

from fuser_mlir.dialects.fuser import StopGradientOp
from fuser_mlir.frontend.recording import current, reports_errors
from fuser_mlir.frontend.values import Operand, Val, as_val, emit, ir_value


@reports_errors
def stop_gradient(arg: Operand, /) -> Any:
    """Returns the same value, through which no gradient flows."""
    value = as_val(arg)
    if value.is_tensor():
        return emit(StopGradientOp.make([ir_value(value)]), value.dtype)
    if value._value is None or value._size is not None:
        return value
    return Val(value.dtype, current().add(StopGradientOp.make([value._value])).result)
