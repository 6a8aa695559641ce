"""The meaning of each row of the op table, in NumPy. Floats arrive as float64."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuser_mlir.domain.dtypes import DType
from fuser_mlir.domain.op_table import identity

Array = NDArray[Any]


def _divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "neg": np.negative,
    "abs": np.abs,
    "bitwise_not": np.invert,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "fmod": np.fmod,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "where": np.where,
    "fma": lambda a, b, c: a * b + c,
}
EXACT = {"neg", "abs", "minimum", "maximum", "where", "fmod"}
"""The ops on floats that never round."""

Axes = tuple[int, ...]
Reduction = Callable[[Array, Axes, DType], Sequence[Any]]


def _plain(name: str, ufunc: np.ufunc) -> Reduction:
    return lambda x, axes, dtype: [ufunc.reduce(x, axes, x.dtype, initial=identity(name, dtype)[0])]


def _welford(x: Array, axes: Axes, dtype: DType) -> Sequence[Any]:
    count = math.prod(x.shape[axis] for axis in axes)
    mean = x.sum(axes, keepdims=True) / np.float64(count)
    m2 = np.square(x - mean).sum(axes)
    return [mean.squeeze(axes), m2, np.full_like(m2, count)]


def _max_sum_exp(x: Array, axes: Axes, dtype: DType) -> Sequence[Any]:
    peak = x.max(axes, keepdims=True, initial=-np.inf)
    return [peak.squeeze(axes), np.exp(x - np.where(peak == -np.inf, 0, peak)).sum(axes)]


REDUCTIONS: dict[str, Reduction] = {
    "add": _plain("add", np.add),
    "mul": _plain("mul", np.multiply),
    "max": _plain("max", np.maximum),
    "min": _plain("min", np.minimum),
    "welford": _welford,
    "max_sum_exp": _max_sum_exp,
}
