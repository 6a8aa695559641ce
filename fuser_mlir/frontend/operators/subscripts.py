"""Translates `tensor[...]`, which is NumPy's indexing, into the builder's ops."""

from typing import Any

from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType, category
from fuser_mlir.frontend.operators.tensor_indices import from_numbers, gather_at
from fuser_mlir.frontend.recording import current, is_torch_call, user_location
from fuser_mlir.frontend.values import Size, TensorView, Val, as_val, size_of
from fuser_mlir.frontend.values.argument_checks import wrong_type
from fuser_mlir.runtime.arrays.kinds import kind_of


def subscript(tensor: TensorView, key: Any) -> TensorView:
    entries = entries_of(key, tensor.ndim)
    if any(is_mask(entry) for entry in entries):
        raise index_error(
            "a mask would give a shape that depends on the data: use where(mask, x, 0) instead"
        )
    has_tensors = any(isinstance(entry, TensorView) for entry in entries)
    result, tracer = (_by_tensors if has_tensors else basic_view)(tensor, entries), current().tracer
    return result if tracer is None or result is tensor else tracer.subscripted(result, tensor, key)


def is_mask(entry: Any) -> bool:
    return isinstance(entry, TensorView) and entry.dtype is DataType.Bool


def _by_tensors(tensor: TensorView, entries: list[Any]) -> TensorView:
    """The axes of the indices stand where those stood, or first if a slice lies between them.

    NumPy counts an integer among those indices, and torch does not.
    """
    is_index = [isinstance(entry, TensorView) for entry in entries]
    is_integer = [not isinstance(entry, TensorView | slice | None) for entry in entries]
    counted = [not (is_torch_call() and integer) for integer in is_integer]
    marks = [a or b for a, b, c in zip(is_index, is_integer, counted, strict=True) if c]
    are_adjacent = all(marks[marks.index(True) :][: sum(marks)])
    view = basic_view(tensor, [slice(None) if isinstance(x, TensorView) else x for x in entries])
    remaining = [x for x, integer in zip(entries, is_integer, strict=True) if not integer]
    indices = {axis: x for axis, x in enumerate(remaining) if isinstance(x, TensorView)}
    return gather_at(view, indices, min(indices) if are_adjacent else 0)


def basic_view(tensor: TensorView, entries: list[Any]) -> TensorView:
    indexed = [entry for entry in entries if entry is not None]
    if backward := [axis for axis, entry in enumerate(indexed) if _runs_backward(entry)]:
        tensor = ops.flip(tensor, backward)
        indexed = [_mirrored(entry) if _runs_backward(entry) else entry for entry in indexed]
    if any(isinstance(entry, slice) and not _is_full_slice(entry) for entry in indexed):
        bounds = [
            _bounds(entry if isinstance(entry, slice) else slice(None), size)
            for entry, size in zip(indexed, tensor.shape, strict=True)
        ]
        starts, stops, steps = zip(*bounds, strict=True)
        tensor = ops.slice(tensor, starts, stops, steps)
    for axis, entry in reversed(list(enumerate(indexed))):
        if not isinstance(entry, slice):
            tensor = ops.select(tensor, _integer(entry), axis)
    is_new = [entry is None for entry in entries if entry is None or isinstance(entry, slice)]
    return ops.broadcast(tensor, is_new) if any(is_new) else tensor


def entries_of(key: Any, rank: int) -> list[Any]:
    """Expands the ellipsis, so that each axis has an entry. `None` still marks a new axis.

    A list becomes a tensor. A mask is the one entry of all the axes that it covers.
    """
    given = key if isinstance(key, tuple) else (key,)
    entries = [from_numbers(x) if isinstance(x, list | tuple | range) else x for x in given]
    gaps = [position for position, entry in enumerate(entries) if entry is ...]
    if len(gaps) > 1:
        raise index_error("there can be only one ellipsis")
    count = sum(x.ndim if is_mask(x) else x is not None and x is not ... for x in entries)
    if count > rank:
        raise index_error(f"{count} indices are too many for rank {rank}")
    gap = gaps[0] if gaps else len(entries)
    return [*entries[:gap], *[slice(None)] * (rank - count), *entries[gap + 1 :]]


def _is_full_slice(entry: slice) -> bool:
    return entry.start is None and entry.stop is None and entry.step is None


def _runs_backward(entry: Any) -> bool:
    """A step that is known only at run time must be positive."""
    has_step = isinstance(entry, slice) and entry.step is not None
    return has_step and _is_negative(_integer(entry.step))


def _mirrored(entry: slice) -> slice:
    """Returns the slice that picks the same elements from the flipped axis."""
    start, stop = (None if at is None else -1 - _integer(at) for at in (entry.start, entry.stop))
    return slice(start, stop, None if size_of(entry.step) == -1 else -entry.step)


def _bounds(entry: slice, size: Val) -> tuple[Size, Size, Size]:
    """Returns the start, the stop and the step of a slice.

    `ops.slice` clips them, and counts from the end if a run-time bound is negative.
    """

    def wrap_negative(given: Any, default: Size) -> Size:
        if given is None:
            return default
        bound = _integer(given)
        return ops.maximum(size + bound, 0) if _is_negative(bound) else bound

    start, stop = wrap_negative(entry.start, 0), wrap_negative(entry.stop, size)
    if ((size_of(stop) - size_of(start)).constant or 0) < 0:
        # The slice is empty, unless the stop counts from the end and the start does not.
        stop = ops.where(ops.lt(stop, 0), ops.maximum(size + stop, 0), start)
    return start, stop, 1 if entry.step is None else _integer(entry.step)


def _integer(entry: Any) -> Size:
    try:
        value = as_val(entry)
    except TypeError:
        value = None
    if value is None or value.is_tensor() or category(value.dtype) is not Category.INTEGER:
        if kind_of(entry):
            raise wrong_type("an index", entry)
        what = "a tensor" if isinstance(entry, TensorView) else f"a {type(entry).__name__}"
        raise index_error(
            f"expected integers, slices of integers, tensors, None or ..., not {what}"
        )
    return entry


def _is_negative(size: Size) -> bool:
    return (size_of(size).constant or 0) < 0


def index_error(problem: str) -> FuserError:
    return FuserError(f"indexing: {problem}", user_location())
