"""Translates `tensor[key] = value` into the ops that build the whole new tensor."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fuser_mlir.dialects.fuser import SliceOp
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.operators.subscripts import (
    basic_view,
    entries_of,
    index_error,
    is_mask,
    subscript,
)
from fuser_mlir.frontend.operators.tensor_indices import from_numbers
from fuser_mlir.frontend.recording import current
from fuser_mlir.frontend.values import TensorView, ir_value, shape_of, size_of, size_value


def assigned(tensor: TensorView, key: Any, value: Any) -> TensorView:
    """Returns the tensor after the assignment. Of several values for one place the last wins."""
    entries = entries_of(key, tensor.ndim)
    new = _as_tensor_like(tensor, value)
    if any(map(is_mask, entries)):
        result = _under_mask(tensor, entries, new)
    elif any(
        isinstance(x, TensorView) or (isinstance(x, slice) and x.step is not None) for x in entries
    ):
        result = _scattered(tensor, tuple(entries), new, ops.scatter)
    else:
        result = _in_window(tensor, entries, new)
    result._is_weak = tensor._is_weak
    return result


def _fitted(value: TensorView, shape: list[Any]) -> TensorView:
    """Broadcasts a value to a shape. As in NumPy, it may have more axes, of size 1."""
    extra = range(value.ndim - len(shape))
    return ops.expand(ops.squeeze(value, extra) if extra else value, shape)


def _chosen(condition: TensorView, new: TensorView, old: TensorView) -> TensorView:
    return ops.cast(ops.where(condition, new, old), old.dtype)


def _under_mask(tensor: TensorView, entries: list[Any], value: TensorView) -> TensorView:
    (first, mask), *others = ((n, x) for n, x in enumerate(entries) if not _is_whole(x))
    after = len(entries) - first - 1
    if others or (value.ndim > after and shape_of(value)[-after - 1] != 1):
        raise index_error(
            "a mask can only stand among whole slices, and be given one value for all its places: "
            "use where(mask, new, old) instead"
        )
    mask = ops.expand(mask, tensor.shape[first : first + mask.ndim])
    mask = ops.broadcast(mask, [True] * first + [False] * mask.ndim + [True] * after)
    value = _fitted(value, [*tensor.shape[:first], 1, *tensor.shape[tensor.ndim - after :]])
    is_new = [first < axis < tensor.ndim - after for axis in range(tensor.ndim)]
    value = (
        ops.broadcast(value, is_new) if value.ndim <= tensor.ndim else ops.squeeze(value, [first])
    )
    return _chosen(mask, value, tensor)


def _is_whole(entry: Any) -> bool:
    return isinstance(entry, slice) and entry.start is entry.stop is entry.step is None


def added_at(tensor: TensorView, key: Any, value: Any) -> TensorView:
    """Returns the tensor with the values added at the key's places, of which some may repeat."""
    add = partial(ops.scatter_reduce, reduce="sum")
    return _scattered(tensor, key, _as_tensor_like(tensor, value), add)


def _as_tensor_like(tensor: TensorView, value: Any) -> TensorView:
    given = value if isinstance(value, TensorView) else from_numbers(value, tensor.dtype)
    return ops.cast(given, tensor.dtype)


def _scattered(
    tensor: TensorView, key: Any, value: TensorView, scatter: Callable[..., TensorView]
) -> TensorView:
    places = subscript(ops.reshape(ops.iota(tensor.size), tensor.shape), key)
    flat = (ops.reshape(x, [x.size]) for x in (tensor, places, _fitted(value, places.shape)))
    return ops.reshape(scatter(*flat, dim=0), tensor.shape)


def _in_window(tensor: TensorView, entries: list[Any], value: TensorView) -> TensorView:
    indexed = [entry for entry in entries if entry is not None]
    pairs = zip(indexed, tensor.shape, strict=True)
    window = basic_view(tensor, [x if isinstance(x, slice) else _one_place(x, n) for x, n in pairs])
    value = ops.reshape(_fitted(value, basic_view(tensor, entries).shape), window.shape)
    op = ir_value(window).owner
    if window is tensor or not isinstance(op, SliceOp):
        return _chosen(ops.full(tensor.shape, True, DataType.Bool), value, tensor)
    widths = [size_value(-width) for ends in reversed(op.widths()) for width in ends]
    sizes = [1 if ends == (0, 0) else n for ends, n in zip(op.widths(), window.shape, strict=True)]
    is_inside = ops.pad(ops.full(sizes, True, DataType.Bool), widths)
    return _chosen(is_inside, ops.pad(value, widths), tensor)


def _one_place(index: Any, length: Any) -> slice:
    start = ops.where(ops.lt(index, 0), ops.add(index, length), index)
    is_valid = ops.logical_and(ops.ge(start, 0), ops.lt(start, length))
    current().require(size_of(ops.cast(is_valid, DataType.Int)), 1, 1, "the index is out of range")
    return slice(start, start + 1)
