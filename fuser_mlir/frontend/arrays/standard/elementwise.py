"""Most elementwise functions are an op of the same name, or one of Python's operators."""

import math
import operator
from functools import partial
from typing import Any

from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.arrays.standard.table import FUNCTIONS, Function, inexact, standard, viewed
from fuser_mlir.frontend.data_type import DataType, category
from fuser_mlir.frontend.recording import is_torch_call
from fuser_mlir.frontend.values import Operand, TensorView, as_val

_OPS = """abs acos acosh asin asinh atan atan2 atanh ceil cos cosh exp expm1 floor isfinite
isinf isnan log log10 log1p log2 logaddexp logical_and logical_not logical_or maximum minimum
nextafter reciprocal round signbit sin sinh sqrt tan tanh trunc"""
_RENAMED_OPS = {"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le"}
_RENAMED_OPS |= {"greater": "gt", "greater_equal": "ge", "positive": "set"}
_OPERATORS = {
    **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "pow": "pow"},
    **{"floor_divide": "floordiv", "remainder": "mod", "negative": "neg"},
    **{
        "bitwise_and": "and_",
        "bitwise_or": "or_",
        "bitwise_xor": "xor",
        "bitwise_invert": "invert",
    },
    **{"bitwise_left_shift": "lshift", "bitwise_right_shift": "rshift"},
}


def _operator(apply: Function, *operands: Operand) -> Any:
    return apply(*map(as_val, operands))


FUNCTIONS.update({name: getattr(ops, name) for name in _OPS.split()})
FUNCTIONS.update({name: getattr(ops, own) for name, own in _RENAMED_OPS.items()})
FUNCTIONS.update({n: partial(_operator, getattr(operator, own)) for n, own in _OPERATORS.items()})


@standard
def clip(x: TensorView, /, min: Operand | None = None, max: Operand | None = None) -> TensorView:
    if not any(isinstance(bound, TensorView) for bound in (min, max)):
        return ops.clamp(x, min, max)
    for bound, limit, is_within in (min, ops.maximum, ops.ge), (max, ops.minimum, ops.le):
        if bound is not None:  # at a tie torch gives x all of the gradient, and JAX gives it half
            limited = limit(bound, x)
            x = ops.where(is_within(x, bound), x, limited) if is_torch_call() else limited
    return x


@standard
def conj(x: TensorView, /) -> TensorView:
    is_complex = category(x.dtype) is Category.COMPLEX
    return ops.complex(ops.real(x), -ops.imag(x)) if is_complex else ops.set(x)


@standard
def real(x: TensorView, /) -> TensorView:
    return viewed(ops.real(x), x)


@standard
def imag(x: TensorView, /) -> TensorView:
    return viewed(ops.imag(x), x)


@standard
def copysign(x1: Operand, x2: Operand, /) -> Any:
    x1 = inexact(x1, x2)
    return ops.where(ops.ne(ops.signbit(x1), ops.signbit(x2)), ops.neg(x1), x1)


@standard
def hypot(x1: Operand, x2: Operand, /) -> Any:
    """Scales by the larger side, so that the squares neither overflow nor vanish."""
    larger = ops.stop_gradient(ops.maximum(ops.abs(x1), ops.abs(x2)))
    scale = ops.where((larger > 0) & (larger < math.inf), larger, 1)
    a, b = ops.truediv(x1, scale), ops.truediv(x2, scale)
    return ops.where(ops.isinf(x1) | ops.isinf(x2), math.inf, ops.sqrt(a * a + b * b) * scale)


@standard
def logical_xor(x1: Operand, x2: Operand, /) -> Any:
    return ops.ne(ops.cast(x1, DataType.Bool), ops.cast(x2, DataType.Bool))


@standard
def sign(x: Operand, /) -> Any:
    return ops.where(ops.isnan(x), x, ops.sign(x))


@standard
def square(x: Operand, /) -> Any:
    return ops.mul(x, x)
