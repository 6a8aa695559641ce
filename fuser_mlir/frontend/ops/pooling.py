"""Max and average pools, and their gradients.

A pool reduces one axis at a time, innermost first, so its work grows with the sum of the window's
sides and not with their product. An adaptive pool's windows differ in length: each has the taps of
the longest, and masks the excess.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from math import gcd

from fuser_mlir.domain.axes.window import Window
from fuser_mlir.domain.symbolic.expr import ONE, ZERO, Expr, ceildiv, product
from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.domain.tables.op_table import identity
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType, category, storage
from fuser_mlir.frontend.ops import elementwise as math
from fuser_mlir.frontend.ops.composites import logical_and
from fuser_mlir.frontend.ops.reductions import max_, min_, sum_
from fuser_mlir.frontend.ops.shapes import broadcast
from fuser_mlir.frontend.ops.windows import (
    PerAxis,
    Windows,
    affine,
    check_lengths,
    extents_of,
    first_tap,
    last_axes,
    per_axis,
    positions,
    require,
    slide,
    sliding_windows,
    sum_where,
    tap_axes,
    transpose,
)
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values import Operand, Size, TensorView, as_tensor, size_value

Extents = Mapping[int, Expr]


def pool_windows(
    extents: Extents,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    dilation: PerAxis,
    ceil_mode: bool,
) -> dict[int, Window]:
    steps = kernel_size if stride is None else stride
    windows = sliding_windows(extents, kernel_size, steps, padding, dilation, ceil_mode)
    for dim, window in windows.items():
        require(window.span + window.offset * 2, f"axis {dim}: padding is over half of the window")
        require(extents[dim] - 1, f"axis {dim} is empty")
    return windows


def adaptive_windows(extents: Extents, output_size: Sequence[Size]) -> dict[int, Window]:
    """Window `i` of `n` runs from `floor(i * extent / n)` to `ceil((i + 1) * extent / n)`."""
    windows, lengths = {}, per_axis(output_size, len(extents), "output_size", 1)
    for (dim, extent), length in zip(extents.items(), lengths, strict=True):
        require(extent - 1, f"axis {dim} is empty")
        common = gcd(extent.content, length.content)
        stride, divisor = extent // common, length // common
        taps = ceildiv(stride + divisor - 1, divisor)
        windows[dim] = Window(length, taps, stride, ZERO, ONE, divisor)
    return windows


def _adaptive_length(window: Window, position: TensorView, lowest: Expr = ZERO) -> TensorView:
    ends = window._replace(offset=window.stride + window.divisor - 1)
    return math.sub(first_tap(ends, position, lowest), first_tap(window, position, lowest))


def _taps(arg: TensorView, windows: Windows, fill: Operand) -> TensorView:
    taps = slide(arg, windows, fill)
    for axis, (dim, window) in enumerate(windows.items(), arg.ndim):
        if window.divisor != 1:
            length = _adaptive_length(window, positions(window.length, dim, taps.ndim))
            taps = math.where(math.lt(positions(window.taps, axis, taps.ndim), length), taps, fill)
    return taps


def _lowest(arg: TensorView) -> Operand:
    return identity("max", [storage(arg.dtype)])[0]


def maxima(arg: TensorView, windows: Windows) -> TensorView:
    result = math.widened(arg)
    for dim, window in reversed(list(windows.items())):
        result = max_(_taps(result, {dim: window}, _lowest(result)), -1)
    return result


def _pitches(sizes: Sequence[Expr]) -> list[Expr]:
    return [product(sizes[axis + 1 :]) for axis in range(len(sizes))]


def _flat(indices: Sequence[TensorView], sizes: Sequence[Expr]) -> TensorView:
    return reduce(math.add, map(affine, indices, _pitches(sizes)))


def winning_taps(arg: TensorView, windows: Windows, largest: TensorView) -> TensorView:
    """Returns the row-major number of each window's first maximum, or of its last NaN, as Int32.

    These are torch's choices. If the maximum is the lowest value, no tap in the padding may win.
    """
    x, int32 = math.widened(arg), DataType.Int32
    taps, sides = _taps(x, windows, _lowest(x)), [window.taps for window in windows.values()]
    numbers = [positions(side, axis, taps.ndim) for axis, side in enumerate(sides, x.ndim)]
    number, count = math.cast(_flat(numbers, sides), int32), size_value(product(sides))
    largest = broadcast(largest, [axis >= x.ndim for axis in range(taps.ndim)])
    loser = math.where(math.ne(taps, taps), math.bitwise_not(number), math.cast(count, int32))
    best = min_(math.where(math.eq(taps, largest), number, loser), tap_axes(windows))
    # A tap in the left padding ties only if all the elements are lowest, and the first one wins.
    firsts = []
    for dim, window in windows.items():
        before = math.maximum(
            affine(first_tap(window, positions(window.length, dim, x.ndim)), -1), 0
        )
        firsts.append(math.div(affine(before, 1, window.dilation - 1), size_value(window.dilation)))
    first = math.cast(_flat(firsts, sides), int32)
    return math.where(math.lt(best, 0), math.bitwise_not(best), math.maximum(best, first))


def indices_of(taps: TensorView, windows: Windows, extents: Extents) -> TensorView:
    """Turns the numbers of taps into row-major indices over the pooled axes."""
    sides, indices = [window.taps for window in windows.values()], []
    for (dim, window), pitch in zip(windows.items(), _pitches(sides), strict=True):
        side, pitch = (math.cast(size_value(n), DataType.Int32) for n in (window.taps, pitch))
        tap = math.cast(math.fmod(math.div(taps, pitch), side), DataType.Int)
        start = first_tap(window, positions(window.length, dim, taps.ndim))
        indices.append(math.add(start, affine(tap, window.dilation)))
    return _flat(indices, list(extents.values()))


def route_by_taps(
    grad: TensorView, taps: TensorView, windows: Windows, extents: Extents
) -> TensorView:
    """Returns a max pool's gradient, given the result of `winning_taps`."""
    transposed, covers = transpose(windows, extents, grad.ndim)
    own = _flat([cover.tap for cover in covers], [window.taps for window in windows.values()])
    chosen = slide(as_tensor(math.cast(taps, DataType.Int32)), transposed, 0)
    won = math.eq(chosen, math.cast(own, DataType.Int32))
    is_tap = reduce(logical_and, (cover.is_tap for cover in covers))
    return sum_where([won, is_tap], slide(math.widened(grad), transposed, 0), windows)


