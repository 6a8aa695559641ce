"""Holds the scalar code of each combiner: how states merge, and how an element joins one."""

from collections.abc import Callable, Sequence
from math import inf
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.domain.tables.merges import MERGES
from fuser_mlir.domain.tables.op_table import COMBINERS
from fuser_mlir.lowering.scalar.scalar_math import Math
from fuser_mlir.lowering.value_types import dtype_of

State = Sequence[SSAValue]
Step = Callable[[Math, State, State], State]
"""A step computes new accumulators from the old ones and the operands."""


class Fold(NamedTuple):
    """A fold is how one thread reduces its elements: it runs each of `passes` over all of them."""

    passes: Sequence[Step]
    scratch: int = 0
    """This counts the accumulators beyond the state. They start at zero."""
    finish: Callable[[Math, State], State] | None = None
    """Turns the accumulators into the state."""


class Lanes(NamedTuple):
    """These exchange a value among the lanes of a warp whose states are to merge."""

    first: Callable[[SSAValue], SSAValue]
    total: Callable[[SSAValue], SSAValue]


class CombinerCode(NamedTuple):
    merge: Step
    fold: Fold
    chunk_fold: Fold | None = None
    """This fold is cheaper, but needs elements that can be read more than once."""
    commutes: bool = True
    """This says whether `merge` gives the same bits with its operands swapped."""
    merge_lanes: Callable[[Math, State, Lanes], State] | None = None
    """This merges the states of many lanes at once, in fewer instructions than by pairs."""


def _is_finite(m: Math, x: SSAValue) -> SSAValue:
    return m("lt", m("abs", x), inf)


def _welford_merge(m: Math, a: State, b: State) -> State:
    (mean_a, m2_a, count_a), (mean_b, m2_b, count_b) = a, b
    count, delta = m("add", count_a, count_b), m("sub", mean_b, mean_a)
    shift = m("mul", delta, m("div", count_b, m("maximum", count, 1.0)))
    mean = m("where", _is_finite(m, delta), m("add", mean_a, shift), m("add", mean_a, mean_b))
    return [mean, m("fma", m("mul", delta, count_a), shift, m("add", m2_a, m2_b)), count]


def _welford_merge_lanes(m: Math, state: State, lanes: Lanes) -> State:
    """Takes three sums and one division. Deviations from one lane's mean keep it stable."""
    mean, squares, count = state
    first, total = lanes.first(mean), lanes.total(count)
    pivot = m("where", _is_finite(m, first), first, 0.0)
    offset = m("sub", mean, pivot)
    shift = lanes.total(m("mul", offset, m("div", count, m("maximum", total, 1.0))))
    deviation = m("sub", offset, shift)
    squares = lanes.total(m("fma", m("mul", deviation, count), deviation, squares))
    return [m("add", pivot, shift), squares, total]


def _welford_step(m: Math, state: State, element: State) -> State:
    """Sums deviations from the thread's first element: stable, with no division per element."""
    (total, squares, count, pivot), (x,) = state, element
    pivot = m("where", m("eq", count, 0.0), m("where", _is_finite(m, x), x, pivot), pivot)
    deviation = m("sub", x, pivot)
    squares = m("fma", deviation, deviation, squares)
    return [m("add", total, deviation), squares, m("add", count, 1.0), pivot]


def _welford_finish(m: Math, state: State) -> State:
    total, squares, count, pivot = state
    shift = m("div", total, m("maximum", count, 1.0))
    m2 = m("maximum", m("fma", m("neg", shift), total, squares), 0.0)
    return [m("add", pivot, shift), m2, count]


def _shifted_exp(m: Math, x: SSAValue, peak: SSAValue) -> SSAValue:
    """Computes exp(x - peak), which is 0 rather than NaN if both are -inf."""
    return m("exp", m("sub", x, m("where", m("eq", peak, -inf), 0.0, peak)))


def _exp_merge(m: Math, a: State, b: State) -> State:
    peak = m("maximum", a[0], b[0])
    first, second = (m("mul", total, _shifted_exp(m, top, peak)) for top, total in (a, b))
    return [peak, m("add", first, second)]


def _exp_step(m: Math, state: State, element: State) -> State:
    return _exp_merge(m, state, [element[0], m.builder.constant(1.0, dtype_of(element[0]))])


def _peak_pass(m: Math, state: State, element: State) -> State:
    return [m("maximum", state[0], element[0]), state[1]]


def _sum_pass(m: Math, state: State, element: State) -> State:
    return [state[0], m("add", state[1], _shifted_exp(m, element[0], state[0]))]


COMBINER_CODE: dict[str, CombinerCode] = {
    **{
        name: CombinerCode(merge, Fold([merge]), commutes=COMBINERS[name].is_commutative)
        for name, merge in MERGES.items()
    },
    "welford": CombinerCode(
        _welford_merge,
        Fold([_welford_step], 1, _welford_finish),
        commutes=False,
        merge_lanes=_welford_merge_lanes,
    ),
    "max_sum_exp": CombinerCode(_exp_merge, Fold([_exp_step]), Fold([_peak_pass, _sum_pass])),
}
