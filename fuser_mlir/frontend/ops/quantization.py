"""Quantizes a tensor in blocks along its last axis, each with a scale of its own."""

from functools import reduce
from weakref import WeakSet

import ml_dtypes
from xdsl.ir import SSAValue

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType, storage
from fuser_mlir.frontend.ops import elementwise as math
from fuser_mlir.frontend.ops.block_scales import require_zero, reshaped, swizzled
from fuser_mlir.frontend.ops.composites import clamp
from fuser_mlir.frontend.ops.packing import halves, interleaved
from fuser_mlir.frontend.ops.reductions import max_
from fuser_mlir.frontend.ops.shapes import broadcast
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

SCALE_TYPES = {
    DataType.Float4_e2m1fn: DataType.Float8_e4m3fn,
    DataType.Float8_e4m3fn: DataType.Float8_e8m0fnu,
    DataType.Float8_e5m2: DataType.Float8_e8m0fnu,
}
"""NVFP4 and MXFP8 have these types for their values and their scales."""

PLAIN_SCALES = WeakSet[SSAValue]()
"""`nv_block_quantize` made these scales without swizzling them, which `scaled_mm` must know."""


def largest(dtype: DataType) -> float:
    return float(ml_dtypes.finfo(storage(dtype).numpy).max)


def single(value: Operand, name: str) -> Operand:
    """Returns a number, or the one element of a tensor, in Float."""
    if as_val(value).is_tensor() and shape_of(as_val(value)):
        for size in shape_of(as_val(value)):
            require_zero(size - 1, f"{name} must have one element")
        value = reshaped(as_tensor(value), [])
    return math.cast(value, DataType.Float)


def check_quantized_type(dtype: DataType) -> None:
    storage(dtype)
    if dtype not in SCALE_TYPES:
        raise FuserError(f"quantizes to {', '.join(map(str, SCALE_TYPES))}, not to {dtype}")


def quantized(
    x: TensorView, block: int, dtype: DataType, scale_type: DataType, gain: Operand | None = None
) -> tuple[TensorView, TensorView]:
    """Returns values and scales whose product is about `x * gain`."""
    check_quantized_type(dtype)
    if not as_tensor(x).ndim or not storage(x.dtype).is_float:
        raise FuserError(f"quantizes floats along an axis, not {x.dtype} of rank {x.ndim}")
    if as_int(block) < 1:
        raise FuserError(f"the size of a block must be positive, not {block}")
    *rows, length = shape_of(x)
    require_zero(length % block, f"the last axis must consist of blocks of {block} elements")
    # The halves of pairs are kept apart, so that one kernel can reduce a block and pack it.
    parts = halves(x) if dtype is DataType.Float4_e2m1fn and block % 2 == 0 else [x]
    count, width = length // block, block // len(parts)
    blocks = [reshaped(math.cast(part, DataType.Float), [*rows, count, width]) for part in parts]
    wanted = math.div(max_(reduce(math.maximum, map(math.abs_, blocks)), [-1]), largest(dtype))
    scales = _rounded(wanted if gain is None else math.mul(wanted, gain), scale_type)
    divisor = math.cast(scales, DataType.Float)
    divisor = divisor if gain is None else math.div(divisor, gain)
    divisor = broadcast(divisor, [False] * x.ndim + [True])
    quotients = [math.div(part, divisor) for part in blocks]
    if dtype is DataType.Float8_e5m2:  # the other types saturate
        quotients = [clamp(part, -largest(dtype), largest(dtype)) for part in quotients]
    values = [reshaped(math.cast(part, dtype), [*rows, count * width]) for part in quotients]
    return interleaved(values, len(rows)) if len(values) > 1 else values[0], scales


def _rounded(scales: TensorView, dtype: DataType) -> TensorView:
    """No scale becomes 0. A bare exponent is rounded up, or its block would be clipped."""
    if not storage(dtype).is_float or dtype is DataType.Float4_e2m1fn:
        raise FuserError(f"a scale cannot have the type {dtype}")
    if dtype is DataType.Float8_e8m0fnu:
        nearest = math.cast(math.cast(scales, dtype), DataType.Float)
        return math.cast(math.where(math.lt(nearest, scales), math.mul(nearest, 2), nearest), dtype)
    least = max(float(ml_dtypes.finfo(storage(dtype).numpy).smallest_subnormal), 2.0**-126)
    most = min(largest(dtype), largest(DataType.Float))
    return math.cast(clamp(scales, least, most), dtype)


def quantized_as_nvfuser(
    x: TensorView, global_scale: Operand | None, block: int, dtype: DataType
) -> tuple[TensorView, TensorView]:
    check_quantized_type(dtype)
    gain = None if global_scale is None else single(global_scale, "global_scale")
    return quantized(x, block, dtype, SCALE_TYPES[dtype], gain)


@reports_errors
def nv_block_quantize(
    input: TensorView,
    global_scale: Operand | None = None,
    swizzle_block_scales: bool = False,
    block_size: int = 16,
    dtype: DataType = DataType.Float4_e2m1fn,
) -> tuple[TensorView, TensorView]:
    """Returns values and block scales, whose product is `input * global_scale`.

    The blocks lie along the last axis. A block's scale is its largest magnitude, times any
    `global_scale`, divided by the largest value of `dtype`. A NaN makes its block's scale NaN.

    - NVFP4 has the `dtype` `Float4_e2m1fn`, usually in blocks of 16. Its scales are
      `Float8_e4m3fn`, rounded to the nearest from 2⁻⁹ to 448.
    - MXFP8 has the `dtype` `Float8_e4m3fn` or `Float8_e5m2`, usually in blocks of 32. Its scales
      are `Float8_e8m0fnu`, rounded up.

    With `swizzle_block_scales`, the scales come in the layout that cuBLAS reads: a matrix of rows
    by blocks, padded with zero bytes to tiles of 128 by 4. The tiles follow each other row by row,
    and in a tile the scale at `[r, c]` lies at `16 * (r % 32) + 4 * (r // 32) + c`.
    """
    values, scales = quantized_as_nvfuser(input, global_scale, block_size, dtype)
    if swizzle_block_scales:
        return values, swizzled(scales)
    PLAIN_SCALES.add(ir_value(scales))
    return values, scales