def route_by_indices(
    grad: TensorView, indices: TensorView, windows: Windows, extents: Extents
) -> TensorView:
    """Returns a max pool's gradient, given the result of `indices_of`."""
    transposed, covers = transpose(windows, extents, grad.ndim)
    own = _flat([cover.element for cover in covers], list(extents.values()))
    won = math.eq(slide(indices, transposed, 0), own)
    return sum_where([won], slide(math.widened(grad), transposed, 0), windows)


def _divided(
    sums: TensorView, windows: Windows, extents: Extents, include_pad: bool, divisor: Operand | None
) -> TensorView:
    """Divides by the number of elements in each window. What overhangs the padding never counts."""
    if category(sums.dtype) is not Category.FLOAT:
        raise FuserError(f"is not defined for {sums.dtype}")
    counts: list[Operand] = []
    for dim, window in windows.items() if divisor is None else ():
        pad = -window.offset if include_pad else ZERO
        low, high = -pad, extents[dim] + pad
        overhang = (window.source(window.length - 1, window.taps) - high).constant
        position = positions(window.length, dim, sums.ndim)
        if window.divisor != 1:
            counts.append(_adaptive_length(window, position))
        elif low == window.offset and overhang is not None and overhang <= 0:
            counts.append(size_value(window.taps))
        else:
            start = first_tap(window, position)
            stop = math.minimum(affine(start, 1, window.taps), size_value(high))
            counts.append(math.sub(stop, math.maximum(start, size_value(low))))
    count = reduce(math.mul, counts) if divisor is None else divisor
    return math.div(sums, math.cast(count, sums.dtype))


