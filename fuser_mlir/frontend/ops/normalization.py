"""Composes batch normalization of reductions and elementwise ops."""

from fuser_mlir.domain.symbolic.expr import product
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.ops.elementwise import add, cast, mul, rsqrt, sub, truediv
from fuser_mlir.frontend.ops.reductions import var_mean
from fuser_mlir.frontend.ops.shapes import broadcast
from fuser_mlir.frontend.recording import current, reports_errors
from fuser_mlir.frontend.values import (
    Operand,
    TensorView,
    as_tensor,
    ir_value,
    shape_of,
    size_value,
)
from fuser_mlir.frontend.values.result_types import for_math


@reports_errors
def batch_norm(
    arg: TensorView,
    weight: TensorView | None,
    bias: TensorView | None,
    running_mean: TensorView | None,
    running_var: TensorView | None,
    momentum: Operand,
    eps: Operand,
    training: bool,
    channels_last: bool = False,
) -> tuple[TensorView, TensorView, TensorView]:
    """Returns `(output, mean, inverse std)`. Training updates the running statistics in place."""
    if as_tensor(arg).ndim < 2:
        raise FuserError(f"needs a rank of 2 or more, not {arg.ndim}")
    if (running_mean is None) != (running_var is None):
        raise FuserError("running_mean and running_var must be given together")
    is_reduced = [dim != (arg.ndim - 1 if channels_last else 1) for dim in range(arg.ndim)]
    dims = [dim for dim in range(arg.ndim) if is_reduced[dim]]
    if running_mean is None or running_var is None:
        variance, mean = var_mean(arg, dims, correction=0)
    elif training:
        variance, mean = var_mean(arg, dims, correction=0)
        count = product(shape_of(arg)[dim] for dim in dims)
        unbiased = truediv(mul(variance, size_value(count)), size_value(count - 1))
        _update(running_mean, mean, momentum)
        _update(running_var, unbiased, momentum)
    else:
        variance, mean = running_var, cast(running_mean, for_math(running_mean.dtype))
    scale = rsqrt(add(variance, eps))
    output = arg
    for apply, values in ((sub, mean), (mul, scale), (mul, weight), (add, bias)):
        output = output if values is None else apply(output, broadcast(values, is_reduced))
    return output, mean, scale


def _update(running: TensorView, batch: TensorView, momentum: Operand) -> None:
    blend = add(mul(running, sub(1, momentum)), mul(batch, momentum))
    current().overwrite(ir_value(running), ir_value(blend, running.dtype))
