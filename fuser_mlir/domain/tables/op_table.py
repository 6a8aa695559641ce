"""Lists the elementwise ops and the reduction combiners, as plain data.

Each row has a counterpart in `lowering/` that builds its code and one in the reference evaluator
that states its meaning in NumPy.
"""

import math
from collections.abc import Sequence
from enum import Enum, Flag, auto
from typing import NamedTuple

from fuser_mlir.domain.tables.dtypes import Category, DType, Number


class Promotion(Enum):
    """This says how the builder finds the type that an op computes in."""

    ARITHMETIC = auto()  # the operands' common type; reduced floats become f32
    FLOAT = auto()  # the same, and integers become f32 too
    KEEP = auto()  # the operands' common type, reduced floats included


class Result(Enum):
    """This says how an op's element type follows from that of its operands."""

    SAME = auto()
    BOOL = auto()
    REAL = auto()
    COMPLEX = auto()


class Trait(Flag):
    """This says how an op on floats treats errors."""

    ROUNDS = 0
    EXACT = auto()  # it adds no error of its own
    JUMPS = auto()  # the slightest error in an operand may change the result by a whole step


class Elementwise(NamedTuple):
    """In the IR all operands have one type, from `categories`; `where` takes a bool first."""

    name: str
    arity: int
    promotion: Promotion
    categories: frozenset[Category]
    result: Result
    traits: Trait

    def result_dtype(self, operands: DType) -> DType:
        return {
            Result.SAME: operands,
            Result.BOOL: DType.BOOL,
            Result.REAL: operands.real,
            Result.COMPLEX: operands.complex,
        }[self.result]


_FLOATS = frozenset({Category.FLOAT})
_COMPLEX = frozenset({Category.COMPLEX})
_INTEGERS = frozenset({Category.INTEGER})
_BITS = _INTEGERS | {Category.BOOL}
_INEXACT = _FLOATS | _COMPLEX
_REALS = _INTEGERS | _FLOATS
_NUMBERS = _REALS | _COMPLEX
_ORDERED = _BITS | _FLOATS
_ALL = _ORDERED | _COMPLEX
_A, _F, _K = Promotion
_STEP = Trait.EXACT | Trait.JUMPS


def _rows(
    names: str,
    arity: int,
    promotion: Promotion,
    categories: frozenset[Category],
    traits: Trait = Trait.ROUNDS,
    result: Result = Result.SAME,
) -> dict[str, Elementwise]:
    return {n: Elementwise(n, arity, promotion, categories, result, traits) for n in names.split()}


ELEMENTWISE = {
    **_rows("exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sigmoid", 1, _F, _INEXACT),
    **_rows("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", 1, _F, _INEXACT),
    **_rows("erf erfc erfinv erfcinv lgamma", 1, _F, _FLOATS),
    **_rows("ceil floor round trunc", 1, _K, _FLOATS, _STEP),
    **_rows("neg", 1, _A, _NUMBERS, Trait.EXACT),
    **_rows("abs", 1, _K, _NUMBERS, result=Result.REAL),
    **_rows("real imag", 1, _K, _COMPLEX, Trait.EXACT, Result.REAL),
    **_rows("signbit", 1, _A, _FLOATS, _STEP, Result.BOOL),
    **_rows("bitwise_not", 1, _A, _BITS),
    **_rows("add mul", 2, _A, _ALL),
    **_rows("sub div pow", 2, _A, _NUMBERS),
    **_rows("div_invariant", 2, _F, _FLOATS),
    **_rows("fmod", 2, _A, _REALS, _STEP),
    **_rows("minimum maximum", 2, _A, _ORDERED, Trait.EXACT),
    **_rows("atan2", 2, _F, _FLOATS, Trait.JUMPS),
    **_rows("nextafter", 2, _A, _FLOATS, _STEP),
    **_rows("complex", 2, _A, _FLOATS, Trait.EXACT, Result.COMPLEX),
    **_rows("bitwise_and bitwise_or bitwise_xor", 2, _A, _BITS),
    **_rows("bitwise_left_shift bitwise_right_shift logical_right_shift gcd", 2, _A, _INTEGERS),
    **_rows("eq ne", 2, _A, _ALL, _STEP, Result.BOOL),
    **_rows("lt le gt ge", 2, _A, _ORDERED, _STEP, Result.BOOL),
    **_rows("where", 3, _K, _ALL, Trait.EXACT),
    **_rows("fma", 3, _F, _FLOATS),
}


class Combiner(NamedTuple):
    """A combiner is an associative op on states, which are tuples of `width` values."""

    name: str
    width: int
    categories: frozenset[Category]
    folds_by_chunk: bool = False
    """Elements that can be visited twice then fold more cheaply than one by one."""
    has_position: bool = False
    """The state's last value is then an integer of its own type. The others share one type."""
    folds_elements: bool = True
    """Without this, one value does not make a state, so the operands are always whole states."""
    is_commutative: bool = True


COMBINERS = {
    row.name: row
    for row in [
        Combiner("add", 1, _ALL),
        Combiner("mul", 1, _ALL),
        Combiner("max", 1, _ORDERED),
        Combiner("min", 1, _ORDERED),
        Combiner("log_sum_exp", 1, _FLOATS),
        Combiner("welford", 3, _FLOATS),  # mean, sum of squared deviations, count
        # m = max(x), and sum(exp(x - m)) or 0 if m = -inf
        Combiner("max_sum_exp", 2, _FLOATS, folds_by_chunk=True),
        # The extreme value, where NaN beats any number, and the least position that has it.
        Combiner("arg_max", 2, _ORDERED, has_position=True, folds_elements=False),
        Combiner("arg_min", 2, _ORDERED, has_position=True, folds_elements=False),
        # These start anew wherever the second value, a flag, is not 0.
        *(
            Combiner(f"segmented_{name}", 2, _FLOATS, folds_elements=False, is_commutative=False)
            for name in ("add", "mul")
        ),
        # (a, b) stands for the map h -> a * h + b, and such maps are applied in order.
        Combiner("affine", 2, _NUMBERS, folds_elements=False, is_commutative=False),
    ]
}


def identity(combiner: str, dtypes: Sequence[DType]) -> tuple[Number, ...]:
    """Returns the state of no elements, whose values have these types."""
    dtype = dtypes[0]
    if dtype.category >= Category.FLOAT:
        zero, one, lowest, highest = 0.0, 1.0, -math.inf, math.inf
    elif dtype is DType.BOOL:
        zero, one, lowest, highest = False, True, False, True
    else:
        zero, one, lowest, highest = 0, 1, dtype.lowest, dtype.highest
    if COMBINERS[combiner].has_position:
        return lowest if combiner == "arg_max" else highest, dtypes[-1].highest
    return {
        "add": (zero,),
        "mul": (one,),
        "max": (lowest,),
        "min": (highest,),
        "log_sum_exp": (lowest,),
        "welford": (zero, zero, zero),
        "max_sum_exp": (lowest, zero),
        "affine": (one, zero),
        "segmented_add": (zero, zero),
        "segmented_mul": (one, zero),
    }[combiner]
