"""Translates views, and the ops that pad, join or overlay tensors."""

import operator
from collections.abc import Sequence
from typing import Any

from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.ops import windows
from fuser_mlir.frontend.values import TensorView, shape_of
from fuser_mlir.torch_backend.nodes import aten, prims
from fuser_mlir.torch_backend.rules.table import CallSite, rule


@rule(operator.getitem)
def getitem(site: CallSite, results: Sequence[Any], position: int) -> Any:
    return results[position]


@rule(aten.alias, aten.detach)
def alias(site: CallSite, x: Any) -> Any:
    return x


@rule(aten.view.default, aten._unsafe_view, aten.squeeze, aten.unsqueeze)
def reshape(site: CallSite, x: TensorView, *arguments: Any) -> Any:
    """Uses squeeze and broadcast where only axes of size 1 change, as schedulers prefer those."""
    old, new = shape_of(x), [size._size for size in site.shape]
    if [size for size in old if size != 1] != [size for size in new if size != 1]:
        return ops.reshape(x, site.shape)
    if ones := [axis for axis, size in enumerate(old) if size == 1]:
        x = ops.squeeze(x, ones)
    return ops.broadcast(x, [size == 1 for size in new]) if 1 in new else x


@rule(aten.expand)
def expand(site: CallSite, x: TensorView, shape: Any, *, implicit: bool = False) -> Any:
    return ops.expand(x, site.shape)


@rule(prims.broadcast_in_dim)
def broadcast_in_dim(site: CallSite, x: TensorView, shape: Any, kept: Sequence[int]) -> Any:
    return ops.broadcast_in_dim(x, site.shape, kept)


@rule(aten.permute)
def permute(site: CallSite, x: TensorView, dims: Sequence[int]) -> Any:
    return ops.permute(x, dims) if x.ndim > 1 else x


@rule(aten.slice.Tensor)
def slice_(
    site: CallSite, x: TensorView, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    starts: list[Any] = [0] * x.ndim
    stops, steps = x.shape(), [1] * x.ndim
    starts[dim], steps[dim] = slice_bound(start, x.size(dim)), step
    length = ops.add(ops.mul(ops.sub(site.shape[dim], 1), step), 1)
    is_dense = isinstance(step, int) and step == 1
    stops[dim] = ops.add(starts[dim], length if is_dense else ops.maximum(length, 0))
    return ops.slice(x, starts, stops, steps, manual_normalization=True)


def wrap_negative(index: Any, size: Any) -> Any:
    """Adds the size to a negative index, which counts from the end."""
    return ops.where(ops.lt(index, 0), ops.add(index, size), index)


def slice_bound(index: Any, size: Any) -> Any:
    if index is None or (isinstance(index, int) and index == 0):
        return 0
    return ops.minimum(ops.maximum(wrap_negative(index, size), 0), size)


@rule(aten.select.int)
def select(site: CallSite, x: TensorView, dim: int, index: Any) -> Any:
    return ops.select(x, index, dim)


@rule(aten.cat.default)
def cat(site: CallSite, pieces: Sequence[TensorView], dim: int = 0) -> Any:
    """torch lets a tensor of the shape [0] join those of any rank."""
    return ops.cat(site.in_common_type(*(x for x in pieces if x.ndim == site.result.ndim)), dim)


@rule(aten.constant_pad_nd)
def pad(site: CallSite, x: TensorView, widths: Sequence[Any], value: Any = 0) -> Any:
    return ops.pad(x, widths, ops.cast(ops.cast(value, site.dtype), x.dtype()))


@rule(aten.slice_scatter)
def slice_scatter(
    site: CallSite,
    x: TensorView,
    piece: TensorView,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: Any = 1,
) -> Any:
    x, piece = site.in_common_type(x, piece)
    inside = ops.full([piece.size(dim)], True, DataType.Bool)
    first, size = slice_bound(start, x.size(dim)), x.size(dim)
    is_inside = along(_spread(inside, 0, first, step, size), dim, x.ndim)
    return ops.where(is_inside, _spread(piece, dim % x.ndim, first, step, size), x)


@rule(aten.slice_backward)
def slice_backward(
    site: CallSite, piece: TensorView, shape: Any, dim: int, start: Any, end: Any, step: Any
) -> Any:
    size = site.shape[dim]
    return _spread(piece, dim % piece.ndim, slice_bound(start, size), step, size)


@rule(aten.select_scatter)
def select_scatter(site: CallSite, x: TensorView, piece: TensorView, dim: int, index: Any) -> Any:
    x, piece = site.in_common_type(x, piece)
    is_chosen = ops.eq(positions(x, dim), wrap_negative(index, x.size(dim)))
    return ops.where(is_chosen, ops.broadcast(piece, _only(dim, x.ndim)), x)


def _spread(piece: TensorView, dim: int, start: Any, step: Any, size: Any) -> TensorView:
    """Pads a piece with zeros to `size`, so that it lies at every `step`-th place from `start`."""
    later = [0, 0] * (piece.ndim - dim - 1)
    if not isinstance(step, int) or step != 1:
        shape = piece.shape()
        shape[dim] = ops.mul(shape[dim], step)
        column = ops.broadcast(piece, _only(dim + 1, piece.ndim + 1))
        piece = ops.reshape(ops.pad(column, [*later, 0, ops.sub(step, 1)]), shape)
    return ops.pad(piece, [*later, start, ops.sub(ops.sub(size, start), piece.size(dim))])


@rule(aten.repeat)
def repeat(site: CallSite, x: TensorView, repeats: Sequence[Any]) -> Any:
    x = ops.broadcast(x, [True] * (len(repeats) - x.ndim) + [False] * x.ndim)
    shape = [size for pair in zip(repeats, x.shape(), strict=True) for size in pair]
    return ops.reshape(ops.expand(ops.broadcast(x, [True, False] * x.ndim), shape), site.shape)


def positions(x: TensorView, dim: int) -> TensorView:
    """Returns 0, 1, 2, ... along an axis of `x`."""
    return windows.positions(shape_of(x)[dim], dim, x.ndim)


def along(vector: TensorView, dim: int, rank: int) -> TensorView:
    return ops.broadcast(vector, [not flag for flag in _only(dim, rank)])


def _only(dim: int, rank: int) -> list[bool]:
    return [axis == dim % rank for axis in range(rank)]
