"""Bounds of expressions over boxes, and the solutions of conditions."""

import itertools
import random

import pytest

from fuser_mlir.domain.symbolic.expr import expr, maximum, minimum, symbol
from fuser_mlir.domain.symbolic.facts import Facts
from fuser_mlir.domain.symbolic.intervals import bound_over, gap, solutions

BOX = {"a": expr(3), "b": expr(4)}


def random_expression(rng, depth=3):
    if not depth:
        return symbol(rng.choice("abc")) * rng.randint(-4, 4) + rng.randint(-9, 9)
    x, y = (random_expression(rng, rng.randrange(depth)) for _ in "xy")
    n = rng.randint(2, 5)
    return rng.choice([x + y, x - y, x // n, x % n, minimum(x, y), maximum(x, y), x * -n])


@pytest.mark.parametrize("upper", [False, True])
def test_a_bound_holds_in_the_whole_box(upper):
    rng, facts = random.Random(0), Facts()
    for name, extent in (*BOX.items(), ("c", expr(6))):
        facts.declare_index(name, extent)
    for value in (random_expression(rng) for _ in range(200)):
        bound = bound_over(value, BOX, facts, upper)
        for a, b, c in itertools.product(range(3), range(4), range(6)):
            slack = bound.evaluate({"c": c}) - value.evaluate({"a": a, "b": b, "c": c})
            assert slack >= 0 if upper else slack <= 0, value


def test_no_solution_lies_outside_the_range():
    rng = random.Random(1)
    for value in (random_expression(rng) for _ in range(400)):
        ends = solutions(value, "c", expr(12))
        for a, b in itertools.product(range(3), range(4)):
            start, stop = (end.evaluate({"a": a, "b": b}) for end in ends)
            found = [c for c in range(12) if value.evaluate({"a": a, "b": b, "c": c}) >= 0]
            assert all(start <= c < stop for c in found), value


def test_a_band_is_solved_exactly():
    c = symbol("c")
    assert solutions(minimum(c // 2 - 1, 20 - 3 * c), "c", expr(12)) == (2, 7)


def test_no_solution_lies_in_a_gap():
    rng, skipped = random.Random(2), 0
    for value in (
        maximum(random_expression(rng, 1), random_expression(rng, 2)) for _ in range(900)
    ):
        ends = gap(value, "c", expr(12), Facts()) or (expr(0), expr(0))
        for a, b in itertools.product(range(3), range(4)):
            for c in range(*(min(max(end.evaluate({"a": a, "b": b}), 0), 12) for end in ends)):
                assert value.evaluate({"a": a, "b": b, "c": c}) < 0, value
                skipped += 1
    assert skipped > 100
