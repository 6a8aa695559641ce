"""Sorts lines that do not fit a block: blocks sort runs, and each round merges them in pairs.

A round cuts its output into tiles. A bisection finds how much of each run lies before either end
of a tile. The tile then gathers its part of the first run forwards and of the second backwards,
which rises and then falls, so a short network sorts it.
"""

from xdsl.ir import SSAValue

from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import IntLike
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.expansion.tensors import State, Tensors, dtype_of, shape_of

_TILE = 256
_MAX_NARROW_LENGTH = 1 << 28
"""Up to this length, sums of a few positions fit an i32."""


def merge_sort(t: Tensors, state: State, run: int) -> State:
    """Sorts along the last axis. The result is padded to a multiple of `run`."""
    last = len(shape_of(state[0])) - 1
    length = shape_of(state[0])[last]
    state = t.sort([t.chunks(x, last, run, dtype_of(x).highest) for x in state], last + 1)
    while True:
        state = [t.merge(t.boundary(x), last) for x in state]
        if t.sizes.holds(at_most(length, run)):
            return state
        state, run = _merge_runs(t, state, run), 2 * run


def _merge_runs(t: Tensors, state: State, run: int) -> State:
    """Returns the merged lines, split into tiles."""
    length, axis = shape_of(state[0])[-1], len(shape_of(state[0]))
    dtype = DType.I32 if t.sizes.holds(at_most(length, _MAX_NARROW_LENGTH)) else DType.I64
    tile, lines = min(_TILE, run), [t.broadcast(x, axis - 1) for x in state]

    def counted(count: IntLike, along: int) -> SSAValue:
        return t.positions(count, along, axis + 1, dtype)

    start = t("mul", counted(length // tile, axis - 1), tile)
    first = t("bitwise_and", start, -2 * run)
    second = t("add", first, run)
    cuts = t("add", start, t("mul", counted(2, axis), tile))
    taken = t.boundary(_last_taken(t, lines, first, cuts, t.size(length, dtype), run))
    before, through = (t.slice(taken, axis, end, end + 1) for end in (0, 1))
    lane = t("add", counted(tile, axis), 1)
    forwards = t("add", before, lane)
    # The second run gives what the first does not, and its last element here comes first.
    backwards = t("sub", t("add", t("add", second, start), tile - 1), forwards)
    index = t("where", t("le", forwards, through), forwards, backwards)
    return t.sort([t.gather(x, index, axis) for x in lines], axis, bitonic=True)


def _last_taken(
    t: Tensors, lines: State, first: SSAValue, cuts: SSAValue, length: SSAValue, run: int
) -> SSAValue:
    """Finds the last element that the run at `first` gives to the output before each cut."""
    axis, second = len(shape_of(cuts)) - 1, t("add", first, run)
    available = t("maximum", t("sub", t("minimum", t("add", second, run), length), second), 0)
    low = t("sub", t("maximum", t("sub", cuts, available), first), 1)
    high = t("sub", t("minimum", cuts, second), 1)
    # An element's rival is the first of the second run that is then left out. With nothing to
    # search, the element stands in for a rival that may not exist.
    mirror = t("where", t("eq", low, high), t("add", low, low), t("sub", t("add", second, cuts), 1))
    for bit in reversed(range(run.bit_length())):
        probe = t("minimum", t("add", low, 1 << bit), high)
        own, rival = (
            [t.gather(x, index, axis, wrap=True) for x in lines]
            for index in (probe, t("sub", mirror, probe))
        )
        low = t("where", _at_most(t, own, rival), probe, low)
    return low


def _at_most(t: Tensors, a: State, b: State) -> SSAValue:
    if len(a) == 1:
        return t("le", a[0], b[0])
    return t("where", t("eq", a[0], b[0]), _at_most(t, a[1:], b[1:]), t("lt", a[0], b[0]))
