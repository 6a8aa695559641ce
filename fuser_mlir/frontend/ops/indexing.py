"""These ops read or write a tensor at the positions in another, or keep a part of it."""

from collections.abc import Callable
from typing import Any

from fuser_mlir.dialects.fuser import GatherOp, ScatterOp
from fuser_mlir.domain.symbolic.expr import maximum, minimum
from fuser_mlir.errors import FuserError, IndexSite
from fuser_mlir.frontend.data_type import DataType, storage
from fuser_mlir.frontend.ops.elementwise import add, cast, checked_cast, ge, le, where
from fuser_mlir.frontend.ops.factories import full, iota
from fuser_mlir.frontend.ops.shapes import broadcast, slice_, squeeze
from fuser_mlir.frontend.recording import current, reports_errors
from fuser_mlir.frontend.values import (
    Operand,
    Size,
    TensorView,
    as_scalar,
    as_tensor,
    as_val,
    axis_of,
    emit,
    ir_value,
    shape_of,
    size_of,
    size_value,
)
from fuser_mlir.frontend.values.result_types import for_math
from fuser_mlir.frontend.values.scalar_arithmetic import magnitude

COMBINER_OF = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}


def emit_gather(
    arg: TensorView, index: TensorView, dim: int, caller: str, wrap: bool = False
) -> TensorView:
    """Emits a gather whose bad indices are reported as those of the op `caller`."""
    values = [ir_value(as_tensor(arg)), ir_value(as_tensor(index))]
    axis, site = axis_of(dim, arg.ndim), IndexSite(caller)
    return emit(GatherOp.make(values, axis=axis, wrap=wrap, site=site), arg.dtype)


@reports_errors
def take_along_axis(arg: TensorView, index: TensorView, dim: int) -> TensorView:
    """Gathers along `dim`, where the other axes match or broadcast.

    A negative index counts from the end.
    """
    return emit_gather(arg, index, dim, "take_along_axis", wrap=True)


@reports_errors
def gather(arg: TensorView, index: TensorView, dim: int) -> TensorView:
    """Gathers along `dim`.

    The result has the shape of `index`, which may be smaller than `arg` along the other axes.
    """
    return emit_gather(cropped_to(index, arg, dim), index, dim, "gather")


def cropped_to(index: TensorView, arg: TensorView, dim: int) -> TensorView:
    """Returns the part of `arg` that has the index's sizes along all axes but `dim`."""
    if as_tensor(arg).ndim != as_tensor(index).ndim:
        raise FuserError(f"the index must have the tensor's rank {arg.ndim}, not {index.ndim}")
    axis = axis_of(dim, arg.ndim)
    if any(
        a != b
        for d, (a, b) in enumerate(zip(shape_of(arg), shape_of(index), strict=True))
        if d != axis
    ):
        for d in sorted(set(range(arg.ndim)) - {axis}):
            problem = f"gather: along axis {d} the index's size must be at most the tensor's"
            current().note_limit(shape_of(index)[d], 0, shape_of(arg)[d], problem)
        stops = [arg.size(d) if d == axis else index.size(d) for d in range(arg.ndim)]
        arg = slice_(arg, [0] * arg.ndim, stops, manual_normalization=True)
    return arg


@reports_errors
def index_select(arg: TensorView, index: TensorView, dim: int) -> TensorView:
    """Selects positions along `dim`.

    `index` has rank 0 or 1, or is a broadcast along all other axes.
    """
    axis = axis_of(dim, as_tensor(arg).ndim)
    if as_tensor(index).ndim <= 1 and index.ndim != arg.ndim:
        index = broadcast(index, [d != axis or not index.ndim for d in range(arg.ndim)])
    if index.ndim != arg.ndim or any(
        size != 1 for d, size in enumerate(shape_of(index)) if d != axis
    ):
        raise FuserError("the index must have rank 0 or 1, or be a broadcast along all other axes")
    return emit_gather(arg, index, axis, "index_select")


