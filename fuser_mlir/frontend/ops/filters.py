"""A depthwise convolution gives each channel a filter of its own."""

from collections.abc import Mapping

from fuser_mlir.dialects.fuser.windows import MAX_TAPS
from fuser_mlir.domain.axes.window import Window
from fuser_mlir.domain.symbolic.expr import Expr, ceildiv, expr, product
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.ops import elementwise as math
from fuser_mlir.frontend.ops.indexing import take_along_axis
from fuser_mlir.frontend.ops.reductions import sum_
from fuser_mlir.frontend.ops.shapes import broadcast, permute, squeeze
from fuser_mlir.frontend.ops.windows import (
    PerAxis,
    Windows,
    affine,
    check_lengths,
    extents_of,
    positions,
    slide,
    sliding_windows,
    sum_where,
    tap_axes,
    transpose,
)
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values import TensorView, as_tensor, shape_of
from fuser_mlir.frontend.values.result_types import common_type, for_math

_BLOCK_PRODUCTS = 2800
"""A thread multiplies about this many pairs for one block of a weight's gradient."""


def _widened(*tensors: TensorView) -> list[TensorView]:
    wide = for_math(common_type(tensors))
    return [as_tensor(math.cast(tensor, wide)) for tensor in tensors]


def _beside(weight: TensorView, taps: TensorView) -> TensorView:
    """Lines a weight up with the channels and the taps of an unfolded tensor."""
    rank = taps.ndim - weight.ndim + 1
    return broadcast(weight, [dim != 1 and dim < rank for dim in range(taps.ndim)])


def filtered(arg: TensorView, weight: TensorView, windows: Windows) -> TensorView:
    """Sums each window's taps times `weight`, which has an axis of channels and then the taps."""
    arg, weight = _widened(arg, weight)
    taps = slide(arg, windows, 0)
    return sum_(math.mul(taps, _beside(weight, taps)), tap_axes(windows))


def input_gradient(
    grad: TensorView, weight: TensorView, windows: Windows, extents: Mapping[int, Expr]
) -> TensorView:
    """Returns the gradient for the first operand of `filtered`.

    With a stride, each element meets only the taps of its own phase.
    """
    grad, weight = _widened(grad, weight)
    if all(window.stride == 1 for window in windows.values()):
        return _mirrored(grad, weight, windows, extents)
    transposed, covers = transpose(windows, extents, grad.ndim)
    terms = slide(grad, transposed, 0)
    weight = _beside(weight, terms)
    for axis, cover in enumerate(covers, grad.ndim):
        weight = take_along_axis(weight, cover.nearest_tap, axis)
    return sum_where([cover.is_tap for cover in covers], math.mul(terms, weight), windows)


def _mirrored(
    grad: TensorView, weight: TensorView, windows: Windows, extents: Mapping[int, Expr]
) -> TensorView:
    mirrored: dict[int, Window] = {}
    for axis, (dim, window) in enumerate(windows.items(), 1):
        mirrored[dim] = window._replace(length=extents[dim], offset=1 - window.span - window.offset)
        backwards = affine(positions(window.taps, axis, weight.ndim), -1, window.taps - 1)
        weight = take_along_axis(weight, backwards, axis)
    return filtered(grad, weight, mirrored)


def weight_gradient(grad: TensorView, arg: TensorView, windows: Windows) -> TensorView:
    """Returns the gradient for the second operand of `filtered`.

    Each tap's is a sum over all positions. Blocks of positions are summed first, as windows of
    their own, so that one thread reads a block once for all the taps.
    """
    grad, arg = _widened(grad, arg)
    rank, count, blocks = arg.ndim, len(windows), _blocks(windows)
    whole = {
        dim: window._replace(length=blocks[dim].length * blocks[dim].taps)
        for dim, window in windows.items()
    }
    taps = slide(slide(arg, whole, 0), blocks, 0)
    taps = permute(taps, [*range(rank, rank + count), *range(rank), *tap_axes(blocks)])
    partial = sum_(math.mul(taps, slide(grad, blocks, 0)), tap_axes(blocks))
    total = sum_(partial, [count, *(count + dim for dim in windows)])
    return permute(total, [count, *range(count)])


def _blocks(windows: Windows) -> dict[int, Window]:
    """Cuts the positions into blocks of equal length, as large as a thread has room for."""
    taps = product(window.taps for window in windows.values()).constant or _BLOCK_PRODUCTS
    room, blocks = min(_BLOCK_PRODUCTS // taps, MAX_TAPS), dict[int, Window]()
    for dim, window in reversed(list(windows.items())):
        side = max(min(room, 32 if len(windows) == 1 else 8), 1)
        if length := window.length.constant:
            side = ceildiv(length, ceildiv(length, side)).offset
        blocks[dim] = Window(ceildiv(window.length, side), expr(side), expr(side))
        room //= side
    return dict(sorted(blocks.items()))


def _windows(
    arg: TensorView, weight: TensorView, stride: PerAxis, padding: PerAxis, dilation: PerAxis
) -> Windows:
    if as_tensor(arg).ndim < 3 or as_tensor(weight).ndim != arg.ndim:
        ranks = f"{arg.ndim} and {weight.ndim}"
        raise FuserError(f"arg and weight need one rank of at least 3, not {ranks}")
    if shape_of(weight)[1].constant not in (1, None):
        raise FuserError(f"axis 1 of weight must have the size 1, not {shape_of(weight)[1]}")
    extents = extents_of(arg, range(2, arg.ndim))
    return sliding_windows(extents, weight.shape()[2:], stride, padding, dilation)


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
    windows = _windows(arg, weight, stride, padding, dilation)
    return filtered(arg, squeeze(weight, [1]), windows)


@reports_errors
def depthwise_conv_backward(
    grad: TensorView,
    arg: TensorView,
    weight: TensorView,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
) -> tuple[TensorView, TensorView]:
    """Returns the gradients of `depthwise_conv` for `arg` and for `weight`."""
    windows = _windows(arg, weight, stride, padding, dilation)
    if as_tensor(grad).ndim != arg.ndim:
        raise FuserError(f"grad must have the rank of arg, {arg.ndim}, not {grad.ndim}")
    check_lengths(grad, windows)
    return (
        input_gradient(grad, squeeze(weight, [1]), windows, extents_of(arg, windows)),
        broadcast(weight_gradient(grad, arg, windows), [dim == 1 for dim in range(arg.ndim)]),
    )
