"""Properties of symbolic integers, on seeded random expressions that carry their plain meaning."""

import operator
import random
from typing import NamedTuple

import pytest
from xdsl.context import Context
from xdsl.parser import Parser

from fuser_mlir.dialects.syntax.expression_parser import condition_text, parse_condition, parse_expr
from fuser_mlir.domain.symbolic import expr as symbolic
from fuser_mlir.domain.symbolic.conditions import Condition, at_most, equal
from fuser_mlir.domain.symbolic.expr import Expr, expr, symbol
from fuser_mlir.domain.symbolic.facts import Facts
from fuser_mlir.domain.symbolic.sizes import Sizes

POINTS = 24
SEEDS = range(4)
EXPRESSIONS = 150


class Sample(NamedTuple):
    """An expression, and what plain integers make of the same steps at each point."""

    value: Expr
    numbers: list[int]


class World:
    """Sizes M, N and the free integer k, indices i < M, j < N and t < 8, and points in range."""

    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        m, n = symbol("M"), symbol("N")
        multiple, top = rng.choice([1, 2, 4]), rng.choice([8, 20])
        self.facts = Facts([at_most(1, m), at_most(1, n), at_most(m, top), equal(n % multiple, 0)])
        for name, extent in (("i", m), ("j", n), ("t", expr(8))):
            self.facts.declare_index(name, extent)
        self.points = []
        for _ in range(POINTS):
            sizes = {
                "M": rng.choice([1, top, rng.randint(1, top)]),
                "N": multiple * rng.randint(1, 6),
            }
            ends = {"i": sizes["M"], "j": sizes["N"], "t": 8}
            indices = {
                name: rng.choice([0, end - 1, rng.randrange(end)]) for name, end in ends.items()
            }
            self.points.append({**sizes, **indices, "k": rng.randint(-9, 9)})

    def leaf(self, choices):
        leaf = self.random.choice(choices)
        if isinstance(leaf, int):
            return Sample(expr(leaf), [leaf] * POINTS)
        return Sample(symbol(leaf), [point[leaf] for point in self.points])

    def divisor(self):
        """Positive at every point."""
        first, second = (self.leaf([1, 2, 3, 4, 8, 12, "M", "N"]) for _ in range(2))
        combine = self.random.choice([None, None, None, operator.mul, operator.add])
        return apply(combine, combine, first, second) if combine else first

    def sample(self, depth=4):
        if not depth or self.random.random() < 0.1:
            return self.leaf([*"MNiijjttk", -3, -1, 0, 1, 2, 4, 7, 8])
        left, kind = self.sample(depth - 1), self.random.random()
        if kind < 0.35:
            build, meaning = self.random.choice(DIVISIONS)
            return apply(build, meaning, left, self.divisor())
        if kind < 0.6:  # as loop indices are put together
            scaled = apply(operator.mul, operator.mul, left, self.divisor())
            return apply(operator.add, operator.add, scaled, self.sample(depth // 2))
        return apply(*self.random.choice(OTHERS), left, self.sample(depth - 1))

    def samples(self):
        return [self.sample(self.random.randint(2, 4)) for _ in range(EXPRESSIONS)]

    def numbers(self, value):
        return [value.evaluate(point) for point in self.points]


DIVISIONS = [
    (operator.floordiv, operator.floordiv),
    (operator.mod, operator.mod),
    (symbolic.ceildiv, lambda a, b: -(-a // b)),
]
OTHERS = [
    *((f, f) for f in (operator.add, operator.add, operator.sub, operator.sub, operator.mul)),
    (symbolic.minimum, min),
    (symbolic.maximum, max),
    (symbolic.xor, operator.xor),
]


def apply(build, meaning, left, right):
    return Sample(build(left.value, right.value), list(map(meaning, left.numbers, right.numbers)))


@pytest.fixture(params=SEEDS)
def world(request):
    return World(request.param)


def test_building_substituting_and_simplifying_preserve_meaning(world):
    for value, numbers in world.samples():
        assert world.numbers(value) == numbers, value
        assert value.substitute(world.points[0]) == numbers[0], value
        assert world.numbers(world.facts.simplify(value)) == numbers, value


def test_what_is_proved_is_true(world):
    facts, proofs = world.facts, 0
    for value, numbers in world.samples():
        low, high = facts.bounds(value)
        assert low <= min(numbers) and max(numbers) <= high, value
        for divisor in (2, 4, 8):
            assert not facts.is_multiple(value, divisor) or not any(n % divisor for n in numbers)
        for relation in (">=", "==", "!="):
            condition = Condition(value, relation)
            if (outcome := facts.decide(condition)) is not None:
                proofs += 1
                assert {condition.evaluate(point) for point in world.points} == {outcome}, condition
    assert proofs > EXPRESSIONS // 4


def test_quotient_and_remainder_recombine(world):
    for _ in range(EXPRESSIONS):
        index, divisor = world.leaf([*"ijtk"]).value, world.leaf([2, 3, 8, "M"]).value
        assert world.facts.simplify(index // divisor * divisor + index % divisor) == index


def test_text_parses_back(world):
    for value, _ in world.samples():
        assert parse_expr(Parser(Context(), value.text)) == value
        condition = Condition(value)
        assert parse_condition(Parser(Context(), condition_text(condition))) == condition


def test_sizes_that_pass_the_guards_get_the_same_answers(world):
    def ask(point, value):
        sizes = Sizes(point)
        answers = sizes.round_up(value, [1, 4, 16]), sizes.divisor(value, 4)
        return answers, sizes.guards

    for value, _ in world.samples()[:30]:
        answers, guards = ask(world.points[0], value)
        for point in world.points[:8]:
            passes = all(guard.evaluate(point) for guard in guards)
            assert passes == (ask(point, value)[0] == answers), value
