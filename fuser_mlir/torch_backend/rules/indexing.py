"""Ops that read a tensor at the positions in another.

No kernel traps. So that an index out of range is not overlooked on a GPU, it reads NaN, or the
type's lowest value. The simulator raises.
"""

import math
from collections.abc import Sequence
from typing import Any

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType, storage
from fuser_mlir.frontend.values import TensorView
from fuser_mlir.torch_backend.nodes import aten
from fuser_mlir.torch_backend.rules.movement import along, from_the_front
from fuser_mlir.torch_backend.rules.table import Site, rule


def is_within(index: TensorView, size: Any) -> TensorView:
    return ops.bitwise_and(ops.ge(index, 0), ops.lt(index, size))


def poisoned(values: TensorView, is_valid: TensorView) -> TensorView:
    own = storage(values.dtype())
    poison = math.nan if own.is_float else False if values.dtype() is DataType.Bool else own.lowest
    return ops.where(is_valid, values, ops.cast(poison, values.dtype()))


def _take(x: TensorView, index: TensorView, dim: int) -> TensorView:
    return poisoned(ops.take_along_axis(x, index, dim), is_within(index, x.size(dim)))


def _with_an_axis(x: TensorView) -> TensorView:
    return x if x.ndim else ops.broadcast(x, [True])


@rule(aten.gather.default)
def gather(
    site: Site, x: TensorView, dim: int, index: TensorView, *, sparse_grad: bool = False
) -> Any:
    x, index = _with_an_axis(x), _with_an_axis(index)
    taken = poisoned(ops.gather(x, index, dim), is_within(index, x.size(dim)))
    return taken if site.result.ndim else ops.squeeze(taken, [0])


@rule(aten.index_select.default)
def index_select(site: Site, x: TensorView, dim: int, index: TensorView) -> Any:
    x = _with_an_axis(x)
    taken = _take(x, along(_with_an_axis(index), dim, x.ndim), dim)
    return taken if site.result.ndim else ops.squeeze(taken, [0])


@rule(aten.embedding)
def embedding(site: Site, table: TensorView, index: TensorView, *of_gradient: Any) -> Any:
    return _lookup(table, [index], 0)


@rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(site: Site, x: TensorView, indices: Sequence[TensorView | None]) -> Any:
    """Indexed axes that are not neighbours go to the front."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype() is DataType.Bool for index in given.values()):
        raise FuserError("it selects by a mask")
    wrapped = [from_the_front(index, x.size(axis)) for axis, index in given.items()]
    if max(given) - min(given) < len(given):
        return _lookup(x, wrapped, min(given))
    return _lookup(ops.permute(x, [*given, *sorted(set(range(x.ndim)) - set(given))]), wrapped, 0)


def _lookup(x: TensorView, indices: Sequence[TensorView], first: int) -> TensorView:
    """The axes from `first` on, one for each index, give way to the indices' common shape."""
    shape, after = x.shape(), x.ndim - first - len(indices)
    flat, count, is_valid = indices[0], shape[first], is_within(indices[0], shape[first])
    for index, size in zip(indices[1:], shape[first + 1 :], strict=False):
        flat, count = (
            ops.add(ops.mul(ops.cast(flat, DataType.Int), size), index),
            ops.mul(count, size),
        )
        is_valid = ops.bitwise_and(is_valid, is_within(index, size))
    if len(indices) > 1:
        x = ops.reshape(x, [*shape[:first], count, *shape[x.ndim - after :]])
    extra = max(flat.ndim, 1) - 1
    table = ops.broadcast(x, [False] * first + [True] * extra + [False] * (after + 1))
    place = [True] * first + ([False] * flat.ndim or [True]) + [True] * after
    taken = ops.take_along_axis(table, ops.broadcast(flat, place), first + extra)
    taken = poisoned(taken, ops.broadcast(is_valid, place))
    return taken if flat.ndim else ops.squeeze(taken, [first])
