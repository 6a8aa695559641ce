"""Defines the product of groups of rows, each with its own matrix.

Each group is padded to whole tiles of rows. The tiles are then a batch, and each takes its rows
and its matrix from where a table says, and a gather drops the padding from the result.
"""

from fuser_mlir.dialects.fuser import ContractOp, SlicesOp
from fuser_mlir.domain.axes.iter_domain import Base, IterType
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
from fuser_mlir.frontend.ops.matrices import matmul
from fuser_mlir.frontend.ops.ordering import cummax, cumsum
from fuser_mlir.frontend.ops.reductions import sum_
from fuser_mlir.frontend.ops.shapes import broadcast, pad, permute, reshape, size, squeeze
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values import TensorView, as_tensor, emit, ir_value, size_value
from fuser_mlir.frontend.values.emission import size_of
from fuser_mlir.frontend.values.val import Val

_TILE = 128
_INT = DataType.Int32


def grouped_product(mat1: TensorView, mat2: TensorView, offsets: TensorView) -> TensorView:
    ranks = as_tensor(mat1).ndim, as_tensor(mat2).ndim
    if as_tensor(offsets).ndim != 1 or offsets.dtype() not in (DataType.Int32, DataType.Int):
        raise FuserError("offsets must be a vector of Int32 or Int")
    if mat1.dtype() is not mat2.dtype():
        raise FuserError(f"the matrices must have one type, not {mat1.dtype()} and {mat2.dtype()}")
    match ranks:
        case 2, 3:
            return _by_rows(mat1, mat2, offsets)
        case 3, 2:
            return permute(
                _by_rows(permute(mat2, [1, 0]), permute(mat1, [0, 2, 1]), offsets), [1, 0]
            )
        case 2, 2:
            return _by_terms(mat1, mat2, offsets)
    raise FuserError(f"takes two matrices, or one and a tensor of rank 3, not the ranks {ranks}")


def _bounds(offsets: TensorView, extent: Val) -> tuple[TensorView, TensorView]:
    """Returns the starts and ends. Offsets that fall or lie outside make empty groups."""
    ends = cast(clamp(cast(offsets, DataType.Int), 0, extent), _INT)
    return cummax(pad(ends, [1, -1]), 0), cummax(ends, 0)


def _by_rows(x: TensorView, matrices: TensorView, offsets: TensorView) -> TensorView:
    rows, groups = size(x, 0), size(offsets, 0)
    if (size_of(groups) - size_of(size(matrices, 0))).constant:
        raise FuserError("there must be one matrix for each offset")
    starts, ends = _bounds(reshape(offsets, [size(matrices, 0)]), rows)
    padding = bitwise_and(sub(starts, ends), _TILE - 1)
    padded_ends = add(ends, cast(cumsum(padding, 0), _INT))

    def before(positions: TensorView, limits: TensorView, amounts: TensorView | int) -> TensorView:
        """Adds up the amounts of the groups that end at or before each position."""
        is_past = le(broadcast(limits, [True, False]), broadcast(positions, [False, True]))
        amount = amounts if isinstance(amounts, int) else broadcast(amounts, [True, False])
        return segment_set(cast(sum_(where(is_past, amount, 0), [1]), _INT))

    tiles = size_value((size_of(rows) + size_of(groups) * (_TILE - 1) + _TILE - 1) // _TILE)
    tops, positions = iota(tiles, 0, _TILE, _INT), iota(rows, 0, 1, _INT)
    group = before(tops, padded_ends, 1)
    is_used = lt(group, cast(groups, _INT))
    first_row = where(is_used, sub(tops, before(tops, padded_ends, padding)), 0)
    left = ir_value(
        emit(SlicesOp.make([ir_value(x), ir_value(cast(first_row, _INT))], length=_TILE))
    )
    right = ir_value(
        squeeze(emit(SlicesOp.make([ir_value(matrices), ir_value(group)], length=1)), [1])
    )
    logical = [Base(0, 1)] * 3 + [Base(0, 1, IterType.REDUCTION)]
    sums = emit(ContractOp.make([left, right], None, logical, left=(0, 1, 3), right=(0, 3, 2)))
    padded = reshape(cast(sums, x.dtype()), [size_value(size_of(tiles) * _TILE), size(matrices, 2)])
    return index_select(padded, add(positions, before(positions, ends, padding)), 0)


def _by_terms(x: TensorView, y: TensorView, offsets: TensorView) -> TensorView:
    starts, ends = (broadcast(bound, [False, True]) for bound in _bounds(offsets, size(x, 1)))
    terms = broadcast(iota(size(x, 1), 0, 1, _INT), [True, False])
    is_own = bitwise_and(ge(terms, starts), lt(terms, ends))
    left = where(broadcast(is_own, [False, True, False]), broadcast(x, [True, False, False]), 0)
    right = where(broadcast(is_own, [False, False, True]), broadcast(y, [True, False, False]), 0)
    return matmul(cast(left, x.dtype()), cast(right, x.dtype()))


@reports_errors
def grouped_mm(mat1: TensorView, mat2: TensorView, offsets: TensorView) -> TensorView:
    """Multiplies by groups, which end at the `offsets`, as `torch._grouped_mm` does.

    The groups divide the rows of `[M, K] @ [G, K, N]`, the columns of `[G, M, K] @ [K, N]`, or the
    terms of `[M, K] @ [K, N]`, which gives `[G, M, N]`. What follows the last group is unspecified.
    """
    return grouped_product(mat1, mat2, offsets)
