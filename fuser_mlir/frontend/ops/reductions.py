"""Reductions."""

import operator
from collections.abc import Sequence
from typing import Any

from fuser_mlir.dialects.fuser import ReduceOp, type_of
from fuser_mlir.domain.axes import Base, IterType
from fuser_mlir.domain.dtypes import Category
from fuser_mlir.domain.op_table import COMBINERS
from fuser_mlir.domain.symbolic import maximum, product
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType, category
from fuser_mlir.frontend.ops.elementwise import cast, div, set_
from fuser_mlir.frontend.ops.shapes import broadcast
from fuser_mlir.frontend.promotion import widened
from fuser_mlir.frontend.recording import current, reports_errors
from fuser_mlir.frontend.values import (
    TensorView,
    as_tensor,
    axes_of,
    ir_value,
    shape_of,
    size_value,
)

Dims = Sequence[int] | int | None


def _reduced_axes(arg: TensorView, dims: Dims) -> tuple[int, ...]:
    rank = as_tensor(arg).ndim
    listed = range(rank) if dims is None else dims if isinstance(dims, Sequence) else [dims]
    if dims is not None and not listed:
        raise FuserError("dims is empty")
    return axes_of(listed, rank) if rank else ()


def _reduce(combiner: str, arg: TensorView, axes: Sequence[int]) -> list[TensorView]:
    value = ir_value(arg, widened(arg.dtype()))
    logical = [
        Base(dim, axis.size, IterType.REDUCTION) if dim in axes else axis
        for dim, axis in enumerate(type_of(value).visible)
    ]
    op = current().add(
        ReduceOp.make([value], None, logical, COMBINERS[combiner].width, combiner=combiner)
    )
    return [TensorView(result, widened(arg.dtype())) for result in op.results]


def _kept(result: TensorView, arg: TensorView, axes: Sequence[int], keepdim: bool) -> TensorView:
    return (
        broadcast(result, [dim in axes for dim in range(arg.ndim)]) if keepdim and axes else result
    )


def _plain(name: str, combiner: str) -> Any:
    def op(
        arg: TensorView, dims: Dims = None, keepdim: bool = False, dtype: DataType = DataType.Null
    ) -> TensorView:
        axes = _reduced_axes(arg, dims)
        if combiner in ("max", "min"):
            if dtype is not DataType.Null:
                raise FuserError("takes no dtype")
        elif dtype is not DataType.Null:
            arg = cast(arg, dtype)
        elif category(arg.dtype()) < Category.FLOAT:
            arg = cast(arg, DataType.Int)
        result = cast(_reduce(combiner, arg, axes)[0], arg.dtype()) if axes else set_(arg)
        return _kept(result, arg, axes, keepdim)

    op.__name__ = op.__qualname__ = name
    return reports_errors(op)


sum_, prod = _plain("sum", "add"), _plain("prod", "mul")
max_, min_ = _plain("max", "max"), _plain("min", "min")


@reports_errors
def var_mean(
    arg: TensorView, dims: Sequence[int], correction: int = 1, keepdim: bool = False
) -> tuple[TensorView, TensorView]:
    axes = _reduced_axes(arg, dims)
    if category(arg.dtype()) is not Category.FLOAT or not axes:
        raise FuserError(f"needs a float tensor with axes, not {arg.dtype()} of rank {arg.ndim}")
    if operator.index(correction) < 0:
        raise FuserError("correction must not be negative")
    mean, deviations, _ = _reduce("welford", arg, axes)
    divisor = maximum(product(shape_of(arg)[dim] for dim in axes) - correction, 0)
    variance = div(deviations, size_value(divisor))
    return _kept(variance, arg, axes, keepdim), _kept(mean, arg, axes, keepdim)


@reports_errors
def var(
    arg: TensorView, dims: Sequence[int], correction: int = 1, keepdim: bool = False
) -> TensorView:
    return var_mean(arg, dims, correction, keepdim)[0]
