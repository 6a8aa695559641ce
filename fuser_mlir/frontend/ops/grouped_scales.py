"""Defines nvFuser's ops on groups of rows whose swizzled block scales each start a new tile."""

from fuser_mlir.domain.symbolic.expr import Expr, ceildiv, product
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.ops import elementwise as math
from fuser_mlir.frontend.ops.block_scales import (
    TILE_COLUMNS,
    TILE_ROWS,
    reshaped,
    swizzled,
    unswizzled,
)
from fuser_mlir.frontend.ops.factories import iota
from fuser_mlir.frontend.ops.group_tiles import check_offsets
from fuser_mlir.frontend.ops.grouped_products import grouped_mm
from fuser_mlir.frontend.ops.indexing import index_select, select
from fuser_mlir.frontend.ops.quantization import quantized_as_nvfuser
from fuser_mlir.frontend.ops.reductions import sum_
from fuser_mlir.frontend.ops.scaled_products import BLOCK_SIZES
from fuser_mlir.frontend.ops.shapes import broadcast, pad, permute
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values import Operand, TensorView, as_tensor, shape_of, size_value


def _places(rows: Expr, own: TensorView, other: TensorView) -> tuple[TensorView, TensorView]:
    """Returns each row's group, and its place if the groups start at `other` and not at `own`."""
    own, other = (math.cast(offsets, DataType.Int) for offsets in (own, other))
    other, positions = reshaped(other, shape_of(own)), iota(size_value(rows), 0, 1, DataType.Int)
    has_begun = math.le(broadcast(own, [True, False]), broadcast(positions, [False, True]))
    group = math.maximum(math.sub(sum_(has_begun, [1]), 1), 0)
    return group, math.add(positions, index_select(math.sub(other, own), group, 0))


def _grouped_layout(scales: TensorView, starts: TensorView, tile_starts: TensorView) -> TensorView:
    if as_tensor(scales).ndim != 2:
        raise FuserError(f"takes a matrix, not a tensor of rank {scales.ndim}")
    check_offsets(starts, "input_offsets")
    check_offsets(tile_starts, "output_offsets")
    (rows, _), (groups,) = shape_of(scales), shape_of(starts)
    padded = (rows + groups * (TILE_ROWS - 1)) // TILE_ROWS * TILE_ROWS
    group, source = _places(padded, tile_starts, starts)
    ends = pad(math.cast(starts, DataType.Int), [-1, 1], size_value(rows))
    is_used = math.lt(source, index_select(ends, group, 0))
    moved = index_select(
        pad(scales, [0, 0, 0, 1]), math.where(is_used, source, size_value(rows)), 0
    )
    return swizzled(moved)


@reports_errors
def preprocess_grouped_matmul_input_sf(
    input: TensorView, input_offsets: TensorView, output_offsets: TensorView
) -> TensorView:
    """Moves each group of rows from its input offset to its output offset, and swizzles them."""
    return _grouped_layout(input, input_offsets, output_offsets)


@reports_errors
def nv_grouped_block_quantize(
    input: TensorView,
    input_offsets: TensorView,
    output_offsets: TensorView,
    global_scale: Operand | None = None,
    block_size: int = 16,
    dtype: DataType = DataType.Float4_e2m1fn,
) -> tuple[TensorView, TensorView]:
    """Is `nv_block_quantize`, and then `preprocess_grouped_matmul_input_sf` on its scales."""
    values, scales = quantized_as_nvfuser(input, global_scale, block_size, dtype)
    return values, _grouped_layout(scales, input_offsets, output_offsets)


@reports_errors
def cutlass_nvfp4_grouped_mm(
    mat1: TensorView,
    mat2: TensorView,
    scale1: TensorView,
    scale2: TensorView,
    alpha: TensorView,
    problem_sizes: TensorView,
    expert_offsets: TensorView,
    sf_offsets: TensorView,
    dtype: DataType = DataType.BFloat16,
) -> TensorView:
    """Multiplies `[M, K]` by `[G, K, N]` with swizzled scales.

    Group g has `problem_sizes[g, 0]` rows, which start at `expert_offsets[g]`. Their scales start a
    new tile, at the row `sf_offsets[g]`. `preprocess_grouped_matmul_input_sf` and
    `nv_grouped_block_quantize` make such scales. The offsets of all three ops are where the groups
    start, and must not fall.
    """
    if (ranks := tuple(as_tensor(x).ndim for x in (mat1, mat2, problem_sizes))) != (2, 3, 2):
        raise FuserError(f"mat1, mat2 and problem_sizes must have the ranks (2, 3, 2), not {ranks}")
    if as_tensor(scale1).dtype not in BLOCK_SIZES or as_tensor(scale2).dtype is not scale1.dtype:
        raise FuserError(f"the scales must both be {' or '.join(map(str, BLOCK_SIZES))}")
    check_offsets(expert_offsets, "expert_offsets")
    check_offsets(sf_offsets, "sf_offsets")
    (rows, terms), (groups, _, columns) = shape_of(mat1), shape_of(mat2)
    blocks = terms // BLOCK_SIZES[scale1.dtype]
    stored_rows = product(shape_of(scale1)) // (ceildiv(blocks, TILE_COLUMNS) * TILE_COLUMNS)
    first = unswizzled(scale1, [stored_rows, blocks], "scale1")
    group, places = _places(rows, expert_offsets, sf_offsets)
    counts = reshaped(select(problem_sizes, 0, 1), shape_of(expert_offsets))
    ends = math.add(expert_offsets, counts)
    is_used = math.lt(iota(size_value(rows), 0, 1, DataType.Int), index_select(ends, group, 0))
    first = index_select(first, math.where(is_used, places, 0), 0)
    second = permute(unswizzled(scale2, [groups, columns, blocks], "scale2"), [0, 2, 1])
    next_starts = pad(math.cast(expert_offsets, DataType.Int), [-1, 1], size_value(rows))
    return grouped_mm(mat1, mat2, next_starts, first, second, alpha, dtype=dtype)[0]
