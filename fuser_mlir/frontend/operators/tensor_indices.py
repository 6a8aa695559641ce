"""Picks elements by tensors of integers that broadcast against each other, as `x[i, j]` does."""

from collections.abc import Mapping, Sequence
from typing import Any

from fuser_mlir.dialects.fuser import IotaOp
from fuser_mlir.domain.symbolic.expr import product
from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType, category
from fuser_mlir.frontend.recording import is_traced, user_location
from fuser_mlir.frontend.values import TensorView, Val, as_val, ir_value, shape_of, size_value
from fuser_mlir.frontend.values.result_types import common_type

_MAX_NUMBERS = 256


def from_numbers(nested: Any, data_type: DataType | None = None) -> TensorView:
    """Makes a tensor of a few scalars, in lists that may be nested."""
    leaves = [nested]
    shape: list[int] = []
    while leaves and all(isinstance(item, list | tuple | range) for item in leaves):
        if len(lengths := set(map(len, leaves))) > 1 or len(leaves) * max(lengths) > _MAX_NUMBERS:
            raise FuserError(
                f"a list must be rectangular and hold at most {_MAX_NUMBERS} numbers: pass a "
                "larger one as an array",
                user_location(),
            )
        shape, leaves = [*shape, *lengths], [leaf for item in leaves for leaf in item]
    values = list(map(as_val, leaves))
    dtype = data_type or (common_type(values) if values else DataType.Int)
    if len(values) < 2:
        result = ops.full(shape, values[0] if values else 0, dtype)
    else:
        result = ops.reshape(ops.cat([ops.full([1], value, dtype) for value in values]), shape)
    result._is_weak = (
        data_type is None
        and is_traced()
        and all(v._is_weak for v in values)
        and category(dtype) >= Category.FLOAT
    )
    return result


def gather_at(tensor: TensorView, indices: Mapping[int, TensorView], place: int) -> TensorView:
    """Replaces the indexed axes by those of the indices, which start at the axis `place`."""
    for index in indices.values():
        if category(index.dtype) is not Category.INTEGER:
            raise FuserError(
                f"indexing: an index holds integers, not {index.dtype}", user_location()
            )
    others = [axis for axis in range(tensor.ndim) if axis not in indices]
    order = [*others[:place], *indices, *others[place:]]
    x = tensor if order == sorted(order) else ops.permute(tensor, order)
    lengths, after = [tensor.size(axis) for axis in indices], len(others) - place
    if (picks := _pick_from_each_row(lengths, [*indices.values()])) is not None:
        picks = ops.broadcast(picks, [axis != place for axis in range(x.ndim)])
        return ops.squeeze(ops.take_along_axis(x, picks, place + 1), [place + 1])
    index = _flat_index(lengths, [*indices.values()])
    if len(indices) > 1:
        merged = size_value(product(shape_of(tensor)[axis] for axis in indices))
        x = ops.reshape(x, [*x.shape[:place], merged, *x.shape[place + len(indices) :]])
    rank = max(index.ndim, 1)
    if rank > 1:
        x = ops.broadcast(x, [False] * place + [True] * (rank - 1) + [False] * (1 + after))
    spread = ops.broadcast(
        index, [True] * (place + rank - index.ndim) + [False] * index.ndim + [True] * after
    )
    result = ops.take_along_axis(x, spread, place + rank - 1)
    return result if index.ndim else ops.squeeze(result, [place])


def _pick_from_each_row(lengths: Sequence[Val], indices: list[TensorView]) -> TensorView | None:
    """Returns the second index of `x[arange(len(x)), picks]`, which needs no scatter to undo."""
    if len(indices) != 2 or indices[1].ndim != 1 or not is_traced():
        return None
    rows, picks = indices
    if not isinstance(ir_value(rows).owner, IotaOp) or rows.size(0) != lengths[0]:
        return None
    return ops.expand(picks, [lengths[0]])


def _flat_index(lengths: Sequence[Val], indices: list[TensorView]) -> TensorView:
    """Counts in row-major order. If any index is out of range, then so is the result."""
    if len(indices) == 1:
        return indices[0]
    flat: Any = 0
    is_valid: Any = True
    count: Any = 1
    for length, given in zip(lengths, indices, strict=True):
        index = ops.cast(given, DataType.Int)
        index = ops.where(index < 0, index + length, index)
        flat, count = flat * length + index, count * length
        is_valid = is_valid & (index >= 0) & (index < length)
    return ops.where(is_valid, flat, count)
