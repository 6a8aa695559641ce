"""A segment names the extents of its inputs afresh, rather than by how others computed them.

    %x: [M * N] in the fusion  ->  %x: [size.0] in the segment, where size.0 = M * N

The host evaluates the definition, and the kernel takes one number instead of working it out.

The new name keeps the extent's known bounds and divisors. Constants stay, and so does an extent
whose parts the segment needs anyway.
"""

from collections.abc import Collection, Mapping
from functools import cache, partial
from math import inf

from xdsl.dialects.func import FuncOp

from fuser_mlir.analysis.size_symbols import used_symbols
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import type_of
from fuser_mlir.domain.symbolic.conditions import at_most, equal
from fuser_mlir.domain.symbolic.expr import OPERATIONS, Atom, Expr, of_atom, split_multiples, symbol
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.rewrites.retyping import map_sizes


def with_fresh_extents(segment: FuncOp, sizes: Sizes) -> FuncOp:
    """Returns the segment with a symbol for each input extent that was computed outside it.

    Constants stay. So does an extent whose parts the segment uses anyway, as it does if it reshapes
    `[M * N]` to `[M, N]`: a new name would hide how its axes line up.
    """
    shapes = (size for argument in segment.args for size in type_of(argument).shape)
    derived = sorted({size for size in shapes if size.terms and not size.name}, key=_simplest_first)
    while derived:
        scratch = Sizes(definitions=sizes.definitions)
        trial = _renamed(segment, {extent: scratch.define(extent) for extent in derived})
        left = used_symbols(trial)
        foreign = [extent for extent in derived if not extent.symbols <= left]
        if len(foreign) < len(derived):
            derived = foreign
        elif _open_equalities(trial) > _open_equalities(segment):
            derived.pop()
        else:
            return _renamed(segment, {extent: _define(extent, sizes) for extent in derived})
    return segment


def in_terms_of(names: Collection[str], value: Expr, sizes: Sizes) -> Expr:
    """Rewrites a value to use those defined symbols that are among `names`, and no other ones."""
    value = value.substitute(sizes.definitions)
    known = {extent: name for name, extent in sizes.definitions.items() if name in names}
    for extent in sorted(known, key=_simplest_first):
        value = _folded(extent, symbol(known[extent]), value)
    return value


def _simplest_first(extent: Expr) -> tuple[int, str]:
    return len(extent.text), extent.text


def _define(extent: Expr, sizes: Sizes) -> Expr:
    """Defines a symbol for an extent, and guards on it what the simplifier knew of the extent."""
    facts, name = sizes.facts(), sizes.define(extent)
    low, high = facts.bounds(extent)
    known = [at_most(int(max(low, 1)), name)]  # an empty axis has the constant extent 0
    if high < inf:
        known.append(at_most(name, int(high)))
    if (multiple := facts.simplify(extent).content) > 1:
        known.append(equal(name % multiple, 0))
    sizes.guards |= dict.fromkeys(known)
    return name


def _renamed(segment: FuncOp, names: Mapping[Expr, Expr]) -> FuncOp:
    copy = segment.clone()
    for extent, name in names.items():
        map_sizes(copy, cache(partial(_folded, extent, name)))
    return copy


def _folded(extent: Expr, name: Expr, value: Expr) -> Expr:
    """Returns `value`, with `name` wherever it visibly holds `extent`."""

    def within(atom: Atom) -> Expr:
        if atom.op == "symbol":
            return of_atom(atom)
        return OPERATIONS[atom.op](*(_folded(extent, name, operand) for operand in atom.operands))

    if value.symbols.isdisjoint(extent.symbols):
        return value
    times, rest = split_multiples(value, extent)
    return _folded(extent, name, times) * name + rest.map_atoms(within)


def _open_equalities(segment: FuncOp) -> int:
    """Counts the sizes that must be equal without visibly being so."""
    required = (condition for op in Subgraph.of(segment).ops for condition, _ in op.requirements())
    return sum(
        requirement.relation == "==" and requirement.constant is None for requirement in required
    )
