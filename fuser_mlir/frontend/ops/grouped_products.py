"""Defines the product of groups of rows, each with its own matrix, with or without scales."""

from typing import Any

from fuser_mlir.dialects.fuser import ContractOp
from fuser_mlir.domain.axes.iter_domain import Base, IterType
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.ops.elementwise import (
    cast,
)
from fuser_mlir.frontend.ops.group_tiles import GroupTiles, check_offsets, own_terms
from fuser_mlir.frontend.ops.matrices import matmul
from fuser_mlir.frontend.ops.quantization import single
from fuser_mlir.frontend.ops.scaled_products import (
    Scaled,
    dequantized,
    results,
    scaled_sums,
    with_bias,
)
from fuser_mlir.frontend.ops.shapes import broadcast, permute, reshape, size
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values import (
    Operand,
    TensorView,
    as_tensor,
    as_val,
    emit,
    ir_value,
    shape_of,
)
from fuser_mlir.frontend.values.val import Val


def _transposed(x: TensorView) -> TensorView:
    return permute(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _by_rows(x: TensorView, matrices: TensorView, offsets: TensorView) -> TensorView:
    tiles = GroupTiles(size(x, 0), size(matrices, 0), offsets)
    operands = [ir_value(tiles.rows_of(x)), ir_value(tiles.matrix_of(matrices))]
    logical = [Base(0, 1)] * 3 + [Base(0, 1, IterType.REDUCTION)]
    sums = emit(ContractOp.make(operands, None, logical, left=(0, 1, 3), right=(0, 3, 2)))
    return tiles.unpadded(cast(sums, x.dtype()))


def _for_each_group(factor: Operand | None, groups: Val) -> Operand | None:
    """Gives a vector with a factor for each group the axes of a stack of matrices."""
    if factor is None or shape_of(as_val(factor)) in ((), (1,)):
        return None if factor is None else single(factor, "a factor")
    if as_tensor(factor).ndim != 1:
        raise FuserError("alpha and beta must be numbers, or vectors with one for each group")
    return reshape(cast(factor, DataType.Float), [groups, 1, 1])


def _scaled_by_rows(
    left: Scaled,
    right: Scaled,
    offsets: TensorView,
    factors: tuple[Operand | None, Operand | None],
    bias: TensorView | None,
) -> TensorView:
    groups = size(right.values, 0)
    tiles = GroupTiles(size(left.values, 0), groups, offsets)

    def rows_of(x: TensorView) -> TensorView:
        return broadcast(x, [True, False, False]) if shape_of(x)[0] == 1 else tiles.rows_of(x)

    def of_tiles(x: Any) -> Any:
        is_stacked = isinstance(x, TensorView) and x.ndim == 3 and shape_of(x)[0] != 1
        return tiles.matrix_of(x) if is_stacked else x

    shared = left.map(rows_of).shared, right.map(of_tiles).shared
    sums = scaled_sums(
        Scaled(tiles.rows_of(left.values), shared[0]),
        Scaled(tiles.matrix_of(right.values), shared[1]),
    )
    alpha, beta = (of_tiles(_for_each_group(factor, groups)) for factor in factors)
    if bias is not None and as_tensor(bias).ndim not in (1, 2):
        raise FuserError("the bias must be a vector, or a matrix with a row for each group")
    if bias is not None and bias.ndim == 2:
        bias = of_tiles(reshape(bias, [groups, 1, size(bias, 1)]))
    return tiles.unpadded(with_bias(sums, alpha, bias, beta))


def _scaled_by_terms(
    x: TensorView,
    y: TensorView,
    offsets: TensorView,
    scales: tuple[Operand, Operand],
    factors: tuple[Operand | None, Operand | None],
    bias: TensorView | None,
) -> TensorView:
    first, second = (
        broadcast(s, [True, False, False]) if isinstance(s, TensorView) and s.ndim == 2 else s
        for s in scales
    )
    x, y = own_terms(x, y, offsets)
    sums = scaled_sums(dequantized(x, first, 2, "scale1"), dequantized(y, second, 1, "scale2"))
    alpha, beta = (_for_each_group(factor, size(offsets, 0)) for factor in factors)
    return with_bias(sums, alpha, bias, beta)


@reports_errors
def grouped_mm(
    mat1: TensorView,
    mat2: TensorView,
    offsets: TensorView,
    scale1: Operand | None = None,
    scale2: Operand | None = None,
    alpha: Operand | None = None,
    bias: TensorView | None = None,
    beta: Operand | None = None,
    dtype: DataType = DataType.BFloat16,
    output_block_scale_size: int = 0,
    output_block_scale_dtype: DataType = DataType.BFloat16,
    output_gamma: bool = False,
) -> Any:
    """Multiplies by groups, which end at the `offsets`, as `torch._grouped_mm` does.

    The groups divide the rows of `[M, K] @ [G, K, N]`, the columns of `[G, M, K] @ [K, N]`, or the
    terms of `[M, K] @ [K, N]`, which gives `[G, M, N]`. In that last form, each group costs a whole
    product. What follows the last group is unspecified. The offsets stay on the device.

    Given scales, it has the options and the three results of `scaled_mm`. A scale has the rank of
    its matrix and is never swizzled. Where the groups divide the terms, it may have a leading axis
    of groups. `alpha` and `beta` may have an entry for each group, and `bias` a row.
    """
    ranks = as_tensor(mat1).ndim, as_tensor(mat2).ndim
    check_offsets(offsets, "offsets")
    if ranks not in ((2, 3), (3, 2), (2, 2)):
        raise FuserError(f"takes the ranks (2, 3), (3, 2) or (2, 2), not {ranks}")
    if scale1 is None or scale2 is None:
        has_defaults = dtype is DataType.BFloat16 and not (output_block_scale_size or output_gamma)
        if not has_defaults or any(x is not None for x in (scale1, scale2, alpha, bias, beta)):
            raise FuserError("the arguments after the offsets need both scale1 and scale2")
        return _unscaled(mat1, mat2, offsets)
    if ranks == (2, 2):
        total = _scaled_by_terms(mat1, mat2, offsets, (scale1, scale2), (alpha, beta), bias)
    else:
        left, right = (
            dequantized(mat1, scale1, -1, "scale1"),
            dequantized(mat2, scale2, -2, "scale2"),
        )
        if ranks == (3, 2):
            left, right = right.map(_transposed), left.map(_transposed)
        total = _scaled_by_rows(left, right, offsets, (alpha, beta), bias)
        total = _transposed(total) if ranks == (3, 2) else total
    return results(total, dtype, output_block_scale_size, output_block_scale_dtype, output_gamma)


def _unscaled(mat1: TensorView, mat2: TensorView, offsets: TensorView) -> TensorView:
    if mat1.dtype() is not mat2.dtype():
        raise FuserError(f"the matrices must have one type, not {mat1.dtype()} and {mat2.dtype()}")
    if mat2.ndim == 3:
        return _by_rows(mat1, mat2, offsets)
    if mat1.ndim == 3:
        return _transposed(_by_rows(_transposed(mat2), _transposed(mat1), offsets))
    return matmul(*own_terms(mat1, mat2, offsets))
