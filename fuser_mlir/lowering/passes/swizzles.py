"""Separates an offset in shared memory into a linear layout and one of the hardware's swizzles.

With a swizzle of 32, 64 or 128 bytes, the hardware flips the 16-byte chunk of an address by as many
of the bits that count 128 bytes.
"""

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
