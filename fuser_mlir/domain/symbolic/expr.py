"""Extents and indices are symbolic integers.

An `Expr` is a polynomial over atoms, kept in one canonical form, so equal text means equal value.
Division rounds down and divisors are positive. Building an expression applies only the identities
that hold for all integers; those that need value ranges are in `facts.py`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, reduce
from math import gcd

from fuser_mlir.domain.limits import MAX_EXPRESSION_CHARACTERS, MAX_NESTING, MAX_TERMS
from fuser_mlir.errors import FuserError


class Atom:
    """An atom is a symbol, or an operation that is not a sum or a product."""

    __slots__ = ("depth", "op", "operands", "symbols", "text")

    def __init__(self, op: str, operands: tuple[Expr, ...] = (), name: str = "") -> None:
        self.op = op
        self.operands = operands
        if op == "symbol":
            self.text, self.symbols, self.depth = name, frozenset((name,)), 0
            return
        left, right = operands
        self.symbols = left.symbols | right.symbols
        inner = (atom.depth for e in operands for monomial, _ in e.terms for atom in monomial)
        self.depth: int = 1 + max(inner, default=0)
        if self.depth > MAX_NESTING:
            raise _too_complex(f"{MAX_NESTING} levels of nesting")
        if op in ("floordiv", "mod"):
            self.text = f"({_operand_text(left)} {op} {_operand_text(right)})"
        else:
            self.text = f"{op}({left}, {right})"

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.text == other.text

    def __lt__(self, other: Atom) -> bool:
        return self.text < other.text


Monomial = tuple[Atom, ...]


class Expr:
    """An expression is `offset` plus `terms`, each a product of atoms with a non-zero factor."""

    __slots__ = ("_hash", "atom", "offset", "symbols", "terms", "text")

    def __init__(self, terms: Mapping[Monomial, int], offset: int = 0) -> None:
        self.terms = tuple(sorted([item for item in terms.items() if item[1]]))
        self.offset = offset
        if len(self.terms) > MAX_TERMS:
            raise _too_complex(f"{MAX_TERMS} terms")
        atoms = [atom for monomial, _ in self.terms for atom in monomial]
        self.symbols: frozenset[str] = frozenset().union(*[atom.symbols for atom in atoms])
        self.text = _sum_text(self.terms, offset)
        if len(self.text) > MAX_EXPRESSION_CHARACTERS:
            raise _too_complex(f"{MAX_EXPRESSION_CHARACTERS} characters")
        self.atom = atoms[0] if len(atoms) == 1 and self.text == atoms[0].text else None
        """This is the atom that the expression consists of, if it is nothing more."""
        self._hash = hash(self.text if atoms else offset)

    @property
    def constant(self) -> int | None:
        """This is the value, or `None` if it depends on a symbol."""
        return None if self.terms else self.offset

    @property
    def name(self) -> str | None:
        """This is the symbol's name, if the expression is a bare symbol."""
        return self.text if self.text in self.symbols else None

    @property
    def content(self) -> int:
        """This is the largest integer that divides every coefficient and the offset."""
        return gcd(self.offset, *(coefficient for _, coefficient in self.terms))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Expr):
            return self.text == other.text
        return not self.terms and self.offset == other

    def __repr__(self) -> str:
        return self.text

    def __add__(self, other: IntLike) -> Expr:
        return _add(self, other)

    def __mul__(self, other: IntLike) -> Expr:
        return _multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Expr:
        return self * -1

    def __sub__(self, other: IntLike) -> Expr:
        return self + other * -1

    def __rsub__(self, other: int) -> Expr:
        return -self + other

    def __floordiv__(self, other: IntLike) -> Expr:
        return _divide(self, expr(other))[0]

    def __mod__(self, other: IntLike) -> Expr:
        return _divide(self, expr(other))[1]

    def map_atoms(self, replace: Callable[[Atom], Expr]) -> Expr:
        """Returns the same polynomial over `replace(atom)`."""
        if self.atom is not None:
            return replace(self.atom)
        terms: dict[Monomial, int] = {}
        offset = self.offset
        for monomial, coefficient in self.terms:
            replaced = reduce(_multiply, map(replace, monomial))
            offset += coefficient * replaced.offset
            for new, factor in replaced.terms:
                terms[new] = terms.get(new, 0) + coefficient * factor
        if offset == self.offset and tuple(terms.items()) == self.terms:
            return self
        return Expr(terms, offset)

    def substitute(self, values: Mapping[str, IntLike]) -> Expr:
        if values.keys().isdisjoint(self.symbols):  # this way round, it walks the smaller
            return self

        def replace(atom: Atom) -> Expr:
            if atom.op == "symbol":
                return expr(values[atom.text]) if atom.text in values else of_atom(atom)
            return OPERATIONS[atom.op](*(operand.substitute(values) for operand in atom.operands))

        return self.map_atoms(replace)

    def evaluate(self, values: Mapping[str, int]) -> int:
        """Returns the value for the given symbols. A missing symbol raises `KeyError`."""
        result = self.offset
        for monomial, term in self.terms:
            for atom in monomial:
                if atom.op == "symbol":
                    term *= values[atom.text]
                else:
                    left, right = atom.operands
                    term *= _EVALUATE[atom.op](left.evaluate(values), right.evaluate(values))
            result += term
        return result


