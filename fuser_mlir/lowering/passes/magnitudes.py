"""Bounds indices by run-time sizes."""

from fuser_mlir.domain.symbolic.expr import (
    Atom,
    Expr,
    expr,
    maximum,
    minimum,
    of_atom,
    product,
    total,
)
from fuser_mlir.domain.symbolic.facts import Facts

_TIGHT = 1 << 16
"""A higher bound may follow only from a guard that indices fit 32 bits."""


def magnitude(index: Expr, facts: Facts) -> Expr:
    """Bounds the absolute value of an index and of its partial sums, in run-time sizes alone."""

    def of(atom: Atom) -> Expr:
        if atom.op == "symbol":
            if atom.text in facts.index_extents:
                return _ceiling(facts.index_extents[atom.text], facts)
            value = of_atom(atom)
            return value if facts.nonnegative(value) else maximum(value, -value)
        left, right = (magnitude(operand, facts) for operand in atom.operands)
        if atom.op == "floordiv":
            exact = atom.operands[1].symbols.isdisjoint(facts.index_extents)
            return left // atom.operands[1] + 1 if exact else left
        return right if atom.op == "mod" else left + right

    return total(product(map(of, m)) * abs(c) for m, c in index.terms) + abs(index.offset)


def _ceiling(extent: Expr, facts: Facts) -> Expr:
    """An extent that other indices narrow, as a mask's does, is at most what they cannot change."""
    if extent.symbols.isdisjoint(facts.index_extents):
        return magnitude(extent, facts)
    if extent.atom and extent.atom.op == "min":
        return minimum(*(_ceiling(operand, facts) for operand in extent.atom.operands))
    highest = facts.bounds(extent)[1]
    return expr(max(int(highest), 0)) if highest < _TIGHT else magnitude(extent, facts)
