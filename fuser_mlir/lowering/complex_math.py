"""The op table on complex numbers, as formulas in their real and imaginary parts.

The branch cuts follow W. Kahan, "Branch Cuts for Complex Elementary Functions": the sign of a zero
imaginary part picks the side.
"""

from collections.abc import Callable
from math import inf, log
from typing import NamedTuple

from xdsl.ir import SSAValue

Real = Callable[..., SSAValue]
"""Builds a row of the op table on real numbers, as `Math` does."""


class Parts(NamedTuple):
    re: SSAValue
    im: SSAValue


Formula = Callable[..., Parts | SSAValue]


def _like(m: Real, value: float, x: SSAValue) -> SSAValue:
    return m("copysign", value, x)


def _choose(m: Real, condition: SSAValue, a: Parts, b: Parts) -> Parts:
    return Parts(m("where", condition, a.re, b.re), m("where", condition, a.im, b.im))


def _is_zero(m: Real, z: Parts) -> SSAValue:
    return m("bitwise_and", m("eq", z.re, 0.0), m("eq", z.im, 0.0))


def _neg(m: Real, z: Parts) -> Parts:
    return Parts(m("neg", z.re), m("neg", z.im))


def _shifted(m: Real, z: Parts, by: float) -> Parts:
    return Parts(m("add", z.re, by), z.im)


def _scaled(m: Real, z: Parts, by: float) -> Parts:
    return Parts(m("mul", z.re, by), m("mul", z.im, by))


def _mul(m: Real, a: Parts, b: Parts) -> Parts:
    return Parts(
        m("sub", m("mul", a.re, b.re), m("mul", a.im, b.im)),
        m("add", m("mul", a.re, b.im), m("mul", a.im, b.re)),
    )


def _div(m: Real, a: Parts, b: Parts) -> Parts:
    """Smith's method: it scales by the divisor's larger part, so that no square overflows."""
    turn = m("lt", m("abs", b.re), m("abs", b.im))
    a, b = (_choose(m, turn, Parts(z.im, m("neg", z.re)), z) for z in (a, b))
    ratio = m("div", b.im, b.re)
    scale = m("fma", b.im, ratio, b.re)
    top = Parts(m("fma", a.im, ratio, a.re), m("fma", m("neg", a.re), ratio, a.im))
    by_zero = _is_zero(m, b)
    top, scale = _choose(m, by_zero, a, top), m("where", by_zero, 0.0, scale)
    return Parts(m("div", top.re, scale), m("div", top.im, scale))


def _reciprocal(m: Real, z: Parts) -> Parts:
    return _div(m, _one(m, z), z)


def _one(m: Real, like: Parts) -> Parts:
    return Parts(m("abs", _like(m, 1.0, like.re)), m("abs", _like(m, 0.0, like.re)))


def _times(m: Real, large: SSAValue, small: SSAValue) -> SSAValue:
    """A product that is zero if `small` is, even where `large` has overflowed."""
    return m("mul", m("where", m("eq", small, 0.0), _like(m, 1.0, large), large), small)


def _exp(m: Real, z: Parts) -> Parts:
    radius = m("exp", z.re)
    return Parts(m("mul", radius, m("cos", z.im)), _times(m, radius, m("sin", z.im)))


def _expm1(m: Real, z: Parts) -> Parts:
    half = m("sin", m("mul", z.im, 0.5))
    re = m("fma", m("expm1", z.re), m("cos", z.im), m("mul", m("mul", half, half), -2.0))
    return Parts(re, _exp(m, z).im)


def _log(m: Real, z: Parts) -> Parts:
    return Parts(m("log", m("hypot", z.re, z.im)), m("atan2", z.im, z.re))


def _log1p(m: Real, z: Parts) -> Parts:
    far = _log(m, _shifted(m, z, 1.0))
    excess = m("fma", z.re, m("add", z.re, 2.0), m("mul", z.im, z.im))  # |1 + z|^2 - 1
    is_near = m("lt", m("hypot", z.re, z.im), 0.5)
    return Parts(m("where", is_near, m("mul", m("log1p", excess), 0.5), far.re), far.im)


def _sqrt(m: Real, z: Parts) -> Parts:
    x, y = m("abs", z.re), m("abs", z.im)
    large = m("sqrt", m("fma", m("hypot", x, y), 0.5, m("mul", x, 0.5)))
    small = m("where", m("eq", y, 0.0), 0.0, m("div", y, m("mul", large, 2.0)))
    root = _choose(m, m("lt", z.re, 0.0), Parts(small, large), Parts(large, small))
    root = _choose(m, m("eq", y, inf), Parts(y, y), root)
    return Parts(root.re, m("copysign", root.im, z.im))


