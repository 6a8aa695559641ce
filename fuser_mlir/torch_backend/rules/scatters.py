"""Translates the ops that write at the positions in an index tensor.

Where each element of the result can find its one source, the op becomes a `where`. Sums and
products of floats are otherwise atomic, as torch's are, unless it is set to be deterministic.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from fuser_mlir.dialects.fuser import type_of
from fuser_mlir.domain.tables.op_table import identity
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType, storage
from fuser_mlir.frontend.ops.indexing import (
    COMBINER_OF,
    emit_combining_scatter,
    emit_gather,
    emit_scatter,
)
from fuser_mlir.frontend.values import TensorView, as_val, ir_value, shape_of
from fuser_mlir.torch_backend.nodes import aten
from fuser_mlir.torch_backend.rules.indexing import caller, checked, flat_index, with_an_axis
from fuser_mlir.torch_backend.rules.movement import along, positions
from fuser_mlir.torch_backend.rules.reductions import element_count
from fuser_mlir.torch_backend.rules.table import CallSite, RuleKind, rule

_REDUCTIONS = {"add": "sum", "mean": "sum", "multiply": "prod"}
"""These are torch's other names for a reduction."""


@rule(aten.scatter.src, aten.scatter.value, kind=RuleKind.COSTLY)
def scatter(site: CallSite, x: TensorView, dim: int, index: TensorView, source: Any) -> Any:
    x, source = site.in_common_type(x, source)
    if _is_one_per_row(x, dim, index, source):
        return _placed(site, x, source, dim, index)
    return emit_scatter(x, index, source, dim, caller(site))


@rule(aten.scatter_add.default, kind=RuleKind.COSTLY)
def scatter_add(
    site: CallSite, x: TensorView, dim: int, index: TensorView, source: TensorView
) -> Any:
    x, source = site.promoted(x, source)
    if _is_one_per_row(x, dim, index, source):
        return _placed(site, x, ops.add(x, source), dim, index)
    return _combined(site, "sum", x, dim, index, source)


@rule(aten.scatter_reduce.two, aten.scatter.reduce, aten.scatter.value_reduce, kind=RuleKind.COSTLY)
def scatter_reduce(
    site: CallSite,
    x: TensorView,
    dim: int,
    index: TensorView,
    source: Any,
    reduce: str,
    *,
    include_self: bool = True,
) -> Any:
    x, source = site.promoted(x, ops.cast(source, site.dtype))
    if reduce == "mean" and not site.result.is_floating_point():
        raise FuserError("it takes a mean of integers")
    counts = ops.add(_counts(site, x, dim, index), int(include_self))
    reduction = _REDUCTIONS.get(reduce, reduce)
    if not include_self:
        (neutral,) = identity(COMBINER_OF[reduction], [storage(site.math_type)])
        x = ops.where(ops.eq(counts, 0), x, ops.cast(neutral, site.math_type))
    result = _combined(site, reduction, x, dim, index, source)
    return ops.div(*site.promoted(result, ops.maximum(counts, 1))) if reduce == "mean" else result


def _counts(site: CallSite, x: TensorView, dim: int, index: TensorView) -> TensorView:
    """Counts the updates of each place. Where the index repeats along a whole axis, so do they."""
    sizes, stops = list[Any](x.shape()), list[Any](index.shape())
    for axis, own in enumerate(type_of(ir_value(index)).visible[: x.ndim]):
        if own.is_broadcast and axis != dim % x.ndim and own.size == shape_of(x)[axis]:
            sizes[axis] = stops[axis] = 1
    index = ops.slice(index, [0] * index.ndim, stops, manual_normalization=True)
    return _combined(site, "sum", ops.full(sizes, 0, DataType.Int32), dim, index, 1)


@rule(aten.index_add.default, kind=RuleKind.COSTLY)
def index_add(
    site: CallSite, x: TensorView, dim: int, index: TensorView, source: Any, *, alpha: Any = 1
) -> Any:
    x, source, scale = site.promoted(x, source, alpha)
    source = source if isinstance(alpha, int) and alpha == 1 else ops.mul(source, scale)
    return _combined(site, "sum", x, dim, _for_each_element(index, dim, source), source)


@rule(aten.index_reduce.default, kind=RuleKind.COSTLY)
def index_reduce(
    site: CallSite, x: TensorView, dim: int, index: TensorView, source: Any, *rest: Any, **more: Any
) -> Any:
    return scatter_reduce(
        site, x, dim, _for_each_element(index, dim, source), source, *rest, **more
    )


@rule(aten.index_copy.default, kind=RuleKind.COSTLY)
def index_copy(site: CallSite, x: TensorView, dim: int, index: TensorView, source: Any) -> Any:
    x, source = site.in_common_type(x, source)
    return _with_rows(site, x, dim, with_an_axis(index), source)


