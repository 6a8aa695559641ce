"""Narrows a line down to the chunks that hold its first k elements, before anything is sorted.

Each chunk is ranked by its best element, which a plain reduction finds at the speed of memory. Only
the k best chunks can hold any of the first k elements, since k elements beat all of another chunk.
Among equals the earlier chunk ranks higher, as its element does. An `argmax` of a large tensor of
16 bits or fewer is narrowed down in the same way.

    topk(x [128000], 50)  ->  topk(gather(x [2000, 64], topk(max(x [2000, 64], 1), 50)), 50)
"""

import math

from xdsl.ir import BlockArgument, SSAValue

from fuser_mlir.dialects.fuser import (
    ArgsortOp,
    BroadcastOp,
    CastOp,
    IotaOp,
    ReduceOp,
    StandaloneOp,
    type_of,
)
from fuser_mlir.dialects.fuser.tensor_op import sized_axes
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import ONE, Expr, product
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.expansion.sort_keys import SortKeys
from fuser_mlir.rewrites.expansion.tensors import State, Tensors, dtype_of, shape_of
from fuser_mlir.rewrites.patterns import is_private

_CHUNKS = (256, 128, 64, 32, 16)
_MIN_ARG_MAX_CHUNK = 64
_MIN_ELEMENTS_PER_THREAD = 8
"""With less than this for each thread of the device, two more launches do not pay."""


def preselected(op: ArgsortOp, t: Tensors, state: State, zeros_tie: bool) -> State:
    """Returns the keys in `state` that may be among the op's results, or all if it keeps many."""
    axis, shape = op.axis.data, op.type.shape
    if not (chunk := _chunk_length(op.operands[0], axis, shape[axis], t)):
        return state
    ranks = t.boundary(_best_keys(op, t, chunk, zeros_tie))
    best = t.add(ArgsortOp.make([ranks], None, sized_axes(shape), axis=axis))
    index = t.broadcast(t.boundary(best), axis + 1)
    chunks = (t.chunks(keys, axis, chunk, dtype_of(keys).highest) for keys in state)
    return [t.merge(t.gather(keys, index, axis), axis) for keys in chunks]


def expand_arg_max(op: ReduceOp, t: Tensors) -> State | None:
    """Takes the arg-max of a narrow tensor in memory as its first one, chunk by chunk.

    To follow the position of each element would take longer than to read it.
    """
    (wide, positions), axes = op.operands, op.type.reduced_positions
    if not (isinstance(cast := wide.owner, CastOp) and is_private(wide) and len(axes) == 1):
        return None
    (x,), (axis,) = cast.operands, axes
    is_stored = isinstance(x, BlockArgument) or isinstance(x.owner, StandaloneOp)
    if not (is_stored and x.has_one_use() and dtype_of(x).is_reduced_float):
        return None
    if dtype_of(wide) is not DType.F32 or not _counts_along(positions, axis):
        return None
    if (_chunk_length(x, axis, ONE, t) or 0) < _MIN_ARG_MAX_CHUNK:
        return None
    shape = [ONE if dim == axis else size for dim, size in enumerate(shape_of(x))]
    first = t.add(ArgsortOp.make([x], None, sized_axes(shape), axis=axis, descending=True))
    pairs = zip((t.gather(x, first, axis), first), op.dtypes, strict=True)
    return [t.cast(t.squeeze(result, axis), dtype) for result, dtype in pairs]


def _counts_along(positions: SSAValue, axis: int) -> bool:
    varying = [a.position for a in type_of(positions).visible if not a.is_broadcast]
    while isinstance(source := positions.owner, BroadcastOp | CastOp):
        if dtype_of(positions) not in (DType.I32, DType.I64):
            return False
        positions = source.operands[0]
    return varying == [axis] and isinstance(source, IotaOp)


def _chunk_length(x: SSAValue, axis: int, count: Expr, t: Tensors) -> int | None:
    """Chooses chunks that leave the two sorts about equally long."""
    shape = shape_of(x)
    threads = t.device.multiprocessors * t.device.resident_threads
    length = shape[axis]
    if count == length or not t.sizes.holds(
        at_most(_MIN_ELEMENTS_PER_THREAD * threads, product(shape))
    ):
        return None
    return next((n for n in _CHUNKS if t.sizes.holds(at_most(count * n * n // 4, length))), None)


def _best_keys(op: ArgsortOp, t: Tensors, chunk: int, zeros_tie: bool) -> SSAValue:
    """Returns the least key of each chunk, without a position."""
    x, axis, descending = op.operands[0], op.axis.data, op.descending is not None
    keys, is_float = SortKeys(t, dtype_of(x), descending, 0), dtype_of(x).is_float

    def encoded(x: SSAValue) -> SSAValue:
        x = t("where", t("eq", x, 0.0), 0.0, x) if is_float and zeros_tie else x
        return keys.encode(x, axis)[0]

    x = t.cast(x, keys.float_type) if is_float else x
    if is_float and descending:  # NaN wins a maximum as it should, but a minimum too
        return encoded(t.reduce("max", [t.chunks(x, axis, chunk, -math.inf)], axis + 1)[0])
    return t.reduce("min", [t.chunks(encoded(x), axis, chunk, keys.key_type.highest)], axis + 1)[0]
