"""Resamples the last axes of a tensor, one after the other, as `torch.nn.functional.interpolate`.

Each position of the result lies at a rational place in the operand. The window starts at the whole
part of that place, and the fraction gives the weights of its taps. Both are exact integer math.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import reduce
from math import gcd

from fuser_mlir.domain.axes.window import Window
from fuser_mlir.domain.symbolic.expr import ONE, ZERO, Expr, expr, maximum
from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType, category
from fuser_mlir.frontend.ops import elementwise as math
from fuser_mlir.frontend.ops.composites import logical_or
from fuser_mlir.frontend.ops.pooling import input_extents
from fuser_mlir.frontend.ops.reductions import sum_
from fuser_mlir.frontend.ops.shapes import squeeze
from fuser_mlir.frontend.ops.windows import (
    Cover,
    Windows,
    affine,
    extents_of,
    last_axes,
    per_axis,
    positions,
    slide,
    sum_where,
    tap_axes,
    transpose,
)
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values import Size, TensorView, size_value

TAPS = {"nearest": 1, "nearest-exact": 1, "linear": 2, "cubic": 4}
_CUBIC = -0.75
"""This is the parameter of Keys's cubic convolution that torch uses."""


def resampling_window(
    extent: Expr, length: Expr, mode: str, align_corners: bool, scale: Fraction | None = None
) -> Window:
    """`scale`, if given, stands for `length / extent`, which it may exceed by a rounding."""
    if mode not in TAPS:
        raise FuserError(f"mode must be one of {', '.join(map(repr, TAPS))}, not {mode!r}")
    if align_corners and TAPS[mode] == 1:
        raise FuserError(f"align_corners is not defined for the mode {mode!r}")
    old, new = (expr(scale.denominator), expr(scale.numerator)) if scale else (extent, length)
    if old.terms and new % old == 0:
        old, new = ONE, new // old
    if align_corners:
        single = maximum(2 - extent, 0)  # a lone element needs a stride too, for its gradient
        stride, offset, divisor = extent - 1 + single, ZERO, maximum(length - 1, 1) + single
    elif mode == "nearest":
        stride, offset, divisor = old, ZERO, new
    else:  # the centres of the pixels correspond
        stride, offset, divisor = old * 2, old if TAPS[mode] == 1 else old - new, new * 2
    offset -= divisor * max(TAPS[mode] // 2 - 1, 0)
    common = gcd(stride.content, offset.content, divisor.content)
    stride, offset, divisor = (part // common for part in (stride, offset, divisor))
    return Window(length, expr(TAPS[mode]), stride, offset, ONE, divisor)


def _weights(
    window: Window, position: TensorView, lowest: Expr, dtype: DataType
) -> list[TensorView]:
    """Returns the weight of each tap, for positions from `lowest` on."""
    bias = maximum(-(window.stride * lowest + window.offset), 0) * window.divisor
    divisor = size_value(window.divisor)
    rest = math.cast(
        math.fmod(affine(position, window.stride, window.offset + bias), divisor), dtype
    )
    if window.divisor.constant:
        fraction = math.mul(rest, 1 / window.divisor.offset)
    else:
        fraction = math.div(rest, math.cast(divisor, dtype))
    remaining = math.sub(1.0, fraction)
    if window.taps == 2:
        return [remaining, fraction]

    def near(x: TensorView) -> TensorView:
        return math.add(
            math.mul(math.mul(math.sub(math.mul(x, _CUBIC + 2), _CUBIC + 3), x), x), 1.0
        )

    def far(x: TensorView, rest: TensorView) -> TensorView:  # at the distance 1 + x
        return math.mul(math.mul(math.mul(x, _CUBIC), rest), rest)

    return [far(fraction, remaining), near(fraction), near(remaining), far(remaining, fraction)]


def resampled(arg: TensorView, windows: Windows) -> TensorView:
    if all(window.taps == 1 for window in windows.values()):
        return squeeze(slide(arg, windows, None), tap_axes(windows))
    result = as_float(arg)
    for dim, window in reversed(list(windows.items())):
        taps = slide(result, {dim: window}, None)
        weights = _weights(window, positions(window.length, dim, taps.ndim), ZERO, taps.dtype)
        tap, weight = positions(window.taps, -1, taps.ndim), weights.pop()
        while weights:
            weight = math.where(math.eq(tap, len(weights) - 1), weights.pop(), weight)
        result = sum_(math.mul(taps, weight), -1)
    return result


def resampled_backward(
    grad: TensorView, windows: Windows, extents: Mapping[int, Expr]
) -> TensorView:
    result = as_float(grad)
    for dim, window in windows.items():
        transposed, (cover,) = transpose({dim: window}, extents, grad.ndim)
        terms = slide(result, transposed, 0)
        if window.taps == 1:
            result = sum_where([cover.is_tap], terms, transposed)
        else:
            weights = _weights(window, cover.position, transposed[dim].offset, terms.dtype)
            terms = math.where(cover.is_tap, terms, 0)  # a weight of 0 would not cancel infinity
            result = sum_(math.mul(terms, _share(cover, weights, extents[dim])), -1)
    return result


def _share(cover: Cover, weights: Sequence[TensorView], extent: Expr) -> TensorView:
    """Sums the weights of the taps that read an element. Those outside read the one at the edge."""
    is_first, is_last = (math.eq(cover.element, size_value(end)) for end in (ZERO, extent - 1))
    shares = []
    for tap, weight in enumerate(weights):
        at_or_behind = logical_or(math.le(cover.distance, tap), is_first)
        at_or_ahead = logical_or(math.ge(cover.distance, tap), is_last)
        shares.append(math.where(math.bitwise_and(at_or_behind, at_or_ahead), weight, -0.0))
    return reduce(math.add, shares)


def as_float(arg: TensorView) -> TensorView:
    if category(arg.dtype) is not Category.FLOAT:
        raise FuserError(f"is not defined for {arg.dtype}")
    return math.widened(arg)


@reports_errors
def interpolate(
    arg: TensorView, size: Sequence[Size], mode: str = "nearest", align_corners: bool = False
) -> TensorView:
    """Resizes the last axes. `mode` is "nearest", "nearest-exact", "linear" or "cubic".

    It finds its places with exact integers. torch uses f32, which for a few pairs of sizes makes
    "nearest" read the neighbouring element. The torch.compile backend keeps torch's choice.
    """
    extents = extents_of(arg, last_axes(arg, size, "size"))
    lengths = per_axis(size, len(extents), "size", 1)
    windows = {
        dim: resampling_window(extent, length, mode, align_corners)
        for (dim, extent), length in zip(extents.items(), lengths, strict=True)
    }
    return resampled(arg, windows)


@reports_errors
def interpolate_backward(
    grad: TensorView, input_size: Sequence[Size], mode: str = "nearest", align_corners: bool = False
) -> TensorView:
    """Returns the gradient of `interpolate`. `input_size` has the sizes of the resized axes."""
    extents = input_extents(grad, input_size)
    windows = {
        dim: resampling_window(extents[dim], length, mode, align_corners)
        for dim, length in extents_of(grad, list(extents)).items()
    }
    return resampled_backward(grad, windows, extents)
