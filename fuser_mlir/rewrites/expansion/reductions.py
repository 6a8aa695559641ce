"""Divides in two a large reduction that no schedule could read in whole vectors.

A channels-last group norm reduces all pixels and a few neighbouring channels. Reducing the pixels
first reads whole lines of memory:

    reduce [pixels, groups, channels]  ->  reduce channels (reduce pixels)

A sum of points with three coordinates becomes three sums, whose threads lie along the points:

    reduce [points, 3]  ->  cat (reduce [points, 0], reduce [points, 1], reduce [points, 2])

A column sum whose rows have an odd length takes several rows as one, which is aligned:

    reduce [rows, 4099]  ->  reduce [8, 4099] (reduce [rows / 8, 8 * 4099])

Rows that are left over join the second reduction.
"""

from collections.abc import Callable
from functools import partial

from xdsl.ir import BlockArgument, SSAValue

from fuser_mlir.dialects.fuser import CastOp, CatOp, ElementwiseOp, ReduceOp, domain_of, type_of
from fuser_mlir.domain.axes.layout import axis_order
from fuser_mlir.domain.symbolic.conditions import at_most, equal
from fuser_mlir.domain.symbolic.expr import product
from fuser_mlir.rewrites.expansion.preselection import expand_arg_max
from fuser_mlir.rewrites.expansion.tensors import State, Tensors, dtype_of, shape_of
from fuser_mlir.rewrites.patterns import is_private
from fuser_mlir.target.device import VECTOR_BYTES

_ELEMENTS_PER_THREAD = 8
"""With less than this for each thread of the device, a second launch does not pay."""
_LONG_RUN, _SECTOR_ELEMENTS = 32, 16
"""A long run of neighbours, or one of whole sectors, is read well enough as it is."""
_FEW_CHANNELS = (2, 3)
_ROWS_PER_MULTIPROCESSOR = 2
_MIN_OUTER_LENGTH = 64
_MIN_ROWS = 2048
"""Fewer rows of a large matrix are so long that their threads keep memory busy as they are."""


def expand_reduction(op: ReduceOp, t: Tensors) -> State | None:
    if op.combiner.data == "arg_max":
        return expand_arg_max(op, t)
    if len(op.operands) > 1 or op.type.dtype.is_reduced_float:
        return None
    x, logical = op.operands[0], op.type.logical
    order = [a for a in axis_order(domain_of(x)) if not type_of(x).visible[a].is_broadcast]
    kinds = [logical[axis].is_reduction for axis in order]
    if len(order) < len([axis for axis in logical if axis.size != 1]):
        return None
    if kinds[-3:] == [True, False, True]:
        return _outer_axes_first(op, t, order)
    if kinds[-2:] == [True, False] and logical[order[-1]].size.constant in _FEW_CHANNELS:
        return _each_channel(op, t, order)
    if kinds == [True, False] and order == [0, 1] and len(logical) == 2:
        return _several_rows_as_one(op, t)
    return None


def _outer_axes_first(op: ReduceOp, t: Tensors, order: list[int]) -> State | None:
    x, inner, reduce = op.operands[0], order[-1], _reduce_like(op, t)
    shape, reduced = shape_of(x), op.type.reduced_positions
    outer = [axis for axis in reduced if axis != inner]
    run = shape[inner].constant or 0
    if not (
        0 < run < _LONG_RUN
        and run % _SECTOR_ELEMENTS
        and _is_large(x, t)
        and t.sizes.holds(at_most(_MIN_OUTER_LENGTH, product(shape[axis] for axis in outer)))
    ):
        return None
    parts = list(map(t.boundary, reduce([x], *outer)))
    return reduce(parts, inner - sum(axis < inner for axis in outer))


def _each_channel(op: ReduceOp, t: Tensors, order: list[int]) -> State | None:
    x, channel, reduce = op.operands[0], order[-1], _reduce_like(op, t)
    shape, reduced = shape_of(x), op.type.reduced_positions
    if not _is_large(x, t) or not t.sizes.holds(at_most(_LONG_RUN, shape[order[-2]])):
        return None
    planes = (t.slice(x, channel, n, n + 1) for n in range(shape[channel].offset))
    axis = channel - sum(dim < channel for dim in reduced)
    results = zip(*(reduce([plane], *reduced) for plane in planes), strict=True)
    rows = product(size for dim, size in enumerate(shape) if dim != channel and dim not in reduced)
    if not t.sizes.holds(at_most(_ROWS_PER_MULTIPROCESSOR * t.device.multiprocessors, rows)):
        results = (list(map(t.boundary, pieces)) for pieces in results)  # blocks will share a row
    return [t.add(CatOp.make(pieces, axis=axis)) for pieces in results]


def _several_rows_as_one(op: ReduceOp, t: Tensors) -> State | None:
    x, reduce = op.operands[0], _reduce_like(op, t)
    if not (sources := _own_sources(x)) or not _is_large(x, t):
        return None
    (rows, columns), lanes = shape_of(x), VECTOR_BYTES // min(dtype_of(s).itemsize for s in sources)
    together = lanes // t.sizes.divisor(columns, lanes)
    if together < 4 or not t.sizes.holds(at_most(_MIN_ROWS, rows)):
        return None
    is_even = t.sizes.holds(equal(rows % together, 0))
    if not is_even and len(op.results) > 1:  # a row that is left over is no state of the combiner
        return None
    whole = rows if is_even else rows // together * together
    wide = t.merge(t.split(t.slice(x, 0, 0, whole), 0, rows // together, together), 1)
    parts = [t.split(t.boundary(part), 0, together, columns) for part in reduce([wide], 0)]
    if not is_even:
        parts = [t.add(CatOp.make([*parts, t.slice(x, 0, whole, rows)], axis=0))]
    return reduce(parts, 0)


def _reduce_like(op: ReduceOp, t: Tensors) -> Callable[..., State]:
    return partial(t.reduce, op.combiner.data, approx=op.approx is not None)


def _own_sources(x: SSAValue) -> list[SSAValue]:
    """Returns the dense inputs behind `x`, if only elementwise math that serves it lies between."""
    sources, pending = list[SSAValue](), [x]
    while pending:
        if not type_of(value := pending.pop()).visible:
            continue
        if isinstance(value.owner, CastOp | ElementwiseOp) and is_private(value):
            pending += value.owner.operands
        elif isinstance(value, BlockArgument) and value.has_one_use() and _is_dense(value):
            sources.append(value)
        else:
            return []
    return sources


def _is_dense(matrix: SSAValue) -> bool:
    return domain_of(matrix).contiguity == (True, True) and list(axis_order(domain_of(matrix))) == [
        0,
        1,
    ]


def _is_large(x: SSAValue, t: Tensors) -> bool:
    threads = t.device.multiprocessors * t.device.resident_threads
    return t.sizes.holds(at_most(_ELEMENTS_PER_THREAD * threads, product(shape_of(x))))
