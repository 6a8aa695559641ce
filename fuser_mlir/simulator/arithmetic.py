"""Defines what each pure op of a kernel computes, on arrays with one value for each thread."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fuser_mlir.domain.tables.conversion import convert, round_to_odd
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.domain.tables.philox import philox
from fuser_mlir.reference.special_functions import SPECIAL_FUNCTIONS, integer_power

Function = Callable[..., Any]


def _flush_subnormals(x: Any) -> Any:
    return np.where(np.abs(x) < np.finfo(np.float32).tiny, np.copysign(np.float32(0), x), x)


def _unsigned(function: Function) -> Function:
    return lambda a, b: function(*(np.asarray(v).view(f"u{v.itemsize}") for v in (a, b))).astype(
        a.dtype
    )


def _fma(a: Any, b: Any, c: Any) -> Any:
    wide = np.float64 if a.dtype == np.float32 else np.longdouble
    return (wide(a) * wide(b) + wide(c)).astype(a.dtype)


def _maximum(a: Any, b: Any) -> Any:
    """Takes +0 as greater than -0, which `np.maximum` leaves unspecified."""
    return np.where((a == 0) & (b == 0), a + b, np.maximum(a, b))


def _minimum(a: Any, b: Any) -> Any:
    return np.where((a == 0) & (b == 0), -(-a - b), np.minimum(a, b))


def round_to_tf32(x: Any, ties_to_even: bool = False) -> Any:
    """Keeps 10 bits of an f32's fraction. By default a tie goes away from zero."""
    bits = np.asarray(x).view(np.uint32)
    half = np.uint32(0xFFF) + (bits >> 13 & 1 if ties_to_even else 1)
    return np.where(np.isnan(x), x, (bits + half >> 13 << 13).view(np.float32))[()]


def _complex(real: Any, imaginary: Any) -> Any:
    parts = np.stack(np.broadcast_arrays(real, imaginary), -1)
    return parts.view(f"c{2 * parts.itemsize}")[..., 0]


_AS_IN_NUMPY = (
    "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan asin acos atan sinh cosh tanh asinh "
    "acosh atanh ceil floor trunc atan2 copysign"
)
OPS: dict[str, Function] = {
    **{f"math.{name}": getattr(np, name) for name in _AS_IN_NUMPY.split()},
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
    "math.erf": SPECIAL_FUNCTIONS["erf"],
    "math.roundeven": np.rint,
    "math.powf": np.power,
    "math.absf": np.abs,
    "math.absi": np.abs,
    "math.fma": _fma,
    "arith.negf": np.negative,
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.maximumf": _maximum,
    "arith.minimumf": _minimum,
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.divsi": lambda a, b: (a - np.fmod(a, b)) // b,
    "arith.remsi": np.fmod,
    "arith.divui": _unsigned(np.floor_divide),
    "arith.remui": _unsigned(np.remainder),
    "arith.floordivsi": np.floor_divide,
    "arith.minsi": np.minimum,
    "arith.maxsi": np.maximum,
    "arith.minui": np.minimum,
    "arith.maxui": np.maximum,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "arith.shrui": _unsigned(np.right_shift),
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.select": np.where,
    "complex.create": _complex,
    "complex.re": np.real,
    "complex.im": np.imag,
}

_CASTS = "extf truncf extsi extui trunci sitofp uitofp fptosi fptoui index_cast"
CASTS = {f"arith.{name}" for name in _CASTS.split()}

INTRINSICS: dict[str, Function] = {
    **{name: getattr(np, name) for name in ("fmod", "hypot", "nextafter", "gcd")},
    **SPECIAL_FUNCTIONS,
    "integer_power": integer_power,
    "round_to_odd": lambda x: round_to_odd(np.asarray(x)),
    "round_as_bf16": lambda x: convert(convert(x, DType.BF16), DType.F32),
    "field_minus": lambda word, shift, mask, zero: convert(word >> shift & mask, DType.F32) - zero,
    "ex2_approx_ftz": lambda x: _flush_subnormals(np.exp2(x)),
    "rcp_approx_ftz": lambda x: _flush_subnormals(1 / _flush_subnormals(x)),
    "rcp_approx": lambda x: 1 / x,
    "rsqrt_approx": lambda x: 1 / np.sqrt(x),
    "round_to_tf32": round_to_tf32,
    "e2m1_of_bits": lambda x: np.asarray(x & 15).view(DType.F4E2M1.numpy)[()],
    "bits_of_e2m1": lambda x: np.asarray(x).view(np.uint8)[()],
    "philox": philox,
    "div_full": np.divide,
    "div_invariant": np.divide,
}

COMPARISONS: dict[str, Function] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
