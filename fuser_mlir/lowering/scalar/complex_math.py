"""Defines the elementwise ops on complex numbers by formulas in their real and imaginary parts.

The branch cuts follow W. Kahan, "Branch Cuts for Complex Elementary Functions": the sign of a zero
imaginary part picks the side. At infinities and NaN the functions follow Annex G of the C standard,
as NumPy and torch do.
"""

from collections.abc import Callable
from math import inf, log, nan, pi
from typing import NamedTuple

from xdsl.ir import SSAValue

Real = Callable[..., SSAValue]
"""Builds a row of the op table on real numbers, as `Math` does."""


class Parts(NamedTuple):
    re: SSAValue
    im: SSAValue


Formula = Callable[..., Parts | SSAValue]

_FAR = 1e17
"""Beyond this magnitude, 1 is lost in a sum with z."""
_EXP_LIMIT = 700.0
"""Up to here, exp does not overflow in f64."""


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
    """Divides by Smith's method: scaling by the divisor's larger part avoids overflow."""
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


def _either(m: Real, a: SSAValue, b: SSAValue) -> SSAValue:
    return m("bitwise_or", a, b)


def _is_infinite(m: Real, x: SSAValue) -> SSAValue:
    return m("eq", m("abs", x), inf)


def _unless_nan(m: Real, x: SSAValue, instead: SSAValue | float) -> SSAValue:
    return m("where", m("ne", x, x), instead, x)


def _times(m: Real, a: SSAValue, b: SSAValue) -> SSAValue:
    """Multiplies so that a zero factor gives zero, even if the other is infinite or NaN."""
    vanishes = _either(m, m("eq", a, 0.0), m("eq", b, 0.0))
    return m("where", vanishes, m("mul", _like(m, 0.0, a), _like(m, 0.0, b)), m("mul", a, b))


def _growing(m: Real, name: str, x: SSAValue, factor: SSAValue) -> SSAValue:
    """Computes exp, sinh or cosh of x, times a factor. It overflows only if the product does."""
    size = x if name == "exp" else m("abs", x)
    excess = m("maximum", m("sub", size, _EXP_LIMIT), 0.0)
    rest = m("where", m("gt", excess, 0.0), _like(m, _EXP_LIMIT, x), x)
    return _times(m, _times(m, m(name, rest), factor), m("exp", _unless_nan(m, excess, 0.0)))


def _cosine(m: Real, z: Parts) -> SSAValue:
    """Computes the cosine of the imaginary part.

    An infinite real part turns a NaN into 1, so that it gives an infinite result at any angle.
    """
    cos = m("cos", z.im)
    return m("where", _is_infinite(m, z.re), _unless_nan(m, cos, 1.0), cos)


def _exp(m: Real, z: Parts) -> Parts:
    re, im = (_growing(m, "exp", z.re, m(name, z.im)) for name in ("cos", "sin"))
    limit = Parts(m("exp", z.re), m("where", m("eq", z.re, inf), nan, _like(m, 0.0, z.im)))
    undefined = Parts(*(m("where", _is_infinite(m, z.re), part, nan) for part in limit))
    return _choose(m, m("lt", m("abs", z.im), inf), Parts(re, im), undefined)


def _expm1(m: Real, z: Parts) -> Parts:
    half = m("sin", m("mul", z.im, 0.5))
    re = m("fma", m("expm1", z.re), m("cos", z.im), m("mul", m("mul", half, half), -2.0))
    return Parts(re, m("mul", m("exp", z.re), m("sin", z.im)))


def _balanced(m: Real, z: Parts) -> tuple[Parts, SSAValue]:
    """Returns |re| and |im| times a scale squared, so that hypot is normal, and that scale."""
    x, y = m("abs", z.re), m("abs", z.im)
    size = m("maximum", x, y)
    scale = m("where", m("lt", size, 1e-290), 2.0**54, _like(m, 1.0, x))
    scale = m("where", m("gt", size, 1e300), 0.5, scale)
    square = m("mul", scale, scale)
    return Parts(m("mul", x, square), m("mul", y, square)), scale


