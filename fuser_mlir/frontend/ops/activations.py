"""These are the usual layers of a network, composed of other ops. Each keeps its operand's type."""

import math
from collections.abc import Callable
from typing import Any

from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType, category
from fuser_mlir.frontend.ops import elementwise as e
from fuser_mlir.frontend.ops.composites import isinf
from fuser_mlir.frontend.ops.gradients import stop_gradient
from fuser_mlir.frontend.ops.reductions import Dims, max_, reduced_axes, sum_
from fuser_mlir.frontend.ops.shapes import squeeze
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values import Operand, TensorView, as_val


def _in_floats(arg: Operand, compute: Callable[[Any], Any]) -> Any:
    is_integral = category(as_val(arg).dtype) < Category.FLOAT
    return e.in_math_type(e.cast(arg, DataType.Float) if is_integral else arg, compute)


@reports_errors
def gelu(arg: Operand, /, approximate: str = "none") -> Any:
    """Returns `arg` times the normal distribution function, or with "tanh" an estimate of that."""
    if approximate not in ("none", "tanh"):
        raise FuserError(f'approximate must be "none" or "tanh", not {approximate!r}')

    def compute(x: Any) -> Any:
        if approximate == "none":
            step = e.erf(e.mul(x, math.sqrt(0.5)))
        else:
            cubic = e.add(x, e.mul(e.mul(e.mul(x, x), x), 0.044715))
            step = e.tanh(e.mul(cubic, math.sqrt(2 / math.pi)))
        return e.mul(e.mul(x, 0.5), e.add(step, 1.0))

    return _in_floats(arg, compute)


@reports_errors
def logaddexp(a: Operand, b: Operand, /) -> Any:
    """Returns `log(exp(a) + exp(b))`, without overflow."""
    is_first = e.ge(a, b)
    high, low = e.where(is_first, a, b), e.where(is_first, b, a)
    gap = e.where(isinf(high), -math.inf, e.sub(low, high))
    return e.add(high, e.log1p(e.exp(gap)))


@reports_errors
def softplus(arg: Operand, /) -> Any:
    """Returns `log(1 + exp(arg))`, without overflow."""
    return _in_floats(arg, lambda x: logaddexp(x, 0.0))


@reports_errors
def softmax(arg: TensorView, dim: Dims = -1) -> TensorView:
    """Returns `exp(arg)`, scaled to a sum of 1 along `dim`. A row of -inf alone gives NaN."""

    def compute(x: TensorView) -> TensorView:
        weights = e.exp(e.sub(x, max_(x, dim, True)))
        return e.div(weights, sum_(weights, dim, True))

    return _in_floats(arg, compute)


@reports_errors
def log_softmax(arg: TensorView, dim: Dims = -1) -> TensorView:
    """Returns `log(softmax(arg))`, without underflow."""

    def compute(x: TensorView) -> TensorView:
        shifted = e.sub(x, max_(x, dim, True))
        return e.sub(shifted, e.log(sum_(e.exp(shifted), dim, True)))

    return _in_floats(arg, compute)


@reports_errors
def logsumexp(arg: TensorView, dims: Dims = None, keepdim: bool = False) -> TensorView:
    """Returns `log(sum(exp(arg)))`, without overflow."""

    def compute(x: TensorView) -> TensorView:
        peak = stop_gradient(max_(x, dims, True))
        total = sum_(e.exp(e.sub(x, peak)), dims, True)
        result = e.where(isinf(peak), peak, e.add(peak, e.log(total)))
        return result if keepdim else squeeze(result, reduced_axes(x, dims))

    return _in_floats(arg, compute)
