"""Several schedulers share these small pieces of arithmetic."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import type_of
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.target.device import VECTOR_BYTES, WARP

MAX_LANES = 8

POWERS_OF_TWO = [1 << shift for shift in range(48)]
LADDER = sorted({1, 2, 3} | {step << shift for step in (4, 5, 6, 7) for shift in range(46)})
"""Sizes that shape code are rounded up to these, so that a range of sizes shares a kernel."""
_SMALLEST_VARYING_CLASS = 2 * WARP


def floor_power_of_two(value: int) -> int:
    return 1 << (max(value, 1).bit_length() - 1)


def ceil_power_of_two(value: int) -> int:
    return 1 << (max(value, 1) - 1).bit_length()


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def clamp(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))


def whole_warps(threads: int) -> int:
    """Rounds a thread count up to whole warps, or to a power of two if it is below one warp."""
    return ceil_power_of_two(threads) if threads < WARP else ceil_div(threads, WARP) * WARP


def rounded(count: int) -> int:
    return LADDER[bisect_left(LADDER, count)]


def size_class(count: Expr, sizes: Sizes, ladder: Sequence[int] = LADDER) -> int:
    """Rounds a count up to a rung. One that varies skips all but the larger powers of two."""
    if sizes.varies(count):
        ladder = [n for n in ladder if n.bit_count() == 1 and n >= _SMALLEST_VARYING_CLASS]
    return sizes.round_up(count, ladder)


def row_vectors(count: Expr, sizes: Sizes) -> int:
    """Returns a constant as it is, and rounds a run-time count up so that a range shares code."""
    return count.constant or size_class(count, sizes)


def vector_width(tensors: Iterable[SSAValue]) -> int:
    """Returns the lanes that fill one access of the narrowest tensor. Wider ones take several."""
    narrowest = min((type_of(tensor).dtype.itemsize for tensor in tensors), default=4)
    return min(MAX_LANES, VECTOR_BYTES // narrowest)
