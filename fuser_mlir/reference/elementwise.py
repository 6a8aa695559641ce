"""Defines the meaning of each row of the op table in NumPy."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuser_mlir.domain.tables.dtypes import DTYPE_BY_NUMPY, DType
from fuser_mlir.domain.tables.op_table import Elementwise, Trait, identity
from fuser_mlir.reference.special_functions import SPECIAL_FUNCTIONS, integer_power

Array = NDArray[Any]


def widened(x: Array) -> Array:
    """Converts floats and complex numbers to double precision, and leaves other types alone."""
    dtype = DTYPE_BY_NUMPY[x.dtype]
    return x.astype(
        np.float64 if dtype.is_float else np.complex128 if dtype.is_complex else x.dtype
    )


def with_ordered_zeros(extreme: Callable[..., Any], *operands: Array) -> Array:
    """Computes a maximum or minimum in which -0 is less than +0.

    Its sign is the extreme of the signs.
    """
    if not DTYPE_BY_NUMPY[operands[0].dtype].is_float:
        return extreme(*operands)
    signs = (np.copysign(np.ones_like(x), x) for x in operands)
    return np.copysign(extreme(*operands), extreme(*signs))


def _divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind in "fc" else (a - np.fmod(a, b)) // b


def _log1p(x: Array) -> Array:
    """NumPy's complex `log1p` is just log(1 + x). This corrects for the rounding of that sum."""
    if x.dtype.kind != "c":
        return np.log1p(x)
    u = _complex(np.real(x) + 1, np.imag(x))
    near = np.where(np.abs(x) < 1e-17, x + 0, np.log(u) * x / (u - 1))
    return _complex(np.real(np.where(np.abs(x) < 0.5, near, np.log(u))), np.angle(u))


def _complex(real: Array, imaginary: Array) -> Array:
    return np.stack(np.broadcast_arrays(real, imaginary), -1).astype(float).view(complex)[..., 0]


def _logical_right_shift(a: Array, b: Array) -> Array:
    unsigned = f"u{a.itemsize}"
    return (a.astype(unsigned) >> b.astype(unsigned)).astype(a.dtype)


_AS_IN_NUMPY = (
    "exp exp2 expm1 log log2 log10 sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh "
    "atanh ceil floor trunc abs real imag signbit add fmod atan2 nextafter where "
    "bitwise_not bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift gcd"
)
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    **SPECIAL_FUNCTIONS,
    "log1p": _log1p,
    "maximum": partial(with_ordered_zeros, np.maximum),
    "minimum": partial(with_ordered_zeros, np.minimum),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "round": np.rint,
    "neg": np.negative,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "div_invariant": _divide,
    "pow": lambda a, b: np.power(a, b) if a.dtype.kind in "fc" else integer_power(a, b),
    "complex": _complex,
    "logical_right_shift": _logical_right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "fma": lambda a, b, c: a * b + c,
}


def evaluate_row(row: Elementwise, operands: Sequence[Array]) -> Array:
    """Evaluates an elementwise op. The caller rounds the result to the op's type."""
    is_exact = Trait.EXACT in row.traits
    return np.asarray(ELEMENTWISE[row.name](*(operands if is_exact else map(widened, operands))))


def rounded_magnitude(row: Elementwise, operands: Sequence[Array], result: Array) -> Array:
    """Returns the magnitude to which a result's rounding error is proportional.

    It is zero where a sum or a product of f32 values is an f32 value too, so that a tie which every
    correct kernel meets, such as that of `1 + 2 < 3`, stays a tie.
    """
    if row.name not in ("add", "sub", "mul") or result.dtype.kind != "f":
        return np.abs(result)
    fits = [x.astype(np.float32) == x for x in (*map(widened, operands), result)]
    return np.where(fits[0] & fits[1] & fits[2], 0.0, np.abs(result))


Axes = tuple[int, ...]
Reduction = Callable[[Array, Axes, DType], Sequence[Any]]


def _ufunc_reduction(name: str, ufunc: np.ufunc) -> Reduction:
    return lambda x, axes, dtype: [
        ufunc.reduce(x, axes, x.dtype, initial=identity(name, [dtype])[0])
    ]


def _extreme(name: str, ufunc: np.ufunc) -> Reduction:
    plain = _ufunc_reduction(name, ufunc)
    return lambda x, axes, dtype: [with_ordered_zeros(lambda v: plain(v, axes, dtype)[0], x)]


def _welford(x: Array, axes: Axes, dtype: DType) -> Sequence[Any]:
    count = math.prod(x.shape[axis] for axis in axes)
    mean = x.sum(axes, keepdims=True) / np.float64(count)
    m2 = np.square(x - mean).sum(axes)
    return [mean.squeeze(axes), m2, np.full_like(m2, count)]


def _max_sum_exp(x: Array, axes: Axes, dtype: DType) -> Sequence[Any]:
    maximum = with_ordered_zeros(lambda v: v.max(axes, keepdims=True, initial=-np.inf), x)
    return [maximum.squeeze(axes), np.exp(x - np.where(maximum == -np.inf, 0, maximum)).sum(axes)]


REDUCTIONS: dict[str, Reduction] = {
    "add": _ufunc_reduction("add", np.add),
    "mul": _ufunc_reduction("mul", np.multiply),
    "max": _extreme("max", np.maximum),
    "min": _extreme("min", np.minimum),
    "log_sum_exp": _ufunc_reduction("log_sum_exp", np.logaddexp),
    "welford": _welford,
    "max_sum_exp": _max_sum_exp,
}
