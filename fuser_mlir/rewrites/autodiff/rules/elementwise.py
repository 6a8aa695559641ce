"""Has a derivative for each row of the op table that takes and gives floats.

A formula takes the gradient `g`, the operands and the result `y`, all in the type of the math.
"""

import math
from collections.abc import Callable

from fuser_mlir.analysis.matching import constant_of
from fuser_mlir.dialects.fuser import ElementwiseOp
from fuser_mlir.rewrites.autodiff.step import Step
from fuser_mlir.rewrites.autodiff.terms import Term

Formula = Callable[..., Term | None]

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_DIGAMMA_SHIFT = 10
_DIGAMMA_SERIES = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)
"""These are B(2n) / 2n for the Bernoulli numbers B, from n = 7 down to 1."""


def _flat(g: Term, *others: Term) -> None:
    """A function that moves in steps has no slope."""


def _digamma(x: Term) -> Term:
    """Reflects what is below 1/2, and moves up to where the asymptotic series is exact."""
    is_reflected = x < 0.5
    z = (1 - x).where(is_reflected, x)
    far = z + _DIGAMMA_SHIFT
    square, series = 1 / (far * far), x.builder.constant(0, x.dtype)
    for coefficient in _DIGAMMA_SERIES:
        series = (series + coefficient) * square
    result = far.apply("log") - 0.5 / far - series
    for step in reversed(range(_DIGAMMA_SHIFT)):
        result = result - 1 / (z + step)
    cotangent = math.pi / ((x - x.apply("round")) * math.pi).apply("tan")
    return (result - cotangent).where(is_reflected, result)


def _power_by_base(g: Term, a: Term, b: Term, y: Term) -> Term | None:
    exponent = constant_of(b.value)
    if exponent is None:
        return (g * (b * a.apply("pow", b - 1))).where(b.differs(0))
    if exponent == 0:
        return None
    return g if exponent == 1 else g * (b * (a if exponent == 2 else a.apply("pow", exponent - 1)))


def _power_by_exponent(g: Term, a: Term, b: Term, y: Term) -> Term:
    return (g * (y * a.apply("log"))).where(a.differs(0) | (b < 0))


def _extremum(loses: str) -> tuple[Formula, Formula]:
    """Equal tensors share the gradient. Beside a scalar bound, the second operand takes a tie.

    So `relu`, which is `maximum(x, 0)`, and `clamp`, with `maximum(low, x)`, agree with torch's.
    """

    def share(g: Term, own: Term, other: Term, takes_ties: bool) -> Term:
        is_bound = own.rank != other.rank or any(
            constant_of(x.value) is not None for x in (own, other)
        )
        is_lost = own.apply(loses + ("e" if is_bound and not takes_ties else "t"), other)
        kept = g if is_bound else (g * 0.5).where(own.equals(other), g)
        return g.builder.apply("where", is_lost, 0, kept)

    return lambda g, a, b, y: share(g, a, b, False), lambda g, a, b, y: share(g, b, a, True)


def _over_square_radius(g: Term, a: Term, b: Term) -> Term:
    """The origin has no angle, and gets no gradient."""
    square = a * a + b * b
    return (g / square).where(square.differs(0))


def _erf_slope(x: Term) -> Term:
    return (-(x * x)).apply("exp") * _ERF_SLOPE


_UNARY: dict[str, Formula] = {
    "exp": lambda g, x, y: g * y,
    "exp2": lambda g, x, y: g * y * math.log(2),
    "expm1": lambda g, x, y: g * x.apply("exp"),
    "log": lambda g, x, y: g / x,
    "log2": lambda g, x, y: g / (x * math.log(2)),
    "log10": lambda g, x, y: g / (x * math.log(10)),
    "log1p": lambda g, x, y: g / (x + 1),
    "sqrt": lambda g, x, y: g / (y * 2),
    "rsqrt": lambda g, x, y: g * -0.5 * y * y * y,
    "reciprocal": lambda g, x, y: -g * y * y,
    "sigmoid": lambda g, x, y: g * (y * (1 - y)),
    "sin": lambda g, x, y: g * x.apply("cos"),
    "cos": lambda g, x, y: g * -x.apply("sin"),
    "tan": lambda g, x, y: g * (1 + y * y),
    "asin": lambda g, x, y: g * ((1 - x) * (1 + x)).apply("rsqrt"),
    "acos": lambda g, x, y: -g * ((1 - x) * (1 + x)).apply("rsqrt"),
    "atan": lambda g, x, y: g / (1 + x * x),
    "sinh": lambda g, x, y: g * x.apply("cosh"),
    "cosh": lambda g, x, y: g * x.apply("sinh"),
    "tanh": lambda g, x, y: g * (1 - y * y),
    "asinh": lambda g, x, y: g * (x * x + 1).apply("rsqrt"),
    "acosh": lambda g, x, y: g * ((x - 1) * (x + 1)).apply("rsqrt"),
    "atanh": lambda g, x, y: g / ((1 - x) * (1 + x)),
    "erf": lambda g, x, y: g * _erf_slope(x),
    "erfc": lambda g, x, y: -g * _erf_slope(x),
    "erfinv": lambda g, x, y: g / _erf_slope(y),
    "erfcinv": lambda g, x, y: -g / _erf_slope(y),
    "lgamma": lambda g, x, y: g * _digamma(x),
    "neg": lambda g, x, y: -g,
    "abs": lambda g, x, y: (-g).where(x < 0, g).where(x.differs(0)),
    **dict.fromkeys(("ceil", "floor", "round", "trunc"), _flat),
}
_QUOTIENT = (lambda g, a, b, y: g / b, lambda g, a, b, y: -(g / b) * y)

DERIVATIVES: dict[str, tuple[Formula, ...]] = {
    **{name: (formula,) for name, formula in _UNARY.items()},
    "add": (lambda g, a, b, y: g, lambda g, a, b, y: g),
    "sub": (lambda g, a, b, y: g, lambda g, a, b, y: -g),
    "mul": (lambda g, a, b, y: g * b, lambda g, a, b, y: g * a),
    "div": _QUOTIENT,
    "div_invariant": _QUOTIENT,
    "pow": (_power_by_base, _power_by_exponent),
    "fmod": (lambda g, a, b, y: g, lambda g, a, b, y: -g * ((a - y) / b).apply("round")),
    "minimum": _extremum("g"),
    "maximum": _extremum("l"),
    "atan2": (
        lambda g, a, b, y: _over_square_radius(g * b, a, b),
        lambda g, a, b, y: _over_square_radius(-g * a, a, b),
    ),
    "nextafter": (lambda g, a, b, y: g, _flat),
    "where": (
        _flat,
        lambda g, test, a, b, y: g.where(test),
        lambda g, test, a, b, y: g.builder.apply("where", test, 0, g),
    ),
    "fma": (lambda g, a, b, c, y: g * b, lambda g, a, b, c, y: g * a, lambda g, a, b, c, y: g),
}
"""Each row has a formula for each operand."""


def elementwise(step: Step[ElementwiseOp], position: int) -> Term | None:
    terms = (term.widened() for term in (step.g, *step.operands, step.y))
    gradient = DERIVATIVES[step.op.ROW.name][position](*terms)
    return gradient and gradient.sum_to(step.operands[position], step.y.shape)