@reports_errors
def select(arg: TensorView, index: Size, dim: int) -> TensorView:
    """Returns the elements at one position along `dim`, without that axis.

    -1 is the last position.
    """
    axis, position = axis_of(dim, as_tensor(arg).ndim), as_scalar(index, "index")
    if position._size is None:
        place = full([1] * arg.ndim, position, position.dtype)
        return squeeze(emit_gather(arg, place, axis, "select", wrap=True), [axis])
    given, extent = position._size, shape_of(arg)[axis]
    problem = f"select: the index must lie within axis {axis}"
    current().note_limit(given, -extent, extent - 1, problem)
    start = given if magnitude(given) == given else given + extent * minimum(maximum(-given, 0), 1)
    starts: list[Size] = [size_value(start) if d == axis else 0 for d in range(arg.ndim)]
    stops = arg.shape()
    stops[axis] = size_value(start + 1)
    return squeeze(slice_(arg, starts, stops, manual_normalization=True), [axis])


@reports_errors
def scatter(arg: TensorView, index: TensorView, src: Operand, dim: int) -> TensorView:
    """Returns a copy of `arg` with `src` written at `index` along `dim`.

    Of duplicates the last wins.

    `index` must be shorter than 2³¹ along `dim`.
    """
    return emit_scatter(arg, index, src, dim, "scatter")


@reports_errors
def scatter_reduce(
    arg: TensorView, index: TensorView, src: Operand, dim: int, reduce: str, atomic: bool = False
) -> TensorView:
    """Returns a copy of `arg` with which `src` is combined at `index` along `dim`.

    `reduce` is "sum", "prod", "amax" or "amin". `atomic` makes sums and products of floats much
    faster, but their last bits then differ from run to run.

    Without it, the updates are first sorted by place. 16-bit floats are combined in Float.
    """
    if not isinstance(reduce, str) or reduce not in COMBINER_OF:
        raise FuserError(f"reduce must be one of {', '.join(COMBINER_OF)}, not {reduce!r}")
    if as_val(src).is_tensor() and as_val(src).dtype is not as_tensor(arg).dtype:
        raise FuserError(f"src must have the type {arg.dtype}, not {as_val(src).dtype}")
    return emit_combining_scatter(arg, index, src, dim, "scatter_reduce", reduce, bool(atomic))


def emit_combining_scatter(
    arg: TensorView,
    index: TensorView,
    src: Operand,
    dim: int,
    caller: str,
    reduce: str,
    atomic: bool,
) -> TensorView:
    """Combines in a type that has atomic updates, and rounds once."""
    stored = storage(as_tensor(arg).dtype)
    if stored.is_complex:
        raise FuserError(f"is not defined for {arg.dtype}")
    wide = for_math(arg.dtype) if stored.is_float or stored.itemsize > 2 else DataType.Int32
    operands = [ir_value(arg, wide), ir_value(as_tensor(index))]
    operands.append(ir_value(cast(checked_cast(src, arg.dtype), wide)))
    options = {"combiner": COMBINER_OF[reduce], "atomic": atomic, "site": IndexSite(caller)}
    op = ScatterOp.make(operands, None, (), 1, axis=axis_of(dim, arg.ndim), **options)
    return cast(emit(op, wide), arg.dtype)


def emit_scatter(
    arg: TensorView,
    index: TensorView,
    src: Operand,
    dim: int,
    caller: str,
) -> TensorView:
    """Emits a scatter whose bad indices are reported as those of the op `caller`."""
    axis, values = axis_of(dim, as_tensor(arg).ndim), as_val(src)
    operands = [ir_value(arg), ir_value(as_tensor(index))]
    operands.append(ir_value(values, None if values.is_tensor() else arg.dtype))
    return emit(ScatterOp.make(operands, axis=axis, site=IndexSite(caller)), arg.dtype)


@reports_errors
def triu(arg: TensorView, diagonal: Size = 0) -> TensorView:
    """Zeroes what lies below a diagonal of the last two axes."""
    return _triangle(arg, diagonal, ge)


@reports_errors
def tril(arg: TensorView, diagonal: Size = 0) -> TensorView:
    """Zeroes what lies above a diagonal of the last two axes."""
    return _triangle(arg, diagonal, le)


def _triangle(arg: TensorView, diagonal: Size, is_kept: Callable[..., Any]) -> TensorView:
    if as_tensor(arg).ndim < 2:
        raise FuserError(f"needs a rank of 2 or more, not {arg.ndim}")
    edge = add(iota(arg.size(-2)), size_value(size_of(diagonal), DataType.Int))
    return where(
        is_kept(iota(arg.size(-1)), broadcast(edge, [False, True])), arg, cast(0, arg.dtype)
    )
