"""Divides the operands of a grouped product among the groups.

Each group is padded to whole tiles of rows. The tiles are then a batch, and each takes its rows
and its matrix from where a table says, and a gather drops the padding from the result.
"""

from fuser_mlir.dialects.fuser import SlicesOp
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.ops.composites import clamp
from fuser_mlir.frontend.ops.elementwise import (
    add,
    bitwise_and,
    cast,
    ge,
    le,
    lt,
    segment_set,
    sub,
    where,
)
from fuser_mlir.frontend.ops.factories import iota
from fuser_mlir.frontend.ops.indexing import index_select
from fuser_mlir.frontend.ops.ordering import cummax, cumsum
from fuser_mlir.frontend.ops.reductions import sum_
from fuser_mlir.frontend.ops.shapes import broadcast, pad, reshape, size, squeeze
from fuser_mlir.frontend.values import (
    TensorView,
    as_tensor,
    emit,
    ir_value,
    size_value,
)
from fuser_mlir.frontend.values.emission import size_of
from fuser_mlir.frontend.values.val import Val

_TILE = 128
_INT = DataType.Int32


def check_offsets(offsets: TensorView, name: str) -> None:
    if as_tensor(offsets).ndim != 1 or offsets.dtype() not in (DataType.Int32, DataType.Int):
        raise FuserError(f"{name} must be a vector of Int32 or Int")


def _bounds(offsets: TensorView, extent: Val) -> tuple[TensorView, TensorView]:
    """Returns the starts and ends. Offsets that fall or lie outside make empty groups."""
    ends = cast(clamp(cast(offsets, DataType.Int), 0, extent), _INT)
    return cummax(pad(ends, [1, -1]), 0), cummax(ends, 0)


class GroupTiles:
    """Lists the tiles that the groups of so many rows are padded to."""

    def __init__(self, rows: Val, matrices: Val, offsets: TensorView) -> None:
        groups = size(offsets, 0)
        if (size_of(groups) - size_of(matrices)).constant:
            raise FuserError("there must be one matrix for each offset")
        starts, ends = _bounds(reshape(offsets, [matrices]), rows)
        padding = bitwise_and(sub(starts, ends), _TILE - 1)
        padded_ends = add(ends, cast(cumsum(padding, 0), _INT))
        self._count = (size_of(rows) + size_of(groups) * (_TILE - 1) + _TILE - 1) // _TILE
        tops, positions = iota(size_value(self._count), 0, _TILE, _INT), iota(rows, 0, 1, _INT)
        self._group = _before(tops, padded_ends, 1)
        is_used = lt(self._group, cast(groups, _INT))
        first_row = where(is_used, sub(tops, _before(tops, padded_ends, padding)), 0)
        self._first_row = cast(first_row, _INT)
        self._places = add(positions, _before(positions, ends, padding))

    def rows_of(self, x: TensorView) -> TensorView:
        return emit(SlicesOp.make([ir_value(x), ir_value(self._first_row)], length=_TILE))

    def matrix_of(self, x: TensorView) -> TensorView:
        return squeeze(emit(SlicesOp.make([ir_value(x), ir_value(self._group)], length=1)), [1])

    def unpadded(self, x: TensorView) -> TensorView:
        padded = reshape(x, [size_value(self._count * _TILE), size(x, 2)])
        return index_select(padded, self._places, 0)


def _before(positions: TensorView, limits: TensorView, amounts: TensorView | int) -> TensorView:
    """Adds up the amounts of the groups that end at or before each position."""
    is_past = le(broadcast(limits, [True, False]), broadcast(positions, [False, True]))
    amount = amounts if isinstance(amounts, int) else broadcast(amounts, [True, False])
    return segment_set(cast(sum_(where(is_past, amount, 0), [1]), _INT))


def own_terms(x: TensorView, y: TensorView, offsets: TensorView) -> tuple[TensorView, TensorView]:
    """Gives each group both operands, with zeros for the terms of the others."""
    starts, ends = (broadcast(bound, [False, True]) for bound in _bounds(offsets, size(x, 1)))
    terms = broadcast(iota(size(x, 1), 0, 1, _INT), [True, False])
    is_own = bitwise_and(ge(terms, starts), lt(terms, ends))
    left = where(broadcast(is_own, [False, True, False]), broadcast(x, [True, False, False]), 0)
    right = where(broadcast(is_own, [False, False, True]), broadcast(y, [True, False, False]), 0)
    return cast(left, x.dtype()), cast(right, y.dtype())
