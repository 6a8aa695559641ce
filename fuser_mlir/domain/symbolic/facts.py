"""Tracks value ranges, and the simplifications that they justify."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import gcd, inf

from fuser_mlir.domain.symbolic.conditions import Condition, at_most
from fuser_mlir.domain.symbolic.expr import (
    OPERATIONS,
    ZERO,
    Atom,
    Expr,
    expr,
    of_atom,
    product,
    split_multiples,
    symbol,
)

Range = tuple[float, float]


class Facts:
    """Holds what is known about symbols.

    A symbol that nothing is known about may be any integer.
    """

    def __init__(self, known: Iterable[Condition] = ()) -> None:
        self._ranges: dict[Atom, Range] = {}
        self._multiples: dict[str, int] = {}
        self._extents: dict[str, Expr] = {}
        self._bounds: dict[Atom, Range] = {}
        self._simplified: dict[Expr, Expr] = {}
        self._simplified_atoms: dict[Atom, Expr] = {}
        self._nonnegative: dict[Expr, bool] = {}
        for condition in known:
            self.assume(condition)

    def with_same_assumptions(self) -> Facts:
        """Returns a copy that knows of no index. It is quick, however much has been assumed."""
        copy = Facts()
        copy._ranges, copy._multiples = self._ranges.copy(), self._multiples.copy()
        return copy

    def assume(self, condition: Condition) -> None:
        """Learns from a condition on a single atom; others are ignored."""
        match condition.value.terms:
            case (((atom,), sign),) if abs(sign) == 1 and condition.relation != "!=":
                limit = -condition.value.offset * sign
            case _:
                return
        for cache in (self._bounds, self._simplified, self._simplified_atoms, self._nonnegative):
            cache.clear()
        exact = condition.relation == "=="
        if exact and limit == 0 and atom.op == "mod":
            name, divisor = atom.operands[0].name, atom.operands[1].constant
            if name and divisor:
                self._multiples[name] = max(divisor, self._multiples.get(name, 1))
                return
        low, high = self._ranges.get(atom, (-inf, inf))
        self._ranges[atom] = (
            max(low, limit) if exact or sign > 0 else low,
            min(high, limit) if exact or sign < 0 else high,
        )
        if atom.op in ("min", "max") and (exact or sign > 0):
            # min(a, b) >= k bounds both operands. max(a, c) >= k bounds a, if the constant c < k.
            left, right = atom.operands
            if atom.op == "min":
                self.assume(at_most(limit, right))
            if atom.op == "min" or (right.constant is not None and right.constant < limit):
                self.assume(at_most(limit, left))

    def declare_index(self, name: str, extent: Expr) -> Expr:
        """Introduces a symbol that counts from zero up to `extent`, which it stays below."""
        self._extents[name] = self.simplify(extent)
        return symbol(name)

    @property
    def index_extents(self) -> Mapping[str, Expr]:
        return self._extents

    def bounds(self, value: Expr) -> Range:
        low = high = value.offset
        for monomial, coefficient in value.terms:
            term: Range = (coefficient, coefficient)
            for atom in monomial:
                corners = [a * b if a and b else 0 for a in term for b in self._atom_bounds(atom)]
                term = (min(corners), max(corners))
            low, high = low + term[0], high + term[1]
        return low, high

    def nonnegative(self, value: Expr) -> bool:
        """Returns whether `value >= 0` can be proved."""
        if (result := self._nonnegative.get(value)) is None:
            result = self._nonnegative[value] = self._prove_nonnegative(value)
        return result

    def _prove_nonnegative(self, value: Expr) -> bool:
        if self.bounds(value)[0] >= 0:
            return True
        # Subtracted indices do their worst at their symbolic limits: N - 1 - i >= 0 if i < N.
        lowest = value
        for monomial, coefficient in value.terms:
            if coefficient < 0 and self._unsigned(monomial):
                slack = product(map(self._largest, monomial)) - product(map(of_atom, monomial))
                lowest += slack * coefficient
        return lowest != value and self.nonnegative(lowest)

    def decide(self, condition: Condition) -> bool | None:
        """Returns the outcome of a condition, if it is always the same."""
        value = self.simplify(condition.value)
        if condition.relation == ">=":
            if self.nonnegative(value):
                return True
            return False if self.nonnegative(-value - 1) else None
        if value == 0 or self.nonnegative(value - 1) or self.nonnegative(-value - 1):
            return (value == 0) == (condition.relation == "==")
        return None

    def undecided(self, conditions: Iterable[Condition]) -> tuple[Condition, ...]:
        """Simplifies the conditions, and drops repeats and those that always hold."""
        simplified = (Condition(self.simplify(c.value), c.relation) for c in conditions)
        return tuple(c for c in dict.fromkeys(simplified) if self.decide(c) is not True)

    def is_multiple(self, value: Expr, divisor: int) -> bool:
        def unwrap(atom: Atom) -> Expr:  # a % m and a are congruent modulo any divisor of m
            congruent = atom.op == "mod" and atom.operands[1].content % divisor == 0
            return atom.operands[0] if congruent else of_atom(atom)

        return self.simplify(value).map_atoms(unwrap).content % divisor == 0

    def simplify(self, value: Expr) -> Expr:
        if not value.terms:
            return value
        if (result := self._simplified.get(value)) is None:
            result = self._recombine(value.map_atoms(self._simplify_atom))
            self._simplified[value] = result
        return result

    def _simplify_atom(self, atom: Atom) -> Expr:
        if (result := self._simplified_atoms.get(atom)) is None:
            result = self._simplified_atoms[atom] = self._rebuild(atom)
        return result

    def _rebuild(self, atom: Atom) -> Expr:
        low, high = self._atom_bounds(atom)
        if low == high:
            return expr(int(low))
        if atom.op == "symbol":
            multiple = self._multiples.get(atom.text, 1)
            return of_atom(atom) // multiple * multiple
        left, right = map(self.simplify, atom.operands)
        if atom.op in ("floordiv", "mod"):
            return self._divide(left, right)[atom.op == "mod"]
        if atom.op in ("min", "max"):
            for small, large in ((left, right), (right, left)):
                if self.nonnegative(large - small):
                    return small if atom.op == "min" else large
        return OPERATIONS[atom.op](left, right)

    def _divide(self, dividend: Expr, divisor: Expr) -> tuple[Expr, Expr]:
        if divisor == 0 or self._below(dividend, divisor):
            return ZERO, dividend
        whole, rest = split_multiples(dividend, divisor)
        for carry in (0, 1):
            if self._below(rest - divisor * carry, divisor):
                return whole + carry, rest - divisor * carry
        # (g h + l) divmod (g d) is (h // d, g (h % d) + l) if 0 <= l < g. It frees vector lanes.
        for g in sorted({gcd(divisor.content, c) for _, c in rest.terms} - {1}, reverse=True):
            high, low = split_multiples(rest, expr(g))
            if self._below(low, expr(g)):
                quotient, remainder = self._divide(high, divisor // g)
                return whole + quotient, remainder * g + low
        return dividend // divisor, dividend % divisor

    def _recombine(self, value: Expr) -> Expr:
        """Applies (a // b) * b + a % b = a."""
        for monomial, coefficient in value.terms:
            for position, atom in enumerate(monomial):
                if atom.op != "mod":
                    continue
                a, b = atom.operands
                others = monomial[:position] + monomial[position + 1 :]
                scale = product(map(of_atom, others)) * coefficient
                partner = self.simplify(a // b) * b * scale
                if partner.terms and set(value.terms).issuperset(partner.terms):
                    return self._recombine(value - partner + (a - of_atom(atom)) * scale)
        return value

    def _below(self, value: Expr, limit: Expr) -> bool:
        return self.nonnegative(value) and self.nonnegative(limit - 1 - value)

    def _unsigned(self, monomial: tuple[Atom, ...]) -> bool:
        return all(self._atom_bounds(atom)[0] >= 0 for atom in monomial)

    def _largest(self, atom: Atom) -> Expr:
        if atom.op == "mod":
            return atom.operands[1] - 1
        return self._extents[atom.text] - 1 if atom.text in self._extents else of_atom(atom)

    def _atom_bounds(self, atom: Atom) -> Range:
        if (result := self._bounds.get(atom)) is None:
            derived, assumed = self._derive_bounds(atom), self._ranges.get(atom, (-inf, inf))
            result = self._bounds[atom] = max(derived[0], assumed[0]), min(derived[1], assumed[1])
        return result

    def _derive_bounds(self, atom: Atom) -> Range:
        if atom.op == "symbol":
            extent = self._extents.get(atom.text)
            return (-inf, inf) if extent is None else (0, max(self.bounds(extent)[1] - 1, 0))
        (a_low, a_high), (b_low, b_high) = map(self.bounds, atom.operands)
        match atom.op:
            case "floordiv":
                divisors = (max(b_low, 1), max(b_high, 1))
                corners = [_floordiv(a, b) for a in (a_low, a_high) for b in divisors]
                return min(corners), max(corners)
            case "mod":
                return 0, max(min(b_high - 1, a_high if a_low >= 0 else inf), 0)
            case "min":
                return min(a_low, b_low), min(a_high, b_high)
            case "max":
                return max(a_low, b_low), max(a_high, b_high)
        if min(a_low, b_low) < 0:
            return -inf, inf
        largest = max(a_high, b_high)
        return 0, inf if largest == inf else (1 << int(largest).bit_length()) - 1


def _floordiv(a: float, b: float) -> float:
    if abs(a) == inf:
        return a
    return -(a < 0) if b == inf else a // b
