"""Translates `tensor[key] = value` into the ops that build the whole new tensor."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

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
from fuser_mlir.frontend.ops.windows import positions
from fuser_mlir.frontend.recording import current
from fuser_mlir.frontend.values import TensorView, ir_value, shape_of, size_of, size_value


class Block(NamedTuple):
    """These are the only elements that an assignment changes, as `fuser.update_at` takes them."""

    values: TensorView
    places: dict[int, TensorView]


def assignment(tensor: TensorView, key: Any, value: Any) -> tuple[TensorView, Block | None]:
    """Returns the new tensor and, if the key picks one block of it, that block.

    Of several values for one place the last wins.
    """
    entries, new, block = entries_of(key, tensor.ndim), _as_tensor_like(tensor, value), None
    if any(map(is_mask, entries)):
        result = _under_mask(tensor, entries, new)
    elif any(map(_is_scattered, entries)):
        result = _scattered(tensor, tuple(entries), new, ops.scatter)
    else:
        result, block = _in_block(tensor, entries, new)
    result._is_weak = tensor._is_weak
    return result, block


def assigned(tensor: TensorView, key: Any, value: Any) -> TensorView:
    return assignment(tensor, key, value)[0]


def added_at(tensor: TensorView, key: Any, value: Any) -> TensorView:
    """Returns the tensor with the values added at the key's places, of which some may repeat."""
    add = partial(ops.scatter_reduce, reduce="sum")
    return _scattered(tensor, key, _as_tensor_like(tensor, value), add)


def _as_tensor_like(tensor: TensorView, value: Any) -> TensorView:
    given = value if isinstance(value, TensorView) else from_numbers(value, tensor.dtype)
    return ops.cast(given, tensor.dtype)


def _fitted(value: TensorView, shape: list[Any]) -> TensorView:
    """Broadcasts a value to a shape. As in NumPy, it may have more axes, of size 1."""
    extra = range(value.ndim - len(shape))
    return ops.expand(ops.squeeze(value, extra) if extra else value, shape)


def _chosen(condition: TensorView, new: TensorView, old: TensorView) -> TensorView:
    return ops.cast(ops.where(condition, new, old), old.dtype)


def _is_whole(entry: Any) -> bool:
    return isinstance(entry, slice) and entry.start is entry.stop is entry.step is None


def _is_scattered(entry: Any) -> bool:
    if isinstance(entry, slice):
        return entry.step is not None
    return isinstance(entry, TensorView) and entry.ndim > 0


def _under_mask(tensor: TensorView, entries: list[Any], value: TensorView) -> TensorView:
    (first, mask), *others = ((n, x) for n, x in enumerate(entries) if not _is_whole(x))
    after = len(entries) - first - 1
    if others or (value.ndim > after and shape_of(value)[-after - 1] != 1):
        raise index_error(
            "a mask can only stand among whole slices, and be given one value for all its places: "
            "use where(mask, new, old) instead"
        )
    outer, inner = tensor.shape[:first], tensor.shape[tensor.ndim - after :]
    value = ops.reshape(_fitted(value, [*outer, 1, *inner]), [*outer, *[1] * mask.ndim, *inner])
    mask = ops.expand(mask, tensor.shape[first : first + mask.ndim])
    mask = ops.broadcast(mask, [True] * first + [False] * mask.ndim + [True] * after)
    return _chosen(mask, value, tensor)


def _scattered(
    tensor: TensorView, key: Any, value: TensorView, scatter: Callable[..., TensorView]
) -> TensorView:
    places = subscript(ops.reshape(ops.iota(tensor.size), tensor.shape), key)
    flat = (ops.reshape(x, [x.size]) for x in (tensor, places, _fitted(value, places.shape)))
    return ops.reshape(scatter(*flat, dim=0), tensor.shape)


def _in_block(
    tensor: TensorView, entries: list[Any], value: TensorView
) -> tuple[TensorView, Block | None]:
    """Assigns by slices without a step, and by single positions."""
    indexed, rank = [entry for entry in entries if entry is not None], tensor.ndim
    single = {axis: x for axis, x in enumerate(indexed) if not isinstance(x, slice)}
    window = basic_view(tensor, [x if isinstance(x, slice) else slice(None) for x in indexed])
    sizes = iter(size for axis, size in enumerate(window.shape) if axis not in single)
    shape = [1 if x is None else next(sizes) for x in entries if isinstance(x, slice | None)]
    block = [1 if axis in single else size for axis, size in enumerate(window.shape)]
    values = ops.reshape(_fitted(value, shape), block)
    places = {axis: _checked_place(tensor, axis, index) for axis, index in single.items()}
    tests = [positions(shape_of(tensor)[axis], axis, rank) == at for axis, at in places.items()]
    padded, op = values, ir_value(window).owner
    if window is not tensor and isinstance(op, SliceOp):
        padded = ops.pad(values, [size_value(-n) for ends in reversed(op.widths()) for n in ends])
        for axis in (axis for axis, ends in enumerate(op.widths()) if ends != (0, 0)):
            start, stop = size_value(op.start.data[axis]), size_value(op.stop.data[axis])
            at = positions(shape_of(tensor)[axis], axis, rank)
            tests.append((at >= start) & (at < stop))
            places[axis] = positions(shape_of(window)[axis], axis, rank) + start
    is_inside = reduce(ops.bitwise_and, tests or [ops.full([], True, DataType.Bool)])
    return _chosen(is_inside, padded, tensor), Block(values, places) if places else None


def _checked_place(tensor: TensorView, axis: int, index: Any) -> TensorView:
    """Returns a position with the tensor's rank. One out of range is an error, and becomes -1."""
    length = tensor.size(axis)
    checked = ops.iota(length)[index]
    wide = ops.cast(index, DataType.Int)
    place = ops.where(wide < 0, wide + length, wide)
    if isinstance(index, TensorView):
        return ops.broadcast(ops.where(checked == place, checked, -1), [True] * tensor.ndim)
    is_valid = ops.cast((place >= 0) & (place < length), DataType.Int)
    current().require(size_of(is_valid), 1, 1, "the index is out of range")
    return ops.full([1] * tensor.ndim, place, DataType.Int)
