"""An argsort becomes a sort of integer keys, from which its positions and its values are read.

A gather of the sorted values is replaced too. If nothing else needs the positions, none are sorted.
"""

from xdsl.ir import Operation

from fuser_mlir.dialects.fuser import ArgsortOp, GatherOp, SortOp
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.expansion.merge_sort import merge_sort
from fuser_mlir.rewrites.expansion.preselection import preselected
from fuser_mlir.rewrites.expansion.sort_keys import SortKeys
from fuser_mlir.rewrites.expansion.tensors import State, Tensors, dtype_of, shape_of
from fuser_mlir.rewrites.patterns import replace_results
from fuser_mlir.target.device import sort_capacity

_POWERS_OF_TWO = [1 << shift for shift in range(62)]
_POSITION_LIMITS = [1 << bits for bits in (7, 12, 15, 23, 30, 62)]
"""These are the lengths at which some key has no more room for a position."""
_CHUNK_PER_KEPT = 32
_MIN_CHUNK = 1024


def expand_argsort(op: ArgsortOp, t: Tensors) -> State:
    x, axis, shape = op.operands[0], op.axis.data, op.type.shape
    length, count = shape_of(x)[axis], shape[axis]
    if length == 1:
        return [t.full(shape, 0, DType.I64)]
    gathers = [use.operation for use in op.result.uses if _takes_values(use.operation, op)]
    orders_zeros = dtype_of(x).is_float and op.unstable is None
    needs_positions = orders_zeros or len(gathers) < op.result.uses.get_length()
    bits = t.sizes.round_up(length, _POSITION_LIMITS).bit_length() - 1 if needs_positions else 0
    keys = SortKeys(t, dtype_of(x), op.descending is not None, bits)
    state = _first(t, preselected(op, t, keys.encode(x, axis), needs_positions), axis, count)
    for gather in gathers:
        assert isinstance(gather, GatherOp)
        values = t.like(t.expand(keys.values(state), gather.type.shape), gather.result)
        replace_results(gather, [values], t.rewrite)
    return [keys.positions(state) if needs_positions else t.full(shape, 0, DType.I64)]


def expand_sort(op: SortOp, t: Tensors) -> State | None:
    """A line of one element is in order."""
    if not op.type.visible[op.axis.data].is_broadcast:
        return None
    return [t.expand(x, op.type.shape) for x in op.operands]


def _takes_values(user: Operation, op: ArgsortOp) -> bool:
    return (
        isinstance(user, GatherOp)
        and user.axis == op.axis
        and list(user.operands) == [op.operands[0], op.result]
    )


def _first(t: Tensors, state: State, axis: int, count: Expr) -> State:
    """Returns the `count` least elements of each line, in order."""
    length = shape_of(state[0])[axis]
    capacity = sort_capacity(t.device, sum(dtype_of(x).itemsize for x in state))
    keep = None if count == length else t.sizes.round_up(count, _POWERS_OF_TWO)
    if keep == 1:
        least = t.reduce("min" if len(state) == 1 else "arg_min", state, axis)
        return [t.broadcast(x, axis) for x in least]
    if t.sizes.holds(at_most(length, capacity)):
        return [t.slice(x, axis, 0, count) for x in t.sort(state, axis, keep=keep)]
    last = len(shape_of(state[0])) - 1
    state = [t.move_axis(x, axis, last) for x in state]
    if keep and 4 * keep <= capacity:
        chunk = min(max(_CHUNK_PER_KEPT * keep, _MIN_CHUNK), capacity)
        state = _first(t, _first_of_chunks(t, state, chunk, keep), last, count)
    else:
        state = [t.slice(x, last, 0, count) for x in merge_sort(t, state, capacity)]
    return [t.move_axis(x, last, axis) for x in state]


def _first_of_chunks(t: Tensors, state: State, chunk: int, keep: int) -> State:
    """What comes first in a line also comes first in its own chunk of the line."""
    last = len(shape_of(state[0])) - 1
    chunks = [t.chunks(x, last, chunk, dtype_of(x).highest) for x in state]
    kept = (t.slice(x, last + 1, 0, keep) for x in t.sort(chunks, last + 1, keep=keep))
    return [t.merge(t.boundary(x), last) for x in kept]
