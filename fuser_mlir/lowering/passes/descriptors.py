"""Derives a `wgmma`'s descriptor from the offsets of its operand's elements in shared memory.

The hardware reads blocks of 8 lines, each as wide as the swizzle, or 16 bytes without one. A line
holds neighbouring terms or, in a transposed operand, neighbouring rows. Two offsets lead from one
block to the next.
"""

from itertools import product
from typing import NamedTuple

from fuser_mlir.dialects import loop
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.symbolic.facts import Facts
from fuser_mlir.errors import ScheduleError
from fuser_mlir.lowering.passes.swizzles import CHUNK_BYTES, SWIZZLE_ROWS, unswizzle
from fuser_mlir.lowering.value_types import dtype_of


class Descriptor(NamedTuple):
    chunk: Expr
    leading: int
    stride: int
    swizzle: int | None
    is_transposed: bool


def describe_tile(tile: loop.TileOp, facts: Facts) -> Descriptor:
    assert tile.rows and tile.terms
    itemsize = dtype_of(tile.buffer).itemsize
    offset, swizzle = unswizzle(tile.at.data[0], itemsize, facts)
    origin = {name: 0 for name, _ in tile.digits}
    start, width = facts.simplify(offset.substitute(origin)), swizzle or CHUNK_BYTES
    parts = [
        facts.simplify(offset.substitute({n: 0 for n in origin if n not in dict(axis.data)}))
        - start
        for axis in (tile.rows, tile.terms)
    ]
    if start + parts[0] + parts[1] == offset and all(p.symbols <= origin.keys() for p in parts):
        rows, terms = _offsets(parts[0], tile.rows.data), _offsets(parts[1], tile.terms.data)
        is_transposed = rows[1] == itemsize == 2
        across, along = (terms, rows) if is_transposed else (rows, terms)
        outer, inner = (
            _block_step(across, SWIZZLE_ROWS, width),
            _block_step(along, width // itemsize, itemsize),
        )
        first_line = facts.simplify(start % (width * SWIZZLE_ROWS) // width) == 0
        if (
            outer
            and inner
            and facts.is_multiple(start, CHUNK_BYTES)
            and (first_line or not swizzle)
        ):
            leading, stride = (outer, inner) if is_transposed and not swizzle else (inner, outer)
            return Descriptor(start // CHUNK_BYTES, leading, stride, swizzle, is_transposed)
    raise ScheduleError(
        f"a Wgmma reads blocks of {SWIZZLE_ROWS} lines of {width} bytes, and the allocation domain "
        "has another layout. A line holds neighbouring terms or, for 16-bit types, rows"
    )


def _offsets(offset: Expr, digits: tuple[tuple[str, Expr], ...]) -> list[int]:
    names, ranges = [name for name, _ in digits], [range(extent.offset) for _, extent in digits]
    return [offset.evaluate(dict(zip(names, at, strict=True))) for at in product(*ranges)]


def _block_step(offsets: list[int], count: int, step: int) -> int | None:
    """Returns the one distance between blocks of `count` offsets that lie `step` apart."""
    distance = offsets[count] if len(offsets) > count else CHUNK_BYTES
    expected = [n // count * distance + n % count * step for n in range(len(offsets))]
    return (
        distance if offsets == expected and distance > 0 and distance % CHUNK_BYTES == 0 else None
    )
