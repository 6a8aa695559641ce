"""Bounds an expression over a box of indices, and solves a condition for one index."""

from collections.abc import Mapping
from itertools import permutations

from fuser_mlir.domain.symbolic.expr import (
    ONE,
    OPERATIONS,
    ZERO,
    Atom,
    Expr,
    ceildiv,
    maximum,
    minimum,
    of_atom,
    product,
)
from fuser_mlir.domain.symbolic.facts import Facts

Box = Mapping[str, Expr]
"""Each of these indices runs from zero up to its extent."""


def bound_over(value: Expr, box: Box, facts: Facts, upper: bool) -> Expr | None:
    """Returns an upper or a lower bound that is free of the box's indices, if it finds one."""
    result = Expr({}, value.offset)
    for monomial, coefficient in value.terms:
        varying = [atom for atom in monomial if not atom.symbols.isdisjoint(box)]
        term = product(of_atom(atom) for atom in monomial if atom not in varying)
        if varying:
            if len(varying) > 1 or not facts.nonnegative(term):
                return None
            if (end := _atom_bound(varying[0], box, facts, upper == (coefficient > 0))) is None:
                return None
            term *= end
        result += term * coefficient
    return facts.simplify(result)


def _atom_bound(atom: Atom, box: Box, facts: Facts, upper: bool) -> Expr | None:
    if atom.op == "symbol":
        return box[atom.text] - 1 if upper else ZERO
    left, right = (bound_over(operand, box, facts, upper) for operand in atom.operands)
    if atom.op == "mod":
        return right and right - 1 if upper else ZERO
    is_monotone = atom.op in ("min", "max") or (atom.op == "floordiv" and right == atom.operands[1])
    return OPERATIONS[atom.op](left, right) if is_monotone and left and right else None


def solutions(value: Expr, index: str, extent: Expr) -> tuple[Expr, Expr]:
    """Returns a start and a stop for the index, outside of which the value is negative."""
    terms = [(m, c) for m, c in value.terms if any(index in atom.symbols for atom in m)]
    if not terms:
        return ZERO, extent * minimum(maximum(value + 1, 0), ONE)
    (monomial, slope), *others = terms
    if others or len(monomial) != 1:
        return ZERO, extent
    atom, rises = monomial[0], slope > 0
    rest = value - of_atom(atom) * slope
    limit = ceildiv(-rest, slope) if rises else rest // -slope
    if atom.op == "symbol":
        return (maximum(limit, 0), extent) if rises else (ZERO, minimum(limit + 1, extent))
    left, right = atom.operands
    if atom.op == "floordiv" and index not in right.symbols:
        within = left - limit * right if rises else (limit + 1) * right - 1 - left
        return solutions(within, index, extent)
    if atom.op not in ("min", "max"):
        return ZERO, extent
    sides = (side - limit if rises else limit - side for side in atom.operands)
    starts, stops = zip(*(solutions(side, index, extent) for side in sides), strict=True)
    if rises == (atom.op == "min"):
        return maximum(*starts), minimum(*stops)
    return minimum(*starts), maximum(*stops)


def gap(value: Expr, index: str, extent: Expr, facts: Facts) -> tuple[Expr, Expr] | None:
    """Returns a start and a stop between which a maximum is negative, if it may have such a gap.

    In the gap, one operand's solutions have ended and the other's have not begun.
    """
    if value.atom is None or value.atom.op != "max":
        return None
    for early, late in permutations(solutions(side, index, extent) for side in value.atom.operands):
        start, stop = facts.simplify(early[1]), facts.simplify(late[0])
        if not facts.nonnegative(start - stop) and start != extent and stop != 0:
            return start, stop
    return None