def averages(
    arg: TensorView, windows: Windows, include_pad: bool = True, divisor: Operand | None = None
) -> TensorView:
    sums = math.widened(arg)
    for dim, window in reversed(list(windows.items())):
        sums = sum_(_taps(sums, {dim: window}, 0), -1)
    return _divided(sums, windows, extents_of(arg, windows), include_pad, divisor)


def spread_evenly(
    grad: TensorView,
    windows: Windows,
    extents: Extents,
    include_pad: bool = True,
    divisor: Operand | None = None,
) -> TensorView:
    """Returns the gradient of `averages`."""
    result = _divided(math.widened(grad), windows, extents, include_pad, divisor)
    for dim, window in windows.items():
        transposed, (cover,) = transpose({dim: window}, extents, grad.ndim)
        conditions = [cover.is_tap]
        if window.divisor != 1:
            length = _adaptive_length(window, cover.position, transposed[dim].offset)
            conditions.append(math.lt(cover.distance, length))
        result = sum_where(conditions, slide(result, transposed, 0), transposed)
    return result


def input_extents(grad: TensorView, input_size: Sequence[Size]) -> dict[int, Expr]:
    dims = last_axes(grad, input_size, "input_size")
    return dict(zip(dims, per_axis(input_size, len(dims), "input_size", 1), strict=True))


@reports_errors
def max_pool(
    arg: TensorView,
    kernel_size: Sequence[Size],
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> TensorView:
    """Takes the maximum of each window over the last axes, as torch does. NaN propagates."""
    extents = extents_of(arg, last_axes(arg, kernel_size, "kernel_size"))
    return maxima(arg, pool_windows(extents, kernel_size, stride, padding, dilation, ceil_mode))


@reports_errors
def max_pool_backward(
    grad: TensorView,
    arg: TensorView,
    kernel_size: Sequence[Size],
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> TensorView:
    """Gives each window's gradient to its first maximum in `arg`, or to its last NaN."""
    extents = extents_of(arg, last_axes(arg, kernel_size, "kernel_size"))
    windows = pool_windows(extents, kernel_size, stride, padding, dilation, ceil_mode)
    if as_tensor(grad).ndim != arg.ndim:
        raise FuserError(f"grad must have the rank of arg, {arg.ndim}, not {grad.ndim}")
    check_lengths(grad, windows)
    return route_by_taps(grad, winning_taps(arg, windows, maxima(arg, windows)), windows, extents)


@reports_errors
def avg_pool(
    arg: TensorView,
    kernel_size: Sequence[Size],
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> TensorView:
    """Takes the mean of each window over the last axes, as torch does."""
    extents = extents_of(arg, last_axes(arg, kernel_size, "kernel_size"))
    windows = pool_windows(extents, kernel_size, stride, padding, 1, ceil_mode)
    return averages(arg, windows, count_include_pad)


@reports_errors
def avg_pool_backward(
    grad: TensorView,
    input_size: Sequence[Size],
    kernel_size: Sequence[Size],
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> TensorView:
    """Returns the gradient of `avg_pool`. `input_size` has the sizes of the pooled axes."""
    extents = input_extents(grad, input_size)
    windows = pool_windows(extents, kernel_size, stride, padding, 1, ceil_mode)
    check_lengths(grad, windows)
    return spread_evenly(grad, windows, extents, count_include_pad)


@reports_errors
def adaptive_avg_pool(arg: TensorView, output_size: Sequence[Size]) -> TensorView:
    """Averages the last axes down to `output_size`, with torch's windows."""
    extents = extents_of(arg, last_axes(arg, output_size, "output_size"))
    return averages(arg, adaptive_windows(extents, output_size))
