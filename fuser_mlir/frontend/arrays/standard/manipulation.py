"""These functions rearrange the elements of tensors."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.arrays.standard.data_types import promoted
from fuser_mlir.frontend.arrays.standard.table import (
    Axes,
    axes_in,
    listed,
    needs_the_data,
    standard,
    viewed,
)
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.recording import is_torch_call
from fuser_mlir.frontend.values import Size, TensorView, as_tensor, axes_of, axis_of


def flattened(x: TensorView) -> TensorView:
    return x if as_tensor(x).ndim == 1 else ops.reshape(x, [x.size])


def along(x: TensorView, axis: int, key: Any) -> TensorView:
    return x[(*[slice(None)] * axis_of(axis, x.ndim), key)]


@standard
def broadcast_arrays(*arrays: TensorView) -> list[TensorView]:
    model = reduce(ops.bitwise_or, (ops.cast(x, DataType.Bool) for x in arrays))
    return [ops.expand(x, model.shape) for x in arrays]


@standard
def broadcast_to(x: TensorView, /, shape: Any) -> TensorView:
    return ops.expand(x, listed(shape))


@standard
def concat(arrays: Sequence[TensorView], /, axis: int | None = 0) -> TensorView:
    pieces = promoted(list(map(as_tensor, arrays)))
    return ops.cat(list(map(flattened, pieces)), 0) if axis is None else ops.cat(pieces, axis)


@standard
def expand_dims(x: TensorView, /, axis: int | Sequence[int] = 0) -> TensorView:
    rank = as_tensor(x).ndim + len(listed(axis))
    new = axes_of(listed(axis), rank)
    return ops.broadcast(x, [dim in new for dim in range(rank)])


@standard
def flip(x: TensorView, /, axis: Axes = None) -> TensorView:
    result = ops.flip(x, axes_in(x, axis))
    return result if is_torch_call() else viewed(result, x)


@standard
def moveaxis(x: TensorView, source: Axes, destination: Axes, /) -> TensorView:
    old, new = axes_in(x, source), axes_in(x, destination)
    if len(old) != len(new):
        raise FuserError("the source and the destination must name as many axes")
    moved, others = dict(zip(new, old, strict=True)), (a for a in range(x.ndim) if a not in old)
    return ops.permute(x, [moved[dim] if dim in moved else next(others) for dim in range(x.ndim)])


def swapaxes(x: TensorView, first: int, second: int, /) -> TensorView:
    a, b = axis_of(first, x.ndim), axis_of(second, x.ndim)
    return ops.permute(x, [{a: b, b: a}.get(dim, dim) for dim in range(x.ndim)])


@standard
def permute_dims(x: TensorView, /, axes: Sequence[int] | None = None) -> TensorView:
    return ops.permute(x, list(reversed(range(x.ndim))) if axes is None else axes)


@standard
def repeat(x: TensorView, repeats: Size, /, axis: int | None = None) -> TensorView:
    if isinstance(repeats, TensorView | Sequence):
        needs_the_data()
    x, dim = (flattened(x), 0) if axis is None else (x, axis_of(axis, x.ndim))
    before, size, after = x.shape[:dim], x.shape[dim], x.shape[dim + 1 :]
    spread = ops.expand(expand_dims(x, dim + 1), [*before, size, repeats, *after])
    return ops.reshape(spread, [*before, size * repeats, *after])._twin()


@standard
def reshape(x: TensorView, /, shape: Any, *, copy: bool | None = None) -> TensorView:
    result = ops.reshape(x, listed(shape))
    return ops.set(result) if copy else result


@standard
def roll(x: TensorView, /, shift: Any, axis: Axes = None) -> TensorView:
    if axis is None:
        return ops.reshape(roll(flattened(x), shift, 0), x.shape)
    axes, shifts = listed(axis), listed(shift)
    if len(shifts) not in (1, len(axes)):
        raise FuserError("there must be one shift, or one for each axis")
    for dim, steps in zip(axes, shifts * len(axes), strict=False):
        cut = x.size(dim) - steps % ops.maximum(x.size(dim), 1)
        x = ops.reshape(
            ops.cat([along(x, dim, slice(cut, None)), along(x, dim, slice(cut))], dim), x.shape
        )
    return x._twin()


@standard
def squeeze(x: TensorView, /, axis: Axes = None) -> TensorView:
    axes = [dim for dim in range(x.ndim) if x.size(dim) == 1] if axis is None else axes_in(x, axis)
    return ops.squeeze(x, axes)


@standard
def stack(arrays: Sequence[TensorView], /, axis: int = 0) -> TensorView:
    return concat([expand_dims(x, axis) for x in arrays], axis)


@standard
def tile(x: TensorView, repetitions: Any, /) -> TensorView:
    counts = listed(repetitions)
    rank = max(x.ndim, len(counts))
    counts, sizes = ([*[1] * (rank - len(n)), *n] for n in (counts, x.shape))
    spread = ops.reshape(x, [n for size in sizes for n in (1, size)])
    pairs = list(zip(counts, sizes, strict=True))
    spread = ops.expand(spread, [n for pair in pairs for n in pair])
    return ops.reshape(spread, [count * size for count, size in pairs])._twin()


@standard
def unstack(x: TensorView, /, axis: int = 0) -> tuple[TensorView, ...]:
    return tuple(along(x, axis, position) for position in range(x.size(axis)))


def pieces(x: TensorView, cuts: Sequence[Size], axis: int) -> tuple[TensorView, ...]:
    """Cuts an axis at each of these positions."""
    bounds = zip([None, *cuts], [*cuts, None], strict=True)
    return tuple(along(x, axis, slice(start, stop)) for start, stop in bounds)
