"""Defines the product of quantized matrices as plain math: a product of their values in Float.

That product allows TF32 and rules out the library. So `narrow-products` may give it to the tensor
cores in 8 or 16 bits, and a kernel dequantizes what they cannot take.
"""

from collections.abc import Callable
from typing import NamedTuple

from fuser_mlir.analysis.views import view_chain
from fuser_mlir.dialects.fuser import PermuteOp
from fuser_mlir.domain.symbolic.expr import Expr, ceildiv
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType, storage
from fuser_mlir.frontend.ops import elementwise as math
from fuser_mlir.frontend.ops.block_scales import require_zero, spread, unswizzled
from fuser_mlir.frontend.ops.matrices import matmul
from fuser_mlir.frontend.ops.quantization import (
    PLAIN_SCALES,
    check_quantized_type,
    largest,
    quantized,
    single,
)
from fuser_mlir.frontend.ops.reductions import max_
from fuser_mlir.frontend.ops.shapes import permute
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values import (
    Operand,
    TensorView,
    as_int,
    as_tensor,
    as_val,
    ir_value,
    shape_of,
)

Results = tuple[TensorView, TensorView | None, TensorView | None]

BLOCK_SIZES = {DataType.Float8_e4m3fn: 16, DataType.Float8_e8m0fnu: 32}
"""A swizzled scale of such a type serves this many terms."""
_BYTES = (DataType.Int8, DataType.UInt8)
_LEAST_GAMMA = 2.0**-126


class Scaled(NamedTuple):
    """Holds an operand in Float. A scale that all terms share is kept for the sums."""

    values: TensorView
    shared: Operand | None

    def map(self, function: Callable[[TensorView], TensorView]) -> "Scaled":
        """Applies a view to the values, and to a scale that has axes."""
        values, shared = self
        if isinstance(shared, TensorView) and shared.ndim:
            shared = function(shared)
        return Scaled(function(values), shared)


def dequantized(matrix: TensorView, scale: Operand, terms: int, name: str) -> Scaled:
    """The matrix is summed along its axis `terms`."""
    if as_tensor(matrix).dtype not in _BYTES and not storage(matrix.dtype).is_reduced_float:
        raise FuserError(
            f"a scaled matrix has floats of up to 16 bits or bytes, not {matrix.dtype}"
        )
    values, counts = math.cast(matrix, DataType.Float), shape_of(as_val(scale))
    if len(counts) < 2 or all(count == 1 for count in counts):
        return Scaled(values, single(scale, name))
    if len(counts) != matrix.ndim:
        raise FuserError(f"{name} must have one element, or rank {matrix.ndim} like its matrix")
    factors = spread(math.cast(scale, DataType.Float), shape_of(matrix), name)
    return (
        Scaled(values, factors) if counts[terms] == 1 else Scaled(math.mul(values, factors), None)
    )


def scaled_sums(left: Scaled, right: Scaled) -> TensorView:
    sums = matmul(left.values, right.values, tf32=True, library=False)
    for scale in (left.shared, right.shared):
        sums = sums if scale is None else math.mul(sums, scale)
    return sums


def with_bias(
    sums: TensorView, alpha: Operand | None, bias: TensorView | None, beta: Operand | None
) -> TensorView:
    if bias is None and beta is not None:
        raise FuserError("beta scales the bias, but there is none")
    sums = sums if alpha is None else math.mul(sums, alpha)
    if bias is None:
        return sums
    if as_tensor(bias).ndim > sums.ndim:
        raise FuserError(f"the bias has rank {bias.ndim}, which is more than the result has")
    addend = math.cast(bias, DataType.Float)
    return math.add(sums, addend if beta is None else math.mul(addend, beta))


