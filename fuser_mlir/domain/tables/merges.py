"""Says, in terms of elementwise ops, how the combiners of scans merge two states.

A merge takes a function that applies an op by its name, so it serves scalars and tensors alike.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

Apply = Callable[..., Any]
State = Sequence[Any]
Merge = Callable[[Apply, State, State], State]
"""A merge takes the earlier state, and then the later one."""

BINARY_OPS = {"add": "add", "mul": "mul", "max": "maximum", "min": "minimum"}
"""This names the elementwise op behind each combiner that has one."""


def _binary(op: str, m: Apply, a: State, b: State) -> State:
    return [m(op, a[0], b[0])]


def _with_position(comparison: str, m: Apply, a: State, b: State) -> State:
    """NaN beats any number, and ties with another NaN."""
    a_is_nan, b_is_nan = (m("ne", state[0], state[0]) for state in (a, b))
    holds = m("bitwise_or", m(comparison, a[0], b[0]), a_is_nan)
    beats = m("bitwise_or", m(comparison, b[0], a[0]), b_is_nan)
    wins = m("where", m("eq", holds, beats), m("lt", b[1], a[1]), beats)
    return [m("where", wins, new, old) for old, new in zip(a, b, strict=True)]


def _log_add_exp(m: Apply, a: State, b: State) -> State:
    """Equal operands have no gap, also if they are infinite."""
    gap = m("where", m("eq", a[0], b[0]), 0.0, m("abs", m("sub", a[0], b[0])))
    return [m("add", m("maximum", a[0], b[0]), m("log1p", m("exp", m("neg", gap))))]


def _compose(m: Apply, first: State, second: State) -> State:
    return [m("mul", second[0], first[0]), m("add", m("mul", second[0], first[1]), second[1])]


def _segmented(op: str, m: Apply, a: State, b: State) -> State:
    return [m("where", m("eq", b[1], 0.0), m(op, a[0], b[0]), b[0]), m("maximum", a[1], b[1])]


MERGES: dict[str, Merge] = {
    **{combiner: partial(_binary, op) for combiner, op in BINARY_OPS.items()},
    "log_sum_exp": _log_add_exp,
    "arg_max": partial(_with_position, "gt"),
    "arg_min": partial(_with_position, "lt"),
    "affine": _compose,
    "segmented_add": partial(_segmented, "add"),
    "segmented_mul": partial(_segmented, "mul"),
}