def _pow(m: Real, a: Parts, b: Parts) -> Parts:
    one = _one(m, a)
    power = _exp(m, _mul(m, b, _log(m, a)))
    vanishes = m("bitwise_and", _is_zero(m, a), m("gt", b.re, 0.0))
    return _choose(m, _is_zero(m, b), one, _choose(m, vanishes, Parts(one.im, one.im), power))


def _sinh(m: Real, z: Parts) -> Parts:
    re = m("mul", m("sinh", z.re), m("cos", z.im))
    return Parts(re, _times(m, m("cosh", z.re), m("sin", z.im)))


def _cosh(m: Real, z: Parts) -> Parts:
    re = m("mul", m("cosh", z.re), m("cos", z.im))
    return Parts(re, _times(m, m("sinh", z.re), m("sin", z.im)))


def _tanh(m: Real, z: Parts) -> Parts:
    x = m("maximum", m("minimum", z.re, 300.0), -300.0)  # beyond, the result is ±1 anyway
    sinh, cos = m("sinh", x), m("cos", z.im)
    scale = m("fma", sinh, sinh, m("mul", cos, cos))
    re, im = m("mul", sinh, m("cosh", x)), m("mul", m("sin", z.im), cos)
    return Parts(m("div", re, scale), m("div", im, scale))


def _asin(m: Real, z: Parts) -> Parts:
    a, b = _sqrt(m, _shifted(m, _neg(m, z), 1.0)), _sqrt(m, _shifted(m, z, 1.0))
    conjugate = Parts(a.re, m("neg", a.im))
    return Parts(m("atan2", z.re, _mul(m, a, b).re), m("asinh", _mul(m, conjugate, b).im))


def _acos(m: Real, z: Parts) -> Parts:
    a, b = _sqrt(m, _shifted(m, _neg(m, z), 1.0)), _sqrt(m, _shifted(m, z, 1.0))
    conjugate = Parts(b.re, m("neg", b.im))
    return Parts(m("mul", m("atan2", a.re, b.re), 2.0), m("asinh", _mul(m, conjugate, a).im))


def _acosh(m: Real, z: Parts) -> Parts:
    angle = _acos(m, z)
    return Parts(m("abs", angle.im), m("copysign", angle.re, z.im))


def _atanh(m: Real, z: Parts) -> Parts:
    plus, minus = _log1p(m, z), _log1p(m, _neg(m, z))
    return _scaled(m, Parts(m("sub", plus.re, minus.re), m("sub", plus.im, minus.im)), 0.5)


def _times_i(m: Real, z: Parts) -> Parts:
    return Parts(m("neg", z.im), z.re)


def _turned(f: Callable[[Real, Parts], Parts]) -> Formula:
    """-i f(iz), which takes sinh to sin, asin to asinh, and so on."""
    return lambda m, z: _neg(m, _times_i(m, f(m, _times_i(m, z))))


def _partwise(name: str) -> Formula:
    return lambda m, a, b: Parts(m(name, a.re, b.re), m(name, a.im, b.im))


def _comparison(name: str, join: str) -> Formula:
    return lambda m, a, b: m(join, m(name, a.re, b.re), m(name, a.im, b.im))


ALGEBRAIC: dict[str, Formula] = {
    "real": lambda m, z: z.re,
    "imag": lambda m, z: z.im,
    "abs": lambda m, z: m("hypot", z.re, z.im),
    "neg": _neg,
    "add": _partwise("add"),
    "sub": _partwise("sub"),
    "mul": _mul,
    "div": _div,
    "reciprocal": _reciprocal,
    "eq": _comparison("eq", "bitwise_and"),
    "ne": _comparison("ne", "bitwise_or"),
}

TRANSCENDENTAL: dict[str, Formula] = {
    "exp": _exp,
    "exp2": lambda m, z: _exp(m, _scaled(m, z, log(2))),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda m, z: _scaled(m, _log(m, z), 1 / log(2)),
    "log10": lambda m, z: _scaled(m, _log(m, z), 1 / log(10)),
    "log1p": _log1p,
    "sqrt": _sqrt,
    "rsqrt": lambda m, z: _reciprocal(m, _sqrt(m, z)),
    "pow": _pow,
    "sigmoid": lambda m, z: _reciprocal(m, _shifted(m, _exp(m, _neg(m, z)), 1.0)),
    "sin": _turned(_sinh),
    "cos": lambda m, z: _cosh(m, _times_i(m, z)),
    "tan": _turned(_tanh),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "asin": _asin,
    "acos": _acos,
    "atan": _turned(_atanh),
    "asinh": _turned(_asin),
    "acosh": _acosh,
    "atanh": _atanh,
}
"""These take several steps, so they run in f64 whatever the operands' precision."""