def _log_abs(m: Real, z: Parts) -> SSAValue:
    (x, y), scale = _balanced(m, z)
    radius, large, small = m("hypot", x, y), m("maximum", x, y), m("minimum", x, y)
    excess = m("fma", m("sub", large, 1.0), m("add", large, 1.0), m("mul", small, small))
    far = m("fma", m("log", scale), -2.0, m("log", radius))
    is_near = m("lt", m("abs", m("sub", radius, 1.0)), 0.25)
    return m("where", is_near, m("mul", m("log1p", excess), 0.5), far)


def _log(m: Real, z: Parts) -> Parts:
    return Parts(_log_abs(m, z), m("atan2", z.im, z.re))


def _log1p(m: Real, z: Parts) -> Parts:
    far = _log(m, _shifted(m, z, 1.0))
    excess = m("fma", z.re, m("add", z.re, 2.0), m("mul", z.im, z.im))  # |1 + z|^2 - 1
    is_near = m("lt", m("hypot", z.re, z.im), 0.5)
    return Parts(m("where", is_near, m("mul", m("log1p", excess), 0.5), far.re), far.im)


def _sqrt(m: Real, z: Parts) -> Parts:
    (x, y), scale = _balanced(m, z)
    large = m("div", m("sqrt", m("fma", m("hypot", x, y), 0.5, m("mul", x, 0.5))), scale)
    y = m("abs", z.im)
    small = m("where", _is_zero(m, z), 0.0, m("div", y, m("mul", large, 2.0)))
    root = _choose(m, m("lt", z.re, 0.0), Parts(small, large), Parts(large, small))
    root = _choose(m, m("eq", y, inf), Parts(y, y), root)
    return Parts(root.re, m("copysign", root.im, z.im))


def _mul_keeping_infinities(m: Real, a: Parts, b: Parts) -> Parts:
    """Where the usual formula gives two NaNs, an infinite factor still has a direction, as in C."""

    def direction(z: Parts) -> Parts:
        is_infinite = _either(m, _is_infinite(m, z.re), _is_infinite(m, z.im))
        unit = (m("where", _is_infinite(m, x), _like(m, 1.0, x), _like(m, 0.0, x)) for x in z)
        return _choose(m, is_infinite, Parts(*unit), Parts(*(_unless_nan(m, x, 0.0) for x in z)))

    usual = _mul(m, a, b)
    is_lost = m("bitwise_and", *(m("ne", x, x) for x in usual))
    has_infinity = _is_infinite(m, m("hypot", m("hypot", *a), m("hypot", *b)))
    recovered = _scaled(m, _mul(m, direction(a), direction(b)), inf)
    return _choose(m, m("bitwise_and", is_lost, has_infinity), recovered, usual)


def _pow(m: Real, a: Parts, b: Parts) -> Parts:
    one = _one(m, a)
    power = _exp(m, _mul_keeping_infinities(m, b, _log(m, a)))
    of_zero = m("where", m("gt", b.re, 0.0), one.im, nan)
    power = _choose(m, _is_zero(m, a), Parts(of_zero, of_zero), power)
    return _choose(m, _is_zero(m, b), one, power)


def _sinh(m: Real, z: Parts) -> Parts:
    re = _growing(m, "sinh", z.re, _cosine(m, z))
    return Parts(re, _growing(m, "cosh", z.re, m("sin", z.im)))


def _cosh(m: Real, z: Parts) -> Parts:
    re = _growing(m, "cosh", z.re, _cosine(m, z))
    return Parts(re, _growing(m, "sinh", z.re, m("sin", z.im)))


