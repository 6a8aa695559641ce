"""These functions reduce or accumulate along axes."""

from typing import Any

from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.arrays.standard.manipulation import along, concat
from fuser_mlir.frontend.arrays.standard.table import (
    Axes,
    Function,
    axes_in,
    inexact,
    standard,
    typed,
)
from fuser_mlir.frontend.data_type import DataType, category
from fuser_mlir.frontend.values import TensorView, axis_of


def reduced(op: Function, x: TensorView, axis: Axes, keepdims: bool) -> TensorView:
    if axes := axes_in(x, axis):
        return op(x, axes, keepdims)
    return op(ops.broadcast(x, [True] + [False] * x.ndim), [0])


def root(squares: TensorView) -> TensorView:
    """Returns the square root of a sum of squares, with a gradient of zero where that is zero."""
    return ops.where(squares == 0, 0, ops.sqrt(ops.where(squares == 0, 1, squares)))


@standard
def sum_(
    x: TensorView, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False
) -> TensorView:
    return typed(reduced(ops.sum, typed(x, dtype), axis, keepdims), dtype)


@standard
def prod(
    x: TensorView, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False
) -> TensorView:
    return typed(reduced(ops.prod, typed(x, dtype), axis, keepdims), dtype)


@standard
def mean(
    x: TensorView, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False
) -> TensorView:
    return typed(reduced(ops.mean, typed(x, dtype), axis, keepdims), dtype)


@standard
def max_(x: TensorView, /, axis: Axes = None, *, keepdims: bool = False) -> TensorView:
    return reduced(ops.max, x, axis, keepdims)


@standard
def min_(x: TensorView, /, axis: Axes = None, *, keepdims: bool = False) -> TensorView:
    return reduced(ops.min, x, axis, keepdims)


@standard
def all_(x: TensorView, /, axis: Axes = None, *, keepdims: bool = False) -> TensorView:
    return min_(ops.cast(x, DataType.Bool), axis, keepdims=keepdims)


@standard
def any_(x: TensorView, /, axis: Axes = None, *, keepdims: bool = False) -> TensorView:
    return max_(ops.cast(x, DataType.Bool), axis, keepdims=keepdims)


@standard
def count_nonzero(x: TensorView, /, axis: Axes = None, *, keepdims: bool = False) -> TensorView:
    return sum_(ops.cast(x, DataType.Bool), axis, keepdims=keepdims)


@standard
def var(
    x: TensorView, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False
) -> TensorView:
    if correction != int(correction):
        raise FuserError(f"the correction must be a whole number, not {correction}")
    x = inexact(x)
    return reduced(
        lambda x, axes, keep=False: ops.var(x, axes, int(correction), keep), x, axis, keepdims
    )


@standard
def std(
    x: TensorView, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False
) -> TensorView:
    return root(var(x, axis, correction=correction, keepdims=keepdims))


def _accumulated(
    op: Function, x: TensorView, axis: int | None, dtype: Any, initial: int | None
) -> TensorView:
    if axis is None and x.ndim > 1:
        raise FuserError("a tensor of several axes needs an axis")
    is_integral = dtype is None and category(x.dtype) < Category.FLOAT
    result = op(typed(x, DataType.Int if is_integral else dtype), axis or 0)
    if initial is None:
        return result
    return ops.pad(result, [*[0, 0] * (x.ndim - 1 - axis_of(axis or 0, x.ndim)), 1, 0], initial)


@standard
def cumulative_sum(
    x: TensorView, /, axis: int | None = None, dtype: Any = None, *, include_initial: bool = False
) -> TensorView:
    return _accumulated(ops.cumsum, x, axis, dtype, 0 if include_initial else None)


@standard
def cumulative_prod(
    x: TensorView, /, axis: int | None = None, dtype: Any = None, *, include_initial: bool = False
) -> TensorView:
    return _accumulated(ops.cumprod, x, axis, dtype, 1 if include_initial else None)


@standard
def diff(
    x: TensorView,
    /,
    n: int = 1,
    axis: int = -1,
    prepend: TensorView | None = None,
    append: TensorView | None = None,
) -> TensorView:
    if prepend is not None or append is not None:
        x = concat([piece for piece in (prepend, x, append) if piece is not None], axis)
    for _ in range(n):
        later, earlier = along(x, axis, slice(1, None)), along(x, axis, slice(-1))
        x = ops.ne(later, earlier) if x.dtype is DataType.Bool else later - earlier
    return x
