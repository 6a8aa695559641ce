"""A depthwise convolution gives each channel a filter of its own."""

from collections.abc import Mapping

from fuser_mlir.domain.axes.window import Window
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.ops import elementwise as math
from fuser_mlir.frontend.ops.indexing import take_along_axis
from fuser_mlir.frontend.ops.reductions import sum_
from fuser_mlir.frontend.ops.shapes import broadcast, squeeze
from fuser_mlir.frontend.ops.windows import (
    PerAxis,
    Windows,
    affine,
    extents_of,
    positions,
    slide,
    sliding_windows,
    tap_axes,
)
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values import TensorView, as_tensor, shape_of
from fuser_mlir.frontend.values.result_types import common_type, for_math


def filtered(arg: TensorView, weight: TensorView, windows: Windows) -> TensorView:
    """Sums each window's taps times `weight`, which has an axis of channels and then the taps."""
    wide = for_math(common_type([arg, weight]))
    taps = slide(as_tensor(math.cast(arg, wide)), windows, 0)
    channels = arg.ndim - len(windows) - 1
    is_new = [dim != channels and dim < arg.ndim for dim in range(taps.ndim)]
    return sum_(math.mul(taps, broadcast(math.cast(weight, wide), is_new)), tap_axes(windows))


def filtered_backward(
    grad: TensorView, weight: TensorView, windows: Windows, extents: Mapping[int, Expr]
) -> TensorView:
    """Returns the gradient for the first operand of `filtered`, whose strides must be 1."""
    mirrored: dict[int, Window] = {}
    for axis, (dim, window) in enumerate(windows.items(), 1):
        mirrored[dim] = window._replace(length=extents[dim], offset=1 - window.span - window.offset)
        backwards = affine(positions(window.taps, axis, weight.ndim), -1, window.taps - 1)
        weight = take_along_axis(weight, backwards, axis)
    return filtered(grad, weight, mirrored)


@reports_errors
def depthwise_conv(
    arg: TensorView,
    weight: TensorView,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
) -> TensorView:
    """Convolves as torch does with a group for each channel.

    `arg` is `[batch, channels, ...]` and `weight` is `[channels, 1, ...]`.
    """
    if as_tensor(arg).ndim < 3 or as_tensor(weight).ndim != arg.ndim:
        ranks = f"{arg.ndim} and {weight.ndim}"
        raise FuserError(f"arg and weight need one rank of at least 3, not {ranks}")
    if shape_of(weight)[1].constant not in (1, None):
        raise FuserError(f"axis 1 of weight must have the size 1, not {shape_of(weight)[1]}")
    extents = extents_of(arg, range(2, arg.ndim))
    windows = sliding_windows(extents, weight.shape()[2:], stride, padding, dilation)
    return filtered(arg, squeeze(weight, [1]), windows)
