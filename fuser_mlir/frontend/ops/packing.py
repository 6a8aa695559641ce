"""Inputs and outputs hold 4-bit floats in pairs. Within a fusion each is an element of its own."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import BitcastOp, CatOp, ReshapeOp, type_of
from fuser_mlir.domain.symbolic.expr import expr
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.ops.block_scales import require_zero, reshaped
from fuser_mlir.frontend.ops.elementwise import bitwise_left_shift, bitwise_or, bitwise_right_shift
from fuser_mlir.frontend.ops.shapes import broadcast, cat, slice_, squeeze
from fuser_mlir.frontend.recording import current
from fuser_mlir.frontend.values import TensorView, as_int, emit, ir_value, shape_of
from fuser_mlir.frontend.values.descriptors import memory_order


def shape_of_pairs(
    shape: Sequence[int], stride_order: Sequence[int], dtype: DataType
) -> tuple[list[int], int]:
    """Returns the shape of an input in bytes, and the axis along which the pairs lie."""
    sizes = [as_int(size) for size in shape]
    if not sizes:
        raise FuserError("an input of 4-bit floats needs an axis for their pairs")
    axis = memory_order(stride_order, len(sizes))[-1]
    if dtype is DataType.Float4_e2m1fn and sizes[axis] > 0:
        problem = f"4-bit floats are stored in pairs, so the size of axis {axis} must be even"
        require_zero(expr(sizes[axis] % 2), problem)
        sizes[axis] //= 2
    return sizes, axis


def unpacked(pairs: SSAValue, axis: int) -> TensorView:
    codes = emit(BitcastOp.make([pairs], DType.U8))
    codes = interleaved([codes, bitwise_right_shift(codes, 4)], axis)
    return emit(BitcastOp.make([ir_value(codes)], DType.F4E2M1))


def packed(values: TensorView) -> SSAValue:
    """Pairs the neighbours along the last axis."""
    if not values.ndim:
        raise FuserError("an output of 4-bit floats needs an axis for their pairs")
    problem = "4-bit floats are stored in pairs, so the last size must be even"
    require_zero(shape_of(values)[-1] % 2, problem)
    low, high = (emit(BitcastOp.make([ir_value(half)], DType.U8)) for half in halves(values))
    pairs = ir_value(bitwise_or(low, bitwise_left_shift(high, 4)), DataType.UInt8)
    return current().add(BitcastOp.make([pairs], DType.F4E2M1X2)).result


def interleaved(halves: Sequence[TensorView], axis: int) -> TensorView:
    shape = list(shape_of(halves[0]))
    flags = [dim == axis + 1 for dim in range(len(shape) + 1)]
    shape[axis] *= 2
    return reshaped(cat([broadcast(half, flags) for half in halves], axis + 1), shape)


def halves(x: TensorView) -> list[TensorView]:
    """Returns the even and the odd elements along the last axis. It undoes `interleaved`."""
    *rows, length = shape_of(x)
    op = ir_value(x).owner
    joined = op.operands[0].owner if isinstance(op, ReshapeOp) else None
    if isinstance(joined, CatOp) and joined.axis.data == x.ndim and len(joined.operands) == 2:
        if all(type_of(piece).shape == (*rows, length // 2, 1) for piece in joined.operands):
            return [squeeze(TensorView(piece), [-1]) for piece in joined.operands]
    pairs = reshaped(x, [*rows, length // 2, 2])
    stops = pairs.shape()[:-1]
    return [squeeze(slice_(pairs, [0] * x.ndim + [n], [*stops, n + 1]), [-1]) for n in (0, 1)]
