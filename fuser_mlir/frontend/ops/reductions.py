"""These ops reduce a tensor along some of its axes."""

from collections.abc import Sequence
from typing import Any

from fuser_mlir.dialects.fuser import ReduceOp, type_of
from fuser_mlir.domain.axes.iter_domain import Base, IterType
from fuser_mlir.domain.symbolic.expr import Expr, maximum, product
from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.domain.tables.op_table import COMBINERS
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType, category
from fuser_mlir.frontend.ops.elementwise import add, cast, complex_, div, imag, real, set_
from fuser_mlir.frontend.ops.factories import full
from fuser_mlir.frontend.ops.shapes import broadcast
from fuser_mlir.frontend.recording import current, reports_errors
from fuser_mlir.frontend.values import (
    TensorView,
    as_int,
    as_tensor,
    axes_of,
    ir_value,
    shape_of,
    size_value,
)
from fuser_mlir.frontend.values.result_types import for_math

Dims = Sequence[int] | int | None


def reduced_axes(arg: TensorView, dims: Dims) -> tuple[int, ...]:
    rank = as_tensor(arg).ndim
    listed = range(rank) if dims is None else dims if isinstance(dims, Sequence) else [dims]
    listed = [as_int(dim) for dim in listed]
    if dims is not None and not listed:
        raise FuserError("dims is empty")
    return axes_of(listed, rank) if rank else ()


def emit_reduction(
    combiner: str, operands: Sequence[TensorView], axes: Sequence[int]
) -> list[TensorView]:
    """Returns the values of the combiner's state, in the types that it computes in."""
    types, width = [for_math(operand.dtype) for operand in operands], COMBINERS[combiner].width
    values = list(map(ir_value, operands, types))
    logical = [
        Base(dim, axis.size, IterType.REDUCTION) if dim in axes else axis
        for dim, axis in enumerate(type_of(values[0]).visible)
    ]
    op = current().add(ReduceOp.make(values, None, logical, width, combiner=combiner))
    return list(map(TensorView, op.results, types * width))


def _with_keepdim(
    result: TensorView, arg: TensorView, axes: Sequence[int], keepdim: bool
) -> TensorView:
    return (
        broadcast(result, [dim in axes for dim in range(arg.ndim)]) if keepdim and axes else result
    )


def _simple_reduction(name: str, combiner: str, doc: str) -> Any:
    def op(
        arg: TensorView,
        dims: Dims = None,
        keepdim: bool = False,
        dtype: DataType = DataType.Null,
        *,
        dim: int | None = None,
    ) -> TensorView:
        if dim is not None:  # the form `op(arg, dim=...)`, for one axis
            if dims is not None:
                raise TypeError(f"{name} takes either dims or dim")
            dims = dim
        if isinstance(dims, DataType):  # the form `op(arg, dtype)`
            dims, dtype = None, dims
        if combiner in ("max", "min") and isinstance(dims, TensorView | float):
            raise TypeError(f"{name} reduces along axes: to compare two values, use {name}imum")
        axes = reduced_axes(arg, dims)
        if combiner in ("max", "min"):
            if dtype is not DataType.Null:
                raise FuserError("takes no dtype")
        elif dtype is not DataType.Null:
            arg = cast(arg, dtype)
        elif category(arg.dtype) < Category.FLOAT:
            arg = cast(arg, DataType.Int)
        result = cast(emit_reduction(combiner, [arg], axes)[0], arg.dtype) if axes else set_(arg)
        return _with_keepdim(result, arg, axes, keepdim)

    op.__name__ = op.__qualname__ = name
    op.__doc__ = doc
    return reports_errors(op)


sum_ = _simple_reduction(
    "sum", "add", "Bools and integers give Int. A `dtype` casts the operand first."
)
prod = _simple_reduction(
    "prod", "mul", "Bools and integers give Int. A `dtype` casts the operand first."
)
max_ = _simple_reduction(
    "max", "max", "NaN propagates. An empty axis gives the type's lowest value."
)
min_ = _simple_reduction(
    "min", "min", "NaN propagates. An empty axis gives the type's highest value."
)


def _moments(arg: TensorView, axes: Sequence[int]) -> tuple[TensorView, TensorView]:
    """Returns the mean, and the sum of the squared distances from it."""
    if category(arg.dtype) is Category.COMPLEX:
        means, squares = zip(*(_moments(part(arg), axes) for part in (real, imag)), strict=True)
        return complex_(*means), add(*squares)
    if category(arg.dtype) is not Category.FLOAT:
        raise FuserError(f"is not defined for {arg.dtype}")
    if not arg.ndim:
        return _moments(broadcast(arg, [True]), [0])
    mean, squares, _ = emit_reduction("welford", [arg], axes)
    return mean, squares


def _count(arg: TensorView, axes: Sequence[int]) -> Expr:
    return product(shape_of(arg)[dim] for dim in axes)


@reports_errors
def mean(arg: TensorView, dims: Dims = None, keepdim: bool = False) -> TensorView:
    """Bools and integers give Float. An empty axis gives NaN."""
    data_type = arg.dtype if category(as_tensor(arg).dtype) >= Category.FLOAT else DataType.Float
    total = sum_(cast(arg, for_math(data_type)), dims, keepdim)
    return cast(div(total, size_value(_count(arg, reduced_axes(arg, dims)))), data_type)


@reports_errors
def var_mean(
    arg: TensorView, dims: Sequence[int], correction: int = 1, keepdim: bool = False
) -> tuple[TensorView, TensorView]:
    """Returns `(variance, mean)`.

    The variance is real, and its divisor is `max(N - correction, 0)`.
    """
    axes = reduced_axes(arg, dims)
    if as_int(correction) < 0:
        raise FuserError("correction must not be negative")
    mean, squares = _moments(arg, axes)
    variance = div(squares, size_value(maximum(_count(arg, axes) - as_int(correction), 0)))
    return _with_keepdim(variance, arg, axes, keepdim), _with_keepdim(mean, arg, axes, keepdim)


@reports_errors
def var(
    arg: TensorView, dims: Sequence[int], correction: int = 1, keepdim: bool = False
) -> TensorView:
    """Returns the first result of `var_mean`."""
    return var_mean(arg, dims, correction, keepdim)[0]


@reports_errors
def welford(arg: TensorView, dims: Sequence[int]) -> tuple[TensorView, TensorView, TensorView]:
    """Returns `(mean, sum of squared deviations, count)`. The count has the type Index."""
    axes = reduced_axes(arg, dims)
    mean, squares = _moments(arg, axes)
    return mean, squares, full(mean.shape(), size_value(_count(arg, axes)), DataType.Index)