IntLike = Expr | int
_FEW = 8
_cached = lru_cache(maxsize=1 << 14)


@_cached
def _constant(value: int) -> Expr:
    return Expr({}, int(value))


def expr(value: IntLike) -> Expr:
    return value if isinstance(value, Expr) else _constant(value)


@_cached
def of_atom(atom: Atom) -> Expr:
    return Expr({(atom,): 1})


def symbol(name: str) -> Expr:
    return of_atom(Atom("symbol", name=name))


def total(values: Iterable[IntLike]) -> Expr:
    terms: dict[Monomial, int] = {}
    offset, parts = 0, list(map(expr, values))
    if len(parts) <= _FEW:  # such sums recur, and `+` remembers them
        return sum(parts, ZERO)
    for part in parts:
        offset += part.offset
        for monomial, coefficient in part.terms:
            terms[monomial] = terms.get(monomial, 0) + coefficient
    return Expr(terms, offset)


def product(values: Iterable[IntLike]) -> Expr:
    result = ONE
    for value in values:
        result = expr(value) if result is ONE else result * value
    return result


def ceildiv(dividend: IntLike, divisor: IntLike) -> Expr:
    quotient, rest = _divide(expr(dividend), expr(divisor))
    return quotient if rest == 0 else (expr(dividend) + divisor - 1) // divisor


def minimum(*values: IntLike) -> Expr:
    return _extremum("min", values)


def maximum(*values: IntLike) -> Expr:
    return _extremum("max", values)


def _extremum(op: str, values: Iterable[IntLike]) -> Expr:
    """Keeps each candidate once, so that max(max(a, b), a) is max(a, b)."""
    best: dict[object, Expr] = {}
    for candidate in (leaf for value in values for leaf in _candidates(op, expr(value))):
        rival = best.setdefault(candidate.terms, candidate)
        if _EVALUATE[op](candidate.offset, rival.offset) != rival.offset:
            best[candidate.terms] = candidate
    return _nested(op, sorted(best.values(), key=lambda e: (not e.terms, e.text)))


def _nested(op: str, operands: list[Expr]) -> Expr:
    """A few operands make a chain, and many a balanced tree, which stays shallow."""
    if len(operands) <= _FEW:
        return reduce(lambda a, b: _commutative(op, a, b), operands)
    half = len(operands) // 2
    return _commutative(op, _nested(op, operands[:half]), _nested(op, operands[half:]))


def _candidates(op: str, value: Expr) -> list[Expr]:
    if value.atom is None or value.atom.op != op:
        return [value]
    return [leaf for operand in value.atom.operands for leaf in _candidates(op, operand)]


