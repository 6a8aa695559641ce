"""Simplifies extents by deciding the branch that a clamp takes, and the plan of a reshape."""

from collections.abc import Iterator
from functools import cache

from xdsl.dialects.func import FuncOp

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import NameSizeOp, ReshapeOp, SizeOp, type_of
from fuser_mlir.domain.limits import LONG_SIZE
from fuser_mlir.domain.symbolic.conditions import at_most, equal
from fuser_mlir.domain.symbolic.expr import ONE, OPERATIONS, Atom, Expr, of_atom, product, symbol
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.rewrites.retyping import map_sizes, substitute_sizes

_MAX_EXPANDED = 4 * LONG_SIZE
"""A size of more characters keeps its name, and kernels take it as an argument."""


def resolve_clamps(function: FuncOp, sizes: Sizes) -> None:
    """Replaces each min and max by the operand that the example picks, under a guard.

    A name for a long size then gives way to that size, which has usually become short.
    """
    expanded: dict[str, Expr] = {}
    extents = {size for argument in function.args for size in type_of(argument).shape}

    @cache
    def resolved(size: Expr) -> Expr:
        return size.map_atoms(branch)

    def branch(atom: Atom) -> Expr:
        if atom.op == "symbol":
            return expanded.get(atom.text, of_atom(atom))
        left, right = map(resolved, atom.operands)
        if atom.op not in ("min", "max") or not sizes.knows(left - right):
            return OPERATIONS[atom.op](left, right)
        # On a tie, a slice up to the end keeps the name of its axis. Otherwise a constant wins.
        first, other = sorted(
            (left, right), key=lambda e: (atom.op == "max" or not e.name, e.constant is None)
        )
        ordered = at_most(first, other) if atom.op == "min" else at_most(other, first)
        picked = first if sizes.holds(ordered) else other
        # An input axis of size 1 is no broadcast, but what a slice leaves of it is.
        is_one = picked in extents and sizes.holds(equal(picked, 1), if_unknown=False)
        return ONE if is_one else picked

    for op in Subgraph.of(function).ops:
        if isinstance(op, NameSizeOp) and isinstance(source := op.operands[0].owner, SizeOp):
            size = resolved(source.value.data)
            if len(size.text) < _MAX_EXPANDED:
                expanded[op.symbol.data] = size
            else:
                sizes.add_to_example(op.symbol.data, size)
    map_sizes(function, resolved)


def line_up_reshape(op: ReshapeOp, function: FuncOp, sizes: Sizes) -> None:
    """Makes runs of axes that have equal sizes in the example look equal, under a guard.

    A reshape of `[B, S, H]` to `[a, b, c, d]` merges all it has. Once `a` is `B` and `b` is `S`, it
    only splits `H`, and the other axes pass through.
    """
    while solution := next(_alignments(op, sizes), None):
        substitute_sizes(function, solution)
    if solution := _grouping(op, function, sizes):
        substitute_sizes(function, solution)


def _grouping(op: ReshapeOp, function: FuncOp, sizes: Sizes) -> dict[str, Expr] | None:
    """Writes an input's extent as a multiple of the constant number of groups that divide it.

    A reshape of `[N, C, H]` to `[N, 4, C * H / 4]` and back hides that the groups divide `C` alone.
    """
    old, new = ([n for n in side.shape if n != 1] for side in (op.operand_type(), op.type))
    extents = {size for argument in function.args for size in type_of(argument).shape}
    for extent, groups in zip(old[:-1], new[:-1], strict=False):
        if extent == groups:
            continue
        if not (extent.name and extent in extents and groups.constant and sizes.knows(extent)):
            break
        if sizes.holds(equal(extent % groups, 0)) and sizes.holds(at_most(2 * groups, extent)):
            group_size = sizes.define(extent // groups)
            sizes.holds(at_most(2, group_size))
            return {extent.text: groups * group_size}
        break
    return None


def _alignments(op: ReshapeOp, sizes: Sizes) -> Iterator[dict[str, Expr]]:
    old, new = ([n for n in side.shape if n != 1] for side in (op.operand_type(), op.type))
    if 0 in old or not all(map(sizes.knows, (*old, *new))):
        return
    for direction in (1, -1):
        for before in _running_products(old[::direction]):
            for after in _running_products(new[::direction]):
                solution = _solve(after, before) or _solve(before, after)
                if solution and sizes.holds(equal(before, after)):
                    yield solution


def _running_products(extents: list[Expr]) -> list[Expr]:
    return [product(extents[: count + 1]) for count in range(len(extents))]


def _solve(left: Expr, right: Expr) -> dict[str, Expr] | None:
    """Solves `left == right` for the one symbol that `left` is linear in."""
    if len(left.symbols) != 1 or not left.symbols.isdisjoint(right.symbols):
        return None
    (name,) = left.symbols
    left, right = left - left.offset, right - left.offset
    factor = left.content
    if left != symbol(name) * factor or right.content % factor:
        return None
    # Extents of 0 and 1 are settled as such, and never by substitution.
    return None if right in (0, factor) else {name: right // factor}