@rule(aten.index_put.default, aten._unsafe_index_put.default, kind=RuleKind.COSTLY)
def index_put(
    site: CallSite,
    x: TensorView,
    indices: Sequence[TensorView | None],
    value: TensorView,
    accumulate: bool = False,
) -> Any:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    first, last = min(given), max(given)
    x, value = site.promoted(x, value) if accumulate else site.in_common_type(x, value)
    if any(index.dtype() not in (DataType.Int, DataType.Int32) for index in given.values()):
        if len(given) != 1 or given[first].dtype() is not DataType.Bool or value.ndim:
            raise FuserError("it scatters by a mask")
        is_new = [not first <= axis < first + given[first].ndim for axis in range(x.ndim)]
        value = ops.add(x, value) if accumulate else value
        return ops.where(ops.broadcast(given[first], is_new), value, x)
    if last - first >= len(given):  # indexed axes that are not neighbours go to the front
        order = [*given, *sorted(set(range(x.ndim)) - set(given))]
        result = index_put(site, ops.permute(x, order), [*given.values()], value, accumulate)
        return ops.permute(result, [order.index(axis) for axis in range(x.ndim)])
    shape = x.shape()
    flat, count = flat_index(site, list(given.values()), shape[first : last + 1], wrap=True)
    before, after = shape[:first], shape[last + 1 :]
    whole = [*before, *flat.shape(), *after]
    if value.ndim > len(whole):
        value = ops.squeeze(value, range(value.ndim - len(whole)))
    value = ops.broadcast_in_dim(value, whole, range(len(whole) - value.ndim, len(whole)))
    updates = element_count(flat)
    table = x if first == last else ops.reshape(x, [*before, count, *after])
    flat, value = ops.reshape(flat, [updates]), ops.reshape(value, [*before, updates, *after])
    if accumulate:
        table = _combined(site, "sum", table, first, _for_each_element(flat, first, value), value)
    else:
        table = _with_rows(site, table, first, flat, value)
    return table if first == last else ops.reshape(table, shape)


@rule(aten.embedding_dense_backward.default, kind=RuleKind.COSTLY)
def embedding_backward(
    site: CallSite, grad: TensorView, index: TensorView, rows: Any, padding: Any, by_frequency: bool
) -> Any:
    count = element_count(index)
    index = ops.reshape(index, [count])
    (grad,) = site.promoted(ops.reshape(grad, [count, grad.size(-1)]))
    zeros = ops.full(site.shape, 0, site.math_type)
    total = _combined(site, "sum", zeros, 0, _for_each_element(index, 0, grad), grad)
    if by_frequency:
        counts = _combined(site, "sum", ops.full([rows], 0, DataType.Int32), 0, index, 1)
        total = ops.div(*site.promoted(total, along(ops.maximum(counts, 1), 0, 2)))
    return ops.where(ops.eq(positions(total, 0), padding), 0, total)


@rule(aten.histc.default, kind=RuleKind.COSTLY)
def histc(site: CallSite, x: TensorView, bins: Any = 100, low: Any = 0, high: Any = 0) -> Any:
    """The last bin includes its upper end. What lies outside the range is not counted."""
    if (
        not all(isinstance(end, int | float) for end in (low, high))
        or not 0 < high - low < math.inf
    ):
        raise FuserError("its range depends on the data")
    x = ops.reshape(ops.cast(x, site.dtype), [element_count(x)])
    wide = site.math_type if site.result.is_floating_point() else DataType.Int
    x, low, high, count = (ops.cast(value, wide) for value in (x, low, high, bins))
    is_counted = ops.bitwise_and(ops.ge(x, low), ops.le(x, high))
    place = ops.div(ops.mul(ops.sub(x, low), count), ops.sub(high, low))
    place = ops.where(is_counted, ops.minimum(ops.cast(place, DataType.Int), ops.sub(bins, 1)), 0)
    length = shape_of(x)[0].constant
    counter = DataType.Int32 if length is not None and length < 1 << 31 else DataType.Int
    zeros = ops.full([bins], 0, counter)
    return _combined(site, "sum", zeros, 0, place, ops.cast(is_counted, counter))


def _combined(
    site: CallSite, reduce: str, x: TensorView, dim: int, index: TensorView, source: Any
) -> TensorView:
    atomic = not torch.are_deterministic_algorithms_enabled()
    return emit_combining_scatter(x, index, source, dim, caller(site), reduce, atomic)


def _for_each_element(index: TensorView, dim: int, source: TensorView) -> TensorView:
    """Repeats an index of rows for each element of its row."""
    if not source.ndim:
        raise FuserError("it scatters into a tensor of rank 0")
    return ops.expand(along(with_an_axis(index), dim, source.ndim), source.shape())


def _with_rows(
    site: CallSite, x: TensorView, dim: int, index: TensorView, rows: TensorView
) -> TensorView:
    """Overwrites whole rows. Only the rows' numbers are scattered, and the last one wins."""
    if not x.ndim or rows.ndim != x.ndim or 0 in shape_of(index):
        raise FuserError("it scatters no rows")
    none, numbers = ops.full([x.size(dim)], -1, DataType.Int), ops.iota(index.size(0))
    winner = along(_combined(site, "amax", none, 0, index, numbers), dim, x.ndim)
    taken = emit_gather(rows, ops.maximum(winner, 0), dim, caller(site))
    return ops.where(ops.ge(winner, 0), taken, x)


def _is_one_per_row(x: TensorView, dim: int, index: TensorView, source: Any) -> bool:
    """Such are the gradients of `max(dim)` and of a loss's gather, and a one-hot encoding."""
    column = tuple(1 if axis == dim % x.ndim else size for axis, size in enumerate(shape_of(x)))
    return bool(column) and shape_of(index) == column and shape_of(as_val(source)) in ((), column)


def _placed(site: CallSite, x: TensorView, values: Any, dim: int, index: TensorView) -> TensorView:
    return ops.where(ops.eq(positions(x, dim), checked(site, index, x.size(dim))), values, x)
