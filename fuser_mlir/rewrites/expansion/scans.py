"""A scan accumulates in a wide type, and a few very long lines are scanned in chunks.

    totals  = reduce(x in chunks)
    offsets = scan(totals, shifted by one)
    result  = offsets, each repeated for its chunk, merged with scan(x) period chunk

The chunks are independent, so they fill the device. The sums are the same on every run.
"""

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import CastOp, ScanOp
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import Expr, expr, product
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.domain.tables.merges import MERGES
from fuser_mlir.domain.tables.op_table import identity
from fuser_mlir.rewrites.expansion.tensors import State, Tensors, dtype_of, shape_of

_ELEMENTS_PER_THREAD = 4
_SHORT_PERIOD = 128
"""This serves an axis that is not innermost, where a block takes several lines."""
_LINES_PER_BLOCK = 32
_MIN_CHUNKS = 64


def expand_scan(op: ScanOp, t: Tensors) -> State | None:
    combiner, axis, state = op.combiner.data, op.axis.data, list(op.operands)
    if op.type.visible[axis].is_broadcast:
        return state
    if op.type.dtype.is_reduced_float:
        wide = [t.cast(x, dtype_of(x).for_math) for x in state]
        scanned = t.scan(combiner, wide, axis, op.period and op.period.data)
        return list(map(t.cast, scanned, op.dtypes))
    if flags := _counted_flags(op, t):
        return [t.cast(t.scan(combiner, [t.cast(flags, DType.I32)], axis)[0], op.type.dtype)]
    if op.period or not (period := _period(op, t)):
        return None
    state = [t.expand(x, op.type.shape) for x in state]
    within, fills = t.scan(combiner, state, axis, period), identity(combiner, op.dtypes)

    def chunks(whole: State) -> State:
        return [t.chunks(x, axis, period, fill) for x, fill in zip(whole, fills, strict=True)]

    if op.row.is_commutative:
        totals = t.reduce(combiner, chunks(state), axis + 1)
    else:
        lasts = (t.slice(x, axis + 1, period - 1, period) for x in chunks(within))
        totals = [t.squeeze(x, axis + 1) for x in lasts]
    shifted = [t.pad(x, axis, 1, -1, fill) for x, fill in zip(totals, fills, strict=True)]
    length = op.type.shape[axis]
    offsets = [_repeated(t, x, axis, period, length) for x in t.scan(combiner, shifted, axis)]
    return list(MERGES[combiner](t, offsets, within))


def _counted_flags(op: ScanOp, t: Tensors) -> SSAValue | None:
    """Returns the bools that a sum counts in an i64, if an i32 would do."""
    cast = op.operands[0].owner
    is_count = isinstance(cast, CastOp) and cast.operand_type().dtype is DType.BOOL
    if not is_count or op.period or (op.combiner.data, op.type.dtype) != ("add", DType.I64):
        return None
    assert isinstance(cast, CastOp)
    fits = t.sizes.holds(at_most(op.type.shape[op.axis.data], DType.I32.highest))
    return cast.operands[0] if fits else None


def _period(op: ScanOp, t: Tensors) -> int | None:
    """Returns the length of a chunk, if one cluster for each line would leave the device idle."""
    shape, axis, device = op.type.shape, op.axis.data, t.device
    lines = product([*shape[:axis], *shape[axis + 1 :]])
    is_inner = product(shape[axis + 1 :]) == 1
    period = device.max_threads * _ELEMENTS_PER_THREAD if is_inner else _SHORT_PERIOD
    enough = (
        2 * device.multiprocessors // device.max_cluster * (1 if is_inner else _LINES_PER_BLOCK)
    )
    is_long = t.sizes.holds(at_most(_MIN_CHUNKS * period, shape[axis]))
    return period if is_long and not t.sizes.holds(at_most(enough, lines)) else None


def _repeated(t: Tensors, x: SSAValue, axis: int, times: int, length: Expr) -> SSAValue:
    shape = shape_of(x)
    shape.insert(axis + 1, expr(times))
    return t.slice(t.merge(t.expand(t.broadcast(x, axis + 1), shape), axis), axis, 0, length)
