"""The elementwise ops and the reduction combiners, as plain data.

Each row has a counterpart in `lowering/` that builds its code and one in the reference evaluator
that states its meaning in NumPy.
"""

import math
from enum import Enum, auto
from typing import NamedTuple

from fuser_mlir.domain.dtypes import Category, DType, Number


class Promotion(Enum):
    """How the builder finds the type that an op computes in."""

    ARITHMETIC = auto()  # the operands' common type; reduced floats become f32
    FLOAT = auto()  # the same, and integers become f32 too
    KEEP = auto()  # the operands' common type, reduced floats included
    PREDICATE = auto()  # as ARITHMETIC, and the result is a bool


class Elementwise(NamedTuple):
    """In the IR all operands have one type, from `categories`; `where` takes a bool first."""

    name: str
    arity: int
    promotion: Promotion
    categories: frozenset[Category]


_FLOATS = frozenset({Category.FLOAT})
_INTEGERS = frozenset({Category.INTEGER})
_BITS = _INTEGERS | {Category.BOOL}
_NUMBERS = _INTEGERS | _FLOATS
_ALL = _BITS | _FLOATS

ELEMENTWISE = {
    name: Elementwise(name, arity, promotion, categories)
    for names, arity, promotion, categories in [
        ("exp log sqrt rsqrt reciprocal tanh sin cos erf sigmoid", 1, Promotion.FLOAT, _FLOATS),
        ("neg", 1, Promotion.ARITHMETIC, _NUMBERS),
        ("abs", 1, Promotion.KEEP, _NUMBERS),
        ("bitwise_not", 1, Promotion.ARITHMETIC, _BITS),
        ("add mul minimum maximum", 2, Promotion.ARITHMETIC, _ALL),
        ("sub div fmod", 2, Promotion.ARITHMETIC, _NUMBERS),
        ("bitwise_and bitwise_or bitwise_xor", 2, Promotion.ARITHMETIC, _BITS),
        ("eq ne lt le gt ge", 2, Promotion.PREDICATE, _ALL),
        ("where", 3, Promotion.KEEP, _ALL),
        ("fma", 3, Promotion.FLOAT, _FLOATS),
    ]
    for name in names.split()
}


class Combiner(NamedTuple):
    """A reduction whose state is a tuple of `width` values of the element type."""

    name: str
    width: int
    categories: frozenset[Category]


COMBINERS = {
    row.name: row
    for row in [
        Combiner("add", 1, _ALL),
        Combiner("mul", 1, _ALL),
        Combiner("max", 1, _ALL),
        Combiner("min", 1, _ALL),
        Combiner("welford", 3, _FLOATS),  # mean, sum of squared deviations, count
        Combiner("max_sum_exp", 2, _FLOATS),  # m = max(x), and sum(exp(x - m)) or 0 if m = -inf
    ]
}


def identity(combiner: str, dtype: DType) -> tuple[Number, ...]:
    """The state of a reduction over no elements."""
    if dtype.is_float:
        zero, one, lowest, highest = 0.0, 1.0, -math.inf, math.inf
    elif dtype is DType.BOOL:
        zero, one, lowest, highest = False, True, False, True
    else:
        zero, one, lowest, highest = 0, 1, dtype.lowest, dtype.highest
    return {
        "add": (zero,),
        "mul": (one,),
        "max": (lowest,),
        "min": (highest,),
        "welford": (zero, zero, zero),
        "max_sum_exp": (lowest, zero),
    }[combiner]
