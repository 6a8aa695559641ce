"""Narrows a line down to the chunks that hold its first k elements, before anything is sorted.

Each chunk is ranked by its best element, which a plain reduction finds at the speed of memory. Only
the k best chunks can hold any of the first k elements, since k elements beat all of another chunk.
Among equals the earlier chunk ranks higher, as its element does.

    topk(x [128000], 50)  ->  topk(gather(x [2000, 64], topk(max(x [2000, 64], 1), 50)), 50)
"""

import math

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import ArgsortOp
from fuser_mlir.dialects.fuser.tensor_op import sized_axes
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import product
from fuser_mlir.rewrites.expansion.sort_keys import SortKeys
from fuser_mlir.rewrites.expansion.tensors import State, Tensors, dtype_of, shape_of

_CHUNKS = (128, 64, 32, 16)
_MIN_ELEMENTS_PER_THREAD = 8
"""With less than this for each thread of the device, two more launches do not pay."""


def preselected(op: ArgsortOp, t: Tensors, state: State, zeros_tie: bool) -> State:
    """Returns the keys in `state` that may be among the op's results, or all if it keeps many."""
    axis, shape = op.axis.data, op.type.shape
    if not (chunk := _chunk_length(op, t)):
        return state
    ranks = t.boundary(_best_keys(op, t, chunk, zeros_tie))
    best = t.add(ArgsortOp.make([ranks], None, sized_axes(shape), axis=axis))
    index = t.broadcast(t.boundary(best), axis + 1)
    chunks = (t.chunks(keys, axis, chunk, dtype_of(keys).highest) for keys in state)
    return [t.merge(t.gather(keys, index, axis), axis) for keys in chunks]


def _chunk_length(op: ArgsortOp, t: Tensors) -> int | None:
    """Chooses chunks that leave the two sorts about equally long."""
    shape, count = shape_of(op.operands[0]), op.type.shape[op.axis.data]
    threads = t.device.multiprocessors * t.device.resident_threads
    length = shape[op.axis.data]
    if count == length or not t.sizes.holds(
        at_most(_MIN_ELEMENTS_PER_THREAD * threads, product(shape))
    ):
        return None
    return next((n for n in _CHUNKS if t.sizes.holds(at_most(count * n * n // 2, length))), None)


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
