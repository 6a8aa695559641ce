"""Slides windows over a tensor, and back. Pools, filters and interpolation are built from these.

A window's result is a reduction over `unfold`'s last axes. Its gradient is the same over the
transposed windows, which list the results that each element has gone into.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fuser_mlir.dialects.fuser import UnfoldOp
from fuser_mlir.domain.axes.window import Window
from fuser_mlir.domain.symbolic.expr import ONE, Expr, IntLike, expr, maximum, minimum
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.ops import elementwise as math
from fuser_mlir.frontend.ops.composites import logical_and
from fuser_mlir.frontend.ops.factories import iota
from fuser_mlir.frontend.ops.indexing import take_along_axis
from fuser_mlir.frontend.ops.reductions import sum_
from fuser_mlir.frontend.ops.shapes import broadcast, squeeze
from fuser_mlir.frontend.recording import current, reports_errors
from fuser_mlir.frontend.values import (
    Operand,
    Size,
    TensorView,
    as_tensor,
    as_val,
    emit,
    ir_value,
    shape_of,
    size_of,
    size_value,
)
from fuser_mlir.frontend.values.result_types import is_of_kind

Windows = Mapping[int, Window]
"""This maps each axis to the window that slides along it."""
PerAxis = Size | Sequence[Size]


def per_axis(value: PerAxis, count: int, name: str, least: int) -> list[Expr]:
    """Returns an argument's entry for each of `count` axes. A single one serves them all."""
    given = [size_of(entry) for entry in (value if isinstance(value, Sequence) else [value])]
    if len(given) not in (1, count):
        raise FuserError(f"{name} needs one entry, or one for each of {count} axes")
    for entry in given:
        require(entry - least, f"{name} must be at least {least}, not {entry}")
    return given * (count // len(given))


def require(margin: Expr, problem: str) -> None:
    """Refuses a negative margin, now or when the fusion is called."""
    if (margin.constant or 0) < 0:
        raise FuserError(problem)
    if margin.terms:
        current().require(margin, 0, DType.I64.highest, problem)


def last_axes(arg: TensorView, sizes: Sequence[Any], name: str) -> range:
    """Returns an axis for each entry of an argument, which end at the tensor's last."""
    if not isinstance(sizes, Sequence):
        raise TypeError(f"{name} must be a list, with a size for each axis that the op works on")
    if not 1 <= len(sizes) <= as_tensor(arg).ndim:
        raise FuserError(f"{name} needs from 1 to {arg.ndim} entries, not {len(sizes)}")
    return range(arg.ndim - len(sizes), arg.ndim)


def sliding_windows(
    extents: Mapping[int, Expr],
    kernel_size: PerAxis,
    stride: PerAxis,
    padding: PerAxis,
    dilation: PerAxis,
    ceil_mode: bool = False,
) -> dict[int, Window]:
    """Returns the windows of a pool or a convolution over axes of these sizes."""
    count, windows = len(extents), {}
    for (dim, extent), taps, step, pad, gap in zip(
        extents.items(),
        per_axis(kernel_size, count, "kernel_size", 1),
        per_axis(stride, count, "stride", 1),
        per_axis(padding, count, "padding", 0),
        per_axis(dilation, count, "dilation", 1),
        strict=True,
    ):
        window = Window(ONE, taps, step, -pad, gap)
        room = extent + pad * 2 - window.span
        if ceil_mode:  # the last window may overhang, but it starts ahead of the right padding
            room = minimum(room + step - 1, extent + pad - 1)
        require(room, f"axis {dim} is shorter than the window, even with its padding")
        windows[dim] = window._replace(length=room // step + 1)
    return windows


def extents_of(arg: TensorView, dims: Sequence[int] | Windows) -> dict[int, Expr]:
    return {dim: shape_of(arg)[dim] for dim in dims}


def slide(arg: TensorView, windows: Windows, fill: Operand | None) -> TensorView:
    """Emits `fuser.unfold`. Without a fill value, the nearest element stands for those outside."""
    fills = [] if fill is None else [ir_value(as_val(fill), arg.dtype)]
    return emit(UnfoldOp.over([ir_value(arg), *fills], windows), arg.dtype)


def tap_axes(windows: Windows) -> list[int]:
    return list(range(-len(windows), 0))


def positions(length: Expr, dim: int, rank: int) -> TensorView:
    """Returns 0, 1, 2, ... along one of `rank` axes."""
    return broadcast(iota(size_value(length)), [axis != dim % rank for axis in range(rank)])


def affine(index: TensorView, factor: IntLike, offset: IntLike = 0) -> TensorView:
    scaled = index if factor == 1 else math.mul(index, size_value(expr(factor)))
    return scaled if offset == 0 else math.add(scaled, size_value(expr(offset)))


def first_tap(window: Window, position: TensorView, lowest: IntLike = 0) -> TensorView:
    """Returns the index that a window starts at, for positions from `lowest` on."""
    if window.divisor == 1:
        return affine(position, window.stride, window.offset)
    bias = maximum(-(window.stride * lowest + window.offset), 0)  # `div` rounds towards zero
    dividend = affine(position, window.stride, window.offset + bias * window.divisor)
    return affine(math.div(dividend, size_value(window.divisor)), 1, -bias)


class Cover(NamedTuple):
    """Along one axis, this relates each element to the windows that may hold it.

    Each tensor has the axes of `slide` over the transposed windows.
    """

    window: Window
    element: TensorView
    position: TensorView
    distance: TensorView
    """The element lies this far behind the window's start, which may be beyond it."""

    @property
    def tap(self) -> TensorView:
        gap = self.window.dilation
        return self.distance if gap == 1 else math.div(self.distance, size_value(gap))

    @property
    def nearest_tap(self) -> TensorView:
        """This is `tap` where the element is one, and elsewhere some valid tap."""
        return math.maximum(math.minimum(self.tap, size_value(self.window.taps - 1)), 0)

    @property
    def is_tap(self) -> TensorView:
        begun, gap = math.ge(self.distance, 0), self.window.dilation
        if gap == 1:
            return begun
        return logical_and(begun, math.eq(math.fmod(self.distance, size_value(gap)), 0))


def transpose(
    windows: Windows, extents: Mapping[int, Expr], rank: int
) -> tuple[Windows, list[Cover]]:
    """Returns the windows that gather a gradient of `rank` axes, and what their taps stand for."""
    transposed = {dim: window.transposed(extents[dim]) for dim, window in windows.items()}
    covers, wide = [], rank + len(windows)
    for tap_axis, (dim, back) in enumerate(transposed.items(), rank):
        element = positions(back.length, dim, wide)
        position = math.add(first_tap(back, element), positions(back.taps, tap_axis, wide))
        start = first_tap(windows[dim], position, minimum(back.offset, 0))
        covers.append(Cover(windows[dim], element, position, math.sub(element, start)))
    return transposed, covers


def sum_where(conditions: Sequence[TensorView], terms: TensorView, windows: Windows) -> TensorView:
    """Sums the taps that meet all the conditions. Adding -0 for the others takes no instruction."""
    for condition in conditions:
        terms = math.where(condition, terms, -0.0 if is_of_kind(as_val(0.5), terms.dtype) else 0)
    return sum_(terms, tap_axes(windows))


def fold_windows(arg: TensorView, windows: Windows, extents: Mapping[int, Expr]) -> TensorView:
    """Adds each tap of `arg` to the element that `slide` takes it from."""
    rank = arg.ndim - len(windows)
    transposed, covers = transpose(windows, extents, rank)
    terms = slide(arg, transposed, 0)
    for axis, cover in enumerate(covers, rank):
        tap = broadcast(cover.nearest_tap, [rank <= dim < arg.ndim for dim in range(terms.ndim)])
        terms = take_along_axis(terms, tap, axis)
    terms = squeeze(terms, range(rank, arg.ndim))
    return sum_where([cover.is_tap for cover in covers], terms, windows)


@reports_errors
def unfold(
    arg: TensorView,
    kernel_size: Sequence[Size],
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    value: Operand | None = 0,
) -> TensorView:
    """Slides a window over the last axes, and appends an axis for its taps along each.

    The padding holds `value`, or the nearest element if that is `None`.
    """
    extents = extents_of(arg, last_axes(arg, kernel_size, "kernel_size"))
    if value is not None and not is_of_kind(as_val(value), arg.dtype):
        raise FuserError(f"a {as_val(value).dtype} cannot pad a tensor of {arg.dtype}")
    return slide(arg, sliding_windows(extents, kernel_size, stride, padding, dilation), value)


@reports_errors
def fold(
    arg: TensorView,
    output_size: Sequence[Size],
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
) -> TensorView:
    """Adds each tap back to where `unfold` takes it from. This is the gradient of `unfold`."""
    taps, count = last_axes(arg, output_size, "output_size"), len(output_size)
    if arg.ndim < 2 * count:
        raise FuserError(f"needs {count} axes of positions and {count} of taps")
    sizes = per_axis(output_size, count, "output_size", 0)
    extents = {dim - count: size for dim, size in zip(taps, sizes, strict=True)}
    windows = sliding_windows(extents, [arg.size(dim) for dim in taps], stride, padding, dilation)
    check_lengths(arg, windows)
    return fold_windows(arg, windows, extents)


def check_lengths(gradient: TensorView, windows: Windows) -> None:
    """Requires an element for each position of the windows."""
    for dim, window in windows.items():
        for sign in (1, -1):
            margin = (shape_of(gradient)[dim] - window.length) * sign
            require(margin, f"axis {dim} must have the size {window.length}, as the windows do")