def xor(left: IntLike, right: IntLike) -> Expr:
    left, right = expr(left), expr(right)
    if not left.terms and not right.terms:
        return expr(left.offset ^ right.offset)
    if left == 0 or right == 0:
        return left + right
    for combined, other in ((left, right), (right, left)):
        if (atom := combined.atom) and atom.op == "xor" and other in atom.operands:
            return total(atom.operands) - other
    return _commutative("xor", left, right)


def _commutative(op: str, left: IntLike, right: IntLike) -> Expr:
    operands = sorted((expr(left), expr(right)), key=lambda e: (not e.terms, e.text))
    return of_atom(Atom(op, tuple(operands)))


@_cached
def _add(left: Expr, right: IntLike) -> Expr:
    right = expr(right)
    terms = dict(left.terms)
    for monomial, coefficient in right.terms:
        terms[monomial] = terms.get(monomial, 0) + coefficient
    return Expr(terms, left.offset + right.offset)


@_cached
def _multiply(left: Expr, right: IntLike) -> Expr:
    right = expr(right)
    if len(left.terms) * len(right.terms) > MAX_TERMS:
        raise _too_complex(f"{MAX_TERMS} terms")
    terms: dict[Monomial, int] = {}
    for first, a in (*left.terms, ((), left.offset)):
        for second, b in (*right.terms, ((), right.offset)):
            monomial = tuple(sorted(first + second))
            terms[monomial] = terms.get(monomial, 0) + a * b
    offset = terms.pop(())
    return Expr(terms, offset)


@_cached
def _divide(dividend: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """Returns the quotient and the remainder.

    Only an empty tensor divides by zero, and any index will do there.
    """
    if divisor == 0:
        return ZERO, ZERO
    whole, rest = split_multiples(dividend, divisor)
    if rest == 0 or (not rest.terms and not divisor.terms):
        return whole, rest
    common = gcd(rest.content, divisor.content)
    rest, divisor = (split_multiples(e, expr(common))[0] for e in (rest, divisor))
    remainder = of_atom(Atom("mod", (rest, divisor))) * common
    if (inner := (rest - rest.offset).atom) and inner.op == "floordiv":
        top, bottom = inner.operands  # (a // b + k) // c = (a + k b) // (b c)
        return whole + (top + bottom * rest.offset) // (bottom * divisor), remainder
    return whole + of_atom(Atom("floordiv", (rest, divisor))), remainder


@_cached
def split_multiples(value: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """Returns `(q, r)` with `value = q * divisor + r`. q takes the terms that visibly divide."""
    factors, scale = divisor.terms[0] if divisor.terms else ((), divisor.offset)
    terms: dict[Monomial, int] = {}
    for monomial, coefficient in value.terms:
        if coefficient % scale == 0 and (rest := _without(monomial, factors)) is not None:
            terms[rest] = coefficient // scale
    offset = terms.pop((), 0) if factors else value.offset // scale
    quotient = Expr(terms, offset)
    rest = value - quotient * divisor
    if len(divisor.terms) + bool(divisor.offset) > 1 and len(rest.text) >= len(value.text):
        return ZERO, value  # dividing by a sum's first term alone did not help
    return quotient, rest


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def _too_complex(limit: str) -> FuserError:
    return FuserError(f"a size or an index is too complex: the limit is {limit}")


def _operand_text(value: Expr) -> str:
    return value.text if value.atom or not value.terms else f"({value.text})"


def _sum_text(terms: tuple[tuple[Monomial, int], ...], offset: int) -> str:
    text = ""
    for monomial, coefficient in (*terms, ((), offset)) if offset or not terms else terms:
        factors = [atom.text for atom in monomial]
        if abs(coefficient) != 1 or not factors:
            factors.insert(0, str(abs(coefficient)))
        sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
        text += sign + " * ".join(factors)
    return text


ZERO, ONE = expr(0), expr(1)
OPERATIONS: Mapping[str, Callable[[Expr, Expr], Expr]] = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": minimum,
    "max": maximum,
    "xor": xor,
}
_EVALUATE: Mapping[str, Callable[[int, int], int]] = {
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "xor": operator.xor,
}
