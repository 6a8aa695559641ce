"""Separates an offset in shared memory into a linear layout and one of the hardware's swizzles.

With a swizzle of 32, 64 or 128 bytes, the hardware flips the 16-byte chunk of an address by as many
of the bits that count 128 bytes.
"""

from collections.abc import Collection
from typing import NamedTuple

from fuser_mlir.domain.symbolic.expr import Expr, of_atom
from fuser_mlir.domain.symbolic.facts import Facts
from fuser_mlir.errors import ScheduleError

CHUNK_BYTES, LINE_BYTES = 16, 128
SWIZZLE_ROWS = 8
"""A swizzle's pattern repeats after this many rows."""


class SharedLayout(NamedTuple):
    offset: Expr
    """This counts bytes, before the swizzle."""
    swizzle: int | None


def unswizzled_lanes(index: Expr, lanes: Collection[str]) -> dict[str, Expr]:
    """Returns a renaming of a copy's lanes that takes the swizzle of its loops out of an index.

    The other side of the copy then has the swizzle. The lanes still cover the same elements.
    """
    flips = (atom for monomial, _ in index.terms for atom in monomial if atom.op == "xor")
    order, renaming = list(lanes), {}
    for flip in flips:
        if own := [operand.text for operand in flip.operands if operand.name in lanes]:
            renaming[max(own, key=order.index)] = of_atom(flip)
    return renaming


def unswizzle(index: Expr, itemsize: int, facts: Facts) -> SharedLayout:
    offset = facts.simplify(index * itemsize)
    flips = [(m[0], step) for m, step in offset.terms if len(m) == 1 and m[0].op == "xor"]
    if not flips:
        return SharedLayout(offset, None)
    (flip, step), *others = flips
    for chunk, row in (flip.operands, flip.operands[::-1]) if step == CHUNK_BYTES else ():
        linear = facts.simplify(offset + (chunk - of_atom(flip)) * step)
        for chunks in () if others else (8, 4, 2):
            line, place = (facts.simplify(linear // n % chunks) for n in (LINE_BYTES, CHUNK_BYTES))
            if (line, place) == (row, chunk):
                return SharedLayout(linear, chunks * CHUNK_BYTES)
    raise ScheduleError(
        "the hardware swizzles 2, 4 or 8 chunks of 16 bytes by the number of their 128-byte line, "
        "and the allocation domain has another swizzle"
    )