def results(
    total: TensorView, dtype: DataType, block: int, scale_type: DataType, has_gamma: bool
) -> Results:
    """Returns values, block scales and a scale for all, whose product is about the total."""
    gamma = None
    if has_gamma:
        check_quantized_type(dtype)
        is_narrow = block and scale_type is DataType.Float8_e4m3fn
        reach = largest(dtype) * (largest(scale_type) if is_narrow else 1)
        gamma = math.maximum(math.div(max_(math.abs_(total)), reach), _LEAST_GAMMA)
        total = math.div(total, gamma)
    if as_int(block):
        return *quantized(total, block, dtype, scale_type), gamma
    return math.cast(total, dtype), None, gamma


def _plain(scale: Operand, rows: Expr, terms: Expr, name: str) -> TensorView | None:
    """Returns 8-bit scales as a matrix of rows by blocks, and `None` for any others."""
    if not isinstance(scale, TensorView) or scale.dtype not in BLOCK_SIZES or not scale.ndim:
        return None
    source, views = view_chain(ir_value(scale))
    if source in PLAIN_SCALES and all(isinstance(view, PermuteOp) for view in views):
        return TensorView(source)
    block = BLOCK_SIZES[scale.dtype]
    require_zero(terms % block, f"{name} serves blocks of {block} terms, which must fill a sum")
    return unswizzled(scale, [rows, ceildiv(terms, block)], name)


@reports_errors
def scaled_mm(
    mat1: TensorView,
    mat2: TensorView,
    scale1: Operand,
    scale2: Operand,
    alpha: Operand | None = None,
    bias: TensorView | None = None,
    beta: Operand | None = None,
    dtype: DataType = DataType.BFloat16,
    output_block_scale_size: int = 0,
    output_block_scale_dtype: DataType = DataType.BFloat16,
    output_gamma: bool = False,
) -> Results:
    """Computes `alpha * (mat1 * scale1) @ (mat2 * scale2) + beta * bias`.

    The matrices are `[M, K]` and `[K, N]`, and hold floats of up to 16 bits, or bytes. A scale is
    one of these:

    - A number, or a tensor with one element, which serves the whole matrix.
    - A matrix such as `[M, 1]`, `[1, N]`, `[M, K / 128]` or `[K / 128, N / 128]`. Along each axis
      it has one scale, or one for each block of a power of two.
    - A `Float8_e4m3fn` or `Float8_e8m0fnu` tensor that holds swizzled `[M, K / b]` or `[N, K / b]`,
      where b is 16 or 32 for the two types. Scales that `nv_block_quantize` makes in the same
      fusion need not be swizzled. To pass other 8-bit scales that are not, cast them to Float.

    It returns the result, its block scales and its gamma, of which the last two are `None` unless
    they are asked for. With `output_block_scale_size`, the result is quantized to `dtype` in blocks
    of its rows. With `output_gamma`, it is first divided by one number, the gamma, that makes its
    largest magnitude fill the range. The true product is then the values times the block scales
    times the gamma. The gamma is applied by a later kernel, and another small one swizzles the
    scales.
    """
    if (ranks := (as_tensor(mat1).ndim, as_tensor(mat2).ndim)) != (2, 2):
        raise FuserError(f"takes two matrices, not the ranks {ranks}")
    (rows, terms), (other, columns) = shape_of(mat1), shape_of(mat2)
    require_zero(terms - other, "mat1 must have as many columns as mat2 has rows")
    first, second = _plain(scale1, rows, terms, "scale1"), _plain(scale2, columns, terms, "scale2")
    sums = scaled_sums(
        dequantized(mat1, scale1 if first is None else first, 1, "scale1"),
        dequantized(mat2, scale2 if second is None else permute(second, [1, 0]), 0, "scale2"),
    )
    alpha, beta = (
        None if factor is None else single(factor, name)
        for factor, name in ((alpha, "alpha"), (beta, "beta"))
    )
    total = with_bias(sums, alpha, bias, beta)
    return results(total, dtype, output_block_scale_size, output_block_scale_dtype, output_gamma)
