"""What each pure op of a kernel computes, on an array with a value for each thread."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fuser_mlir.domain.conversion import round_to_odd

Function = Callable[..., Any]


def _in_double(function: Callable[[float], float]) -> Function:
    elementwise = np.vectorize(function, otypes=[np.float64])
    return lambda x: elementwise(x).astype(x.dtype)


def _flushed(x: Any) -> Any:
    return np.where(np.abs(x) < np.finfo(np.float32).tiny, np.copysign(np.float32(0), x), x)


def _unsigned(function: Function) -> Function:
    return lambda a, b: function(*(np.asarray(v).view(f"u{v.itemsize}") for v in (a, b))).astype(
        a.dtype
    )


def _fma(a: Any, b: Any, c: Any) -> Any:
    wide = np.float64 if a.dtype == np.float32 else np.longdouble
    return (wide(a) * wide(b) + wide(c)).astype(a.dtype)


OPS: dict[str, Function] = {
    **{f"math.{name}": getattr(np, name) for name in ("exp", "log", "sqrt", "tanh", "sin", "cos")},
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
    "math.erf": _in_double(math.erf),
    "math.absf": np.abs,
    "math.absi": np.abs,
    "math.fma": _fma,
    "arith.negf": np.negative,
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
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
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.select": np.where,
}

CASTS = {
    f"arith.{name}"
    for name in "extf truncf extsi extui trunci sitofp uitofp fptosi index_cast".split()
}

INTRINSICS: dict[str, Function] = {
    "fmod": np.fmod,
    "round_to_odd": lambda x: round_to_odd(np.asarray(x)),
    "ex2_approx_ftz": lambda x: _flushed(np.exp2(x)),
    "rcp_approx_ftz": lambda x: _flushed(1 / _flushed(x)),
    "rcp_approx": lambda x: 1 / x,
    "rsqrt_approx": lambda x: 1 / np.sqrt(x),
    "div_full": np.divide,
}

COMPARISONS: dict[str, Function] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