def _tanh(m: Real, z: Parts) -> Parts:
    x = m("maximum", m("minimum", z.re, 30.0), -30.0)  # beyond, only the imaginary part changes
    sinh, cos = m("sinh", x), _cosine(m, z)
    inverse = m("div", 1.0, m("fma", sinh, sinh, m("mul", cos, cos)))
    re = m("mul", m("mul", sinh, m("cosh", x)), inverse)
    re = m("where", m("gt", m("abs", z.re), 30.0), m("round", re), re)
    decay = m("exp", m("mul", m("sub", m("abs", x), m("abs", z.re)), 2.0))
    im = m("mul", m("mul", m("mul", m("sin", z.im), cos), inverse), decay)
    im = m("where", _is_infinite(m, z.re), _unless_nan(m, im, _like(m, 0.0, z.im)), im)
    return Parts(m("where", m("eq", x, 0.0), x, re), m("where", m("eq", z.im, 0.0), z.im, im))


def _is_far(m: Real, z: Parts) -> SSAValue:
    """Tests whether |z| is so large that 1 is lost beside it.

    An infinite part beside a NaN counts.
    """
    return m("gt", m("hypot", z.re, z.im), _FAR)


def _arc(m: Real, z: Parts) -> tuple[Parts, Parts, SSAValue]:
    """Returns the square roots of 1 - z and of 1 + z, and the imaginary part of asin(z)."""
    a, b = _sqrt(m, _shifted(m, _neg(m, z), 1.0)), _sqrt(m, _shifted(m, z, 1.0))
    near = m("asinh", _mul(m, Parts(a.re, m("neg", a.im)), b).im)
    far = m("add", _log_abs(m, z), log(2))
    return a, b, m("copysign", m("where", _is_far(m, z), far, near), z.im)


def _asin(m: Real, z: Parts) -> Parts:
    a, b, im = _arc(m, z)
    adjacent = m("where", _is_far(m, z), m("abs", z.im), _mul(m, a, b).re)
    return Parts(m("where", m("eq", z.re, 0.0), z.re, m("atan2", z.re, adjacent)), im)


def _acos(m: Real, z: Parts) -> Parts:
    a, b, im = _arc(m, z)
    near, far = m("mul", m("atan2", a.re, b.re), 2.0), m("atan2", m("abs", z.im), z.re)
    re = m("where", _is_far(m, z), far, near)
    return Parts(m("where", m("eq", z.re, 0.0), pi / 2, re), m("neg", im))


def _acosh(m: Real, z: Parts) -> Parts:
    angle = _acos(m, z)
    return Parts(m("abs", angle.im), m("copysign", angle.re, z.im))


def _atanh(m: Real, z: Parts) -> Parts:
    """Computes half the logarithm of (1 + z) / (1 - z), by symmetry from the right half-plane."""
    x, y = m("abs", z.re), z.im
    gap, radius = m("hypot", m("sub", 1.0, x), y), m("hypot", x, y)
    re = m("mul", m("log1p", m("div", m("div", m("mul", x, 4.0), gap), gap)), 0.25)
    at_pole = m("mul", m("sub", log(2), m("log", gap)), 0.5)
    re = m("where", m("lt", gap, 1 / _FAR), at_pole, m("where", m("eq", x, 0.0), x, re))
    inside = m("sub", m("mul", m("sub", 1.0, x), m("add", x, 1.0)), m("mul", y, y))
    near = Parts(re, m("mul", m("atan2", m("mul", y, 2.0), inside), 0.5))
    far = Parts(
        _unless_nan(m, m("div", m("div", x, radius), radius), 0.0),
        m("where", m("ne", y, y), y, _like(m, pi / 2, y)),
    )
    result = _choose(m, _is_far(m, z), far, near)
    return Parts(m("copysign", result.re, z.re), result.im)


def _times_i(m: Real, z: Parts) -> Parts:
    return Parts(m("neg", z.im), z.re)


def _rotated(f: Callable[[Real, Parts], Parts]) -> Formula:
    """Returns the function -i f(iz), which takes sinh to sin, asin to asinh, and so on."""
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
    "sin": _rotated(_sinh),
    "cos": lambda m, z: _cosh(m, _times_i(m, z)),
    "tan": _rotated(_tanh),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "asin": _asin,
    "acos": _acos,
    "atan": _rotated(_atanh),
    "asinh": _rotated(_asin),
    "acosh": _acosh,
    "atanh": _atanh,
}
"""These take several steps, so they run in f64 whatever the operands' precision."""
