"""Scans, sorting and top-k depend on the order of the elements along an axis."""

from collections.abc import Callable
from typing import Any

from fuser_mlir.dialects.fuser import ArgsortOp, ScanOp
from fuser_mlir.dialects.fuser.tensor_op import sized_axes
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.frontend.ops.elementwise import add, cast, checked_cast, maximum, minimum, mul
from fuser_mlir.frontend.ops.indexing import take_along_axis
from fuser_mlir.frontend.ops.shapes import broadcast, reshape, squeeze
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values import (
    Operand,
    Size,
    TensorView,
    as_tensor,
    axis_of,
    emit,
    ir_value,
    shape_of,
    size_of,
)
from fuser_mlir.frontend.values.result_types import for_math


@reports_errors
def cumsum(arg: TensorView, dim: int, init: Operand | None = None) -> TensorView:
    """Returns the running sum, starting from `init`."""
    return _scan("add", add, arg, dim, init)


@reports_errors
def cumprod(arg: TensorView, dim: int, init: Operand | None = None) -> TensorView:
    """Returns the running product, starting from `init`."""
    return _scan("mul", mul, arg, dim, init)


@reports_errors
def cummax(arg: TensorView, dim: int, init: Operand | None = None) -> TensorView:
    """Returns the running maximum, starting from `init`. From a NaN on it is NaN."""
    return _scan("max", maximum, arg, dim, init)


@reports_errors
def cummin(arg: TensorView, dim: int, init: Operand | None = None) -> TensorView:
    """Returns the running minimum, starting from `init`. From a NaN on it is NaN."""
    return _scan("min", minimum, arg, dim, init)


@reports_errors
def argsort(
    arg: TensorView, dim: int, descending: bool = False, stable: bool = False
) -> TensorView:
    """Returns the indices that sort along `dim`, with NaN as the largest value.

    It is always stable.
    """
    if not as_tensor(arg).ndim:
        return squeeze(argsort(_as_vector(arg), dim), [0])
    return _sorted_indices(arg, axis_of(dim, arg.ndim), None, bool(descending))


@reports_errors
def topk(
    arg: TensorView, k: Size, dim: int = -1, largest: bool = True, sorted: bool = False
) -> tuple[TensorView, TensorView]:
    """Returns the `k` largest or smallest values and their indices. They always come sorted."""
    if not as_tensor(arg).ndim:
        values, indices = topk(_as_vector(arg), k, dim)
        return reshape(values, []), reshape(indices, [])
    indices = _sorted_indices(arg, axis_of(dim, arg.ndim), size_of(k), bool(largest))
    return take_along_axis(arg, indices, dim), indices


def _scan(
    combiner: str, combine: Callable[..., Any], arg: TensorView, dim: int, init: Operand | None
) -> TensorView:
    if not as_tensor(arg).ndim:
        return squeeze(_scan(combiner, combine, _as_vector(arg), dim, init), [0])
    axis, result_type = axis_of(dim, arg.ndim), arg.dtype
    math_type = (
        result_type if init is None else for_math(result_type)
    )  # so that the result is rounded once
    result = emit(ScanOp.make([ir_value(arg, math_type)], combiner=combiner, axis=axis), math_type)
    return (
        result
        if init is None
        else cast(combine(checked_cast(init, math_type), result), result_type)
    )


def _as_vector(arg: TensorView) -> TensorView:
    """Adds an axis to a tensor of rank 0, which torch orders as a vector of one element."""
    return broadcast(arg, [True])


def _sorted_indices(arg: TensorView, axis: int, k: Expr | None, descending: bool) -> TensorView:
    shape = [size if dim != axis or k is None else k for dim, size in enumerate(shape_of(arg))]
    op = ArgsortOp.make([ir_value(arg)], None, sized_axes(shape), axis=axis, descending=descending)
    return emit(op)
