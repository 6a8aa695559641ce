"""Scans, sorting and top-k depend on the order of the elements along an axis."""

from collections.abc import Callable, Sequence
from typing import Any

from fuser_mlir.dialects.fuser import ArgsortOp, ScanOp
from fuser_mlir.dialects.fuser.tensor_op import sized_axes
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.ops.elementwise import (
    add,
    cast,
    checked_cast,
    eq,
    maximum,
    minimum,
    mul,
    set_,
    where,
)
from fuser_mlir.frontend.ops.factories import iota
from fuser_mlir.frontend.ops.indexing import take_along_axis
from fuser_mlir.frontend.ops.reductions import emit_reduction
from fuser_mlir.frontend.ops.shapes import broadcast, reshape, squeeze
from fuser_mlir.frontend.recording import current, reports_errors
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
def logcumsumexp(arg: TensorView, dim: int) -> TensorView:
    """Returns `log(cumsum(exp(arg)))`, without overflow."""
    if not as_tensor(arg).ndim:
        return squeeze(logcumsumexp(_as_vector(arg), dim), [0])
    return emit_scan("log_sum_exp", [arg], dim)[0]


@reports_errors
def linear_recurrence(a: TensorView, b: TensorView, dim: int) -> TensorView:
    """Returns `h` with `h[i] = a[i] * h[i - 1] + b[i]` along `dim`, starting from `h[0] = b[0]`.

    The operands broadcast and promote as in `mul`.
    """
    model = mul(as_tensor(a), as_tensor(b))
    if not model.ndim:
        raise FuserError("needs a rank of 1 or more")
    if model.dtype is DataType.Bool:
        raise FuserError(f"is not defined for {model.dtype}")
    a, b = (
        cast(broadcast(x, [axis < model.ndim - x.ndim for axis in range(model.ndim)]), model.dtype)
        for x in (a, b)
    )
    a = where(eq(narrow_positions(model, dim), 0), 0, a)  # so that not even a NaN there counts
    return emit_scan("affine", [a, b], dim)[1]


@reports_errors
def argmax(arg: TensorView, dim: int, keepdim: bool = False) -> TensorView:
    """Returns the first position of the largest value along `dim`. NaN beats any number."""
    return extreme_with_position("arg_max", arg, dim, keepdim)[1]


@reports_errors
def argmin(arg: TensorView, dim: int, keepdim: bool = False) -> TensorView:
    """Returns the first position of the smallest value along `dim`. NaN beats any number."""
    return extreme_with_position("arg_min", arg, dim, keepdim)[1]


@reports_errors
def sort(
    arg: TensorView, dim: int = -1, descending: bool = False, stable: bool = False
) -> tuple[TensorView, TensorView]:
    """Returns the sorted values, and the indices that `argsort` gives.

    Without `stable`, -0 counts as less than +0 if the indices are not used, which is faster.
    """
    if not as_tensor(arg).ndim:
        return set_(arg), argsort(arg, dim)
    indices = _sorted_indices(arg, axis_of(dim, arg.ndim), None, bool(descending), bool(stable))
    return take_along_axis(arg, indices, dim), indices


@reports_errors
def argsort(
    arg: TensorView, dim: int, descending: bool = False, stable: bool = False
) -> TensorView:
    """Returns the indices that sort along `dim`, with NaN as the largest value.

    It is always stable.
    """
    if not as_tensor(arg).ndim:
        return squeeze(argsort(_as_vector(arg), dim), [0])
    return _sorted_indices(arg, axis_of(dim, arg.ndim), None, bool(descending), stable=True)


@reports_errors
def topk(
    arg: TensorView, k: Size, dim: int = -1, largest: bool = True, sorted: bool = False
) -> tuple[TensorView, TensorView]:
    """Returns the `k` largest or smallest values and their indices. They always come sorted.

    If the indices are not used, -0 counts as less than +0.
    """
    if not as_tensor(arg).ndim:
        values, indices = topk(_as_vector(arg), k, dim)
        return reshape(values, []), reshape(indices, [])
    indices = _sorted_indices(arg, axis_of(dim, arg.ndim), size_of(k), bool(largest), stable=False)
    return take_along_axis(arg, indices, dim), indices


def narrow_positions(like: TensorView, dim: int) -> TensorView:
    """Counts along `dim`, in the narrowest type that is sure to do. Other axes are broadcasts."""
    axis = axis_of(dim, like.ndim)
    length = shape_of(like)[axis].constant
    count = iota(like.size(axis))
    count = cast(count, DataType.Int32) if length is not None and length < 1 << 31 else count
    return broadcast(count, [other != axis for other in range(like.ndim)])


def emit_scan(combiner: str, state: Sequence[TensorView], dim: int) -> list[TensorView]:
    values, axis = list(map(ir_value, state)), axis_of(dim, state[0].ndim)
    op = current().add(ScanOp.make(values, None, (), len(state), combiner=combiner, axis=axis))
    return [TensorView(result, x.dtype) for result, x in zip(op.results, state, strict=True)]


def extreme_with_position(
    combiner: str, arg: TensorView, dim: int, keepdim: bool
) -> list[TensorView]:
    if not as_tensor(arg).ndim:
        return extreme_with_position(combiner, _as_vector(arg), dim, False)
    axis = axis_of(dim, arg.ndim)
    current().note_limit(shape_of(arg)[axis], 1, 1 << 62, "the axis must not be empty")
    value, position = emit_reduction(combiner, [arg, narrow_positions(arg, axis)], [axis])
    results = cast(value, arg.dtype), cast(position, DataType.Int)
    is_reduced = [other == axis for other in range(arg.ndim)]
    return [broadcast(result, is_reduced) if keepdim else result for result in results]


def _scan(
    combiner: str, combine: Callable[..., Any], arg: TensorView, dim: int, init: Operand | None
) -> TensorView:
    if not as_tensor(arg).ndim:
        return squeeze(_scan(combiner, combine, _as_vector(arg), dim, init), [0])
    if init is None:
        return emit_scan(combiner, [arg], dim)[0]
    math_type = for_math(arg.dtype)  # so that the result is rounded once
    (result,) = emit_scan(combiner, [cast(arg, math_type)], dim)
    return cast(combine(checked_cast(init, math_type), result), arg.dtype)


def _as_vector(arg: TensorView) -> TensorView:
    """Adds an axis to a tensor of rank 0, which torch orders as a vector of one element."""
    return broadcast(arg, [True])


def _sorted_indices(
    arg: TensorView, axis: int, k: Expr | None, descending: bool, stable: bool
) -> TensorView:
    shape = [size if dim != axis or k is None else k for dim, size in enumerate(shape_of(arg))]
    op = ArgsortOp.make(
        [ir_value(arg)],
        None,
        sized_axes(shape),
        axis=axis,
        descending=descending,
        unstable=not stable,
    )
    return emit(op)
