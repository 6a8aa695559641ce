"""Ops that read a tensor at the positions in another."""

from fuser_mlir.dialects.fuser import GatherOp
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.ops.shapes import broadcast, slice_
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values import TensorView, as_tensor, axis_of, emit, ir_value, shape_of


@reports_errors
def take_along_axis(arg: TensorView, index: TensorView, dim: int) -> TensorView:
    values = [ir_value(as_tensor(arg)), ir_value(as_tensor(index))]
    return emit(GatherOp.make(values, axis=axis_of(dim, arg.ndim)), arg.dtype())


@reports_errors
def gather(arg: TensorView, index: TensorView, dim: int) -> TensorView:
    """The result has the shape of `index`, which may be smaller than `arg` along the other axes."""
    if as_tensor(arg).ndim != as_tensor(index).ndim:
        raise FuserError(f"the index must have the tensor's rank {arg.ndim}, not {index.ndim}")
    axis = axis_of(dim, arg.ndim)
    if any(
        a != b
        for d, (a, b) in enumerate(zip(shape_of(arg), shape_of(index), strict=True))
        if d != axis
    ):
        stops = [arg.size(d) if d == axis else index.size(d) for d in range(arg.ndim)]
        arg = slice_(arg, [0] * arg.ndim, stops, manual_normalization=True)
    return take_along_axis(arg, index, axis)


@reports_errors
def index_select(arg: TensorView, index: TensorView, dim: int) -> TensorView:
    axis = axis_of(dim, as_tensor(arg).ndim)
    if as_tensor(index).ndim <= 1 and index.ndim != arg.ndim:
        index = broadcast(index, [d != axis or not index.ndim for d in range(arg.ndim)])
    if index.ndim != arg.ndim or any(
        size != 1 for d, size in enumerate(shape_of(index)) if d != axis
    ):
        raise FuserError("the index must have rank 0 or 1, or be a broadcast along all other axes")
    return take_along_axis(arg, index, axis)
