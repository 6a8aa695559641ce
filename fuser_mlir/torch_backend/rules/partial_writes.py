"""Translates the writes to a part of an input, which touch nothing else of it.

Of several values for one place the last wins, and a value with a bad index is not written. Each
rule returns the input, which no other op of the fusion reads.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from fuser_mlir.dialects.fuser import UpdateAtOp
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.ops.indexing import emit_combining_scatter, emit_gather
from fuser_mlir.frontend.recording import current
from fuser_mlir.frontend.values import TensorView, as_val, ir_value, shape_of
from fuser_mlir.torch_backend.nodes import aten, write_view
from fuser_mlir.torch_backend.rules.indexing import caller, checked, with_an_axis
from fuser_mlir.torch_backend.rules.movement import along, positions, slice_bound, wrap_negative
from fuser_mlir.torch_backend.rules.reductions import element_count
from fuser_mlir.torch_backend.rules.table import CallSite, RuleKind, rule

_MAX_COMPARED = 512
"""Up to this many indices are compared in pairs, which takes no table of the places."""


@rule(write_view, kind=RuleKind.COSTLY)
def view_write(
    site: CallSite, x: TensorView, piece: TensorView, view: Any, dim: int = 0, *where: Any
) -> Any:
    dim, (start, _, step) = dim % x.ndim, (*where, *(None, None, 1)[len(where) :])
    if view is aten.select.int:
        piece = ops.broadcast(piece, [axis == dim for axis in range(x.ndim)])
    first = (wrap_negative if view is aten.select.int else slice_bound)(start, x.size(dim))
    return _write(site, x, piece, {dim: ops.add(ops.mul(positions(piece, dim), step), first)})


@rule(aten.index_copy_.default, aten.index_add_.default, kind=RuleKind.COSTLY)
def index_write(
    site: CallSite, x: TensorView, dim: int, index: TensorView, rows: TensorView, *, alpha: Any = 1
) -> Any:
    if not x.ndim or rows.ndim != x.ndim:
        raise FuserError("it scatters no rows")
    if not isinstance(alpha, int) or alpha != 1:
        rows = ops.mul(*site.promoted(rows, alpha))
    indices = {dim % x.ndim: along(with_an_axis(index), dim, x.ndim)}
    return _scatter(site, x, rows, indices, adds=site.node.target is aten.index_add_.default)


@rule(aten.scatter_.src, aten.scatter_add_.default, kind=RuleKind.COSTLY)
def scatter_write(site: CallSite, x: TensorView, dim: int, index: TensorView, source: Any) -> Any:
    if not x.ndim or not index.ndim == source.ndim == x.ndim:
        raise FuserError("it scatters a tensor of rank 0")
    if shape_of(source) != shape_of(index):
        source = ops.slice(source, [0] * x.ndim, index.shape(), manual_normalization=True)
    adds = site.node.target is aten.scatter_add_.default
    return _scatter(site, x, source, {dim % x.ndim: index}, adds)


@rule(aten.index_put_.default, kind=RuleKind.COSTLY)
def index_put_write(
    site: CallSite,
    x: TensorView,
    indices: Sequence[TensorView | None],
    value: TensorView,
    accumulate: bool = False,
) -> Any:
    """The indices' common shape is flattened, and takes the place of the first indexed axis."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype() not in (DataType.Int, DataType.Int32) for index in given.values()):
        raise FuserError("it scatters by a mask")
    (first, common), *others = given.items()
    for _, index in others:
        common = ops.add(common, index)
    count = element_count(common)
    kept = [size for axis, size in enumerate(x.shape()) if axis not in given]
    at = first if max(given) - first < len(given) else 0  # as torch orders the value's axes
    value = ops.reshape(
        _expanded(value, [*kept[:at], *common.shape(), *kept[at:]]), [*kept[:at], count, *kept[at:]]
    )
    order = [axis for axis in range(value.ndim) if axis != at]
    value = ops.permute(value, [*order[:first], at, *order[first:]])
    value = ops.broadcast(value, [axis in given and axis != first for axis in range(x.ndim)])
    flat = {
        axis: along(ops.reshape(_expanded(index, common.shape()), [count]), first, x.ndim)
        for axis, index in given.items()
    }
    return _scatter(site, x, value, flat, accumulate, wrap=True)


def _expanded(x: TensorView, shape: Sequence[Any]) -> TensorView:
    if x.ndim > len(shape):
        x = ops.squeeze(x, range(x.ndim - len(shape)))
    return ops.broadcast_in_dim(x, shape, range(len(shape) - x.ndim, len(shape)))


def _scatter(
    site: CallSite,
    x: TensorView,
    values: TensorView,
    indices: Mapping[int, TensorView],
    adds: bool,
    wrap: bool = False,
) -> TensorView:
    """Writes at unchecked indices, which may repeat along the first indexed axis."""
    if adds and site.result.is_floating_point() and torch.are_deterministic_algorithms_enabled():
        raise FuserError("it must add in a fixed order")
    places, dim = dict[int, TensorView](), min(indices)
    flat, count, is_written = as_val(0), as_val(1), as_val(True)
    for axis, index in indices.items():
        size, index = x.size(axis), ops.cast(index, DataType.Int)
        places[axis] = place = checked(site, index, size, wrap)
        is_valid = ops.eq(place, wrap_negative(index, size) if wrap else index)
        is_written = ops.bitwise_and(is_written, is_valid)
        flat, count = ops.add(ops.mul(flat, size), place), ops.mul(count, size)
    if not adds and shape_of(flat)[dim] != 1:
        is_written = ops.bitwise_and(is_written, _is_last(site, flat, dim, count))
    places[dim] = ops.where(is_written, places[dim], -1)
    return _write(site, x, values, places, adds)


def _is_last(site: CallSite, places: Any, dim: int, count: Any) -> TensorView:
    """Marks the places that no later one along `dim` equals. They all lie below `count`."""
    numbers, length = ops.cast(positions(places, dim), DataType.Int32), shape_of(places)[dim]
    if length.constant is not None and length.constant <= _MAX_COMPARED:
        own, others = ([axis == new for axis in range(places.ndim + 1)] for new in (dim + 1, dim))
        is_same = ops.eq(ops.broadcast(places, own), ops.broadcast(places, others))
        last = ops.max(ops.where(is_same, ops.broadcast(numbers, others), -1), [dim + 1])
    else:
        shape = [count if axis == dim else size for axis, size in enumerate(places.shape())]
        none, spread = ops.full(shape, -1, DataType.Int32), ops.expand(numbers, places.shape())
        table = emit_combining_scatter(none, places, spread, dim, caller(site), "amax", False)
        last = emit_gather(table, places, dim, caller(site))
    return ops.eq(last, numbers)


def _write(
    site: CallSite,
    x: TensorView,
    values: TensorView,
    places: Mapping[int, TensorView],
    adds: bool = False,
) -> TensorView:
    if 0 in (*shape_of(x), *shape_of(values)):
        raise FuserError("it writes nothing")
    operands = [ir_value(values, site.dtype), ir_value(x), *map(ir_value, places.values())]
    current().add(UpdateAtOp.make(operands, axes=tuple(places), adds=adds))
    return x
