"""Defines the elementwise functions that NumPy lacks. They compute in float64."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np


def _erfcinv(y: float) -> float:
    if y in (0, 2):
        return math.inf if y == 0 else -math.inf
    if not 0 < y < 2:
        return math.nan
    return -NormalDist().inv_cdf(max(y / 2, math.ulp(0))) / math.sqrt(2)


def _erfinv(y: float) -> float:
    x = _erfcinv(1 - abs(y))
    if abs(y) < 0.5:  # 1 - y has lost the low bits of y, and a Newton step brings them back
        x -= (math.erf(x) - abs(y)) * math.exp(x * x) * math.sqrt(math.pi) / 2
    return math.copysign(x, y)


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # at a pole, or too large
        return math.inf


def _on_arrays(function: Callable[[float], float]) -> Callable[[Any], Any]:
    elementwise = np.vectorize(lambda x: function(float(x)), otypes=[np.float64])
    return lambda x: elementwise(x).astype(x.dtype)


SPECIAL_FUNCTIONS = {
    "erf": _on_arrays(math.erf),
    "erfc": _on_arrays(math.erfc),
    "erfinv": _on_arrays(_erfinv),
    "erfcinv": _on_arrays(_erfcinv),
    "lgamma": _on_arrays(_lgamma),
}


def integer_power(base: Any, exponent: Any) -> Any:
    """Raises an integer to a power, wrapping on overflow.

    A negative exponent gives 0, unless the base is 1 or -1.
    """
    power = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, power).astype(power.dtype)
