"""Translates pools, depthwise convolutions, interpolation and `unfold`, with their gradients."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from fuser_mlir.dialects.fuser.windows import MAX_TAPS
from fuser_mlir.domain.axes.window import Window
from fuser_mlir.domain.symbolic.expr import Expr, product
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.ops import filters, interpolation, pooling
from fuser_mlir.frontend.ops.antialiasing import antialiased, antialiased_backward
from fuser_mlir.frontend.ops.windows import (
    Windows,
    extents_of,
    fold_windows,
    slide,
    sliding_windows,
)
from fuser_mlir.frontend.values import TensorView, shape_of, size_of, size_value
from fuser_mlir.scheduling.common.window_cuts import LARGE_WINDOW
from fuser_mlir.torch_backend import window_calls
from fuser_mlir.torch_backend.dtypes import DATA_TYPES
from fuser_mlir.torch_backend.interpolations import ANTIALIAS, resizes_of, windows_of
from fuser_mlir.torch_backend.nodes import aten, is_view, op_name
from fuser_mlir.torch_backend.rules.table import RULES, CallSite, RuleKind, rule

_COSTLY = RuleKind.COSTLY
_ours: Any = torch.ops.fuser_mlir


def _result(site: CallSite, value: TensorView) -> Any:
    """Rounds as torch's kernel does where another kernel may read the value, which is then narrow.

    Elementwise ops always join a window's kernel, so they can carry on in f32.
    """
    seen, pending = {site.node}, [site.node]
    while pending:
        for user in pending.pop().users.keys() - seen:
            if is_view(user) or torch.Tag.pointwise in getattr(user.target, "tags", ()):
                seen.add(user)
                pending.append(user)
            elif user.target in RULES:
                return ops.cast(value, site.dtype)
    return value


def _operand(site: CallSite, x: TensorView, windows: Windows) -> Any:
    """Rounds what a large filter reads, since that is mostly stored by an earlier kernel."""
    return ops.cast(x, site.dtype) if product(_taps(windows)).offset >= LARGE_WINDOW else x


def _dims(site: CallSite) -> range:
    """Returns the axes that an op with `2d` or `3d` in its name works on."""
    rank = site.result.ndim
    return range(rank - (3 if "3d" in op_name(site.node) else 2), rank)


def _own_extents(site: CallSite, dims: Sequence[int]) -> dict[int, Expr]:
    return {dim: size_of(site.shape[dim]) for dim in dims}


def _with_lengths(windows: Windows, lengths: Mapping[int, Expr]) -> dict[int, Window]:
    """Uses torch's formulas for the sizes, so that they match those of the tensors nearby."""
    return {dim: window._replace(length=lengths[dim]) for dim, window in windows.items()}


def _few(*taps: Expr) -> None:
    """Windows fuse while their code can be unrolled. torch's kernels are left the larger ones."""
    if any(count.constant is None or count.offset > MAX_TAPS for count in taps):
        raise FuserError(f"a window may have over {MAX_TAPS} elements")


def _taps(windows: Windows) -> list[Expr]:
    return [window.taps for window in windows.values()]


def _covering(windows: Windows) -> list[Expr]:
    return [window.transposed(window.length).taps for window in windows.values()]


def _pool(
    extents: Mapping[int, Expr],
    lengths: Mapping[int, Expr],
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Windows:
    windows = pooling.pool_windows(extents, kernel, stride or None, padding, dilation, ceil_mode)
    _few(*_taps(windows))
    return _with_lengths(windows, lengths)


def _forward_pool(site: CallSite, x: TensorView, *geometry: Any) -> Windows:
    return _pool(extents_of(x, _dims(site)), _own_extents(site, _dims(site)), *geometry)


def _adaptive(extents: Mapping[int, Expr], lengths: Sequence[Any]) -> Windows:
    windows = pooling.adaptive_windows(extents, lengths)
    _few(*_taps(windows))
    return windows


def _with_indices(site: CallSite, x: TensorView, windows: Windows) -> tuple[Any, Any]:
    _few(product(_taps(windows)))
    largest = pooling.maxima(x, windows)
    taps = pooling.winning_taps(x, windows, largest)
    return ops.cast(largest, site.dtype), pooling.indices_of(taps, windows, extents_of(x, windows))


@rule(aten.max_pool2d.default, aten.max_pool3d.default, kind=_COSTLY)
def max_pool(site: CallSite, x: TensorView, *geometry: Any) -> Any:
    return _result(site, pooling.maxima(x, _forward_pool(site, x, *geometry)))


@rule(aten.max_pool2d_with_indices.default, aten.max_pool3d_with_indices.default, kind=_COSTLY)
def max_pool_with_indices(site: CallSite, x: TensorView, *geometry: Any) -> Any:
    return _with_indices(site, x, _forward_pool(site, x, *geometry))


@rule(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default, kind=_COSTLY)
def adaptive_max_pool(site: CallSite, x: TensorView, size: Any) -> Any:
    return _with_indices(site, x, _adaptive(extents_of(x, _dims(site)), size))


@rule(window_calls.max_pool_with_taps, kind=_COSTLY)
def max_pool_with_taps(site: CallSite, x: TensorView, kernel: Any, *geometry: Any) -> Any:
    dims = range(x.ndim - len(kernel), x.ndim)
    windows = _pool(extents_of(x, dims), _own_extents(site, dims), kernel, *geometry)
    largest = pooling.maxima(x, windows)
    taps = pooling.winning_taps(x, windows, largest)
    return ops.cast(largest, site.dtype), ops.cast(taps, DATA_TYPES[window_calls.TAP_TYPE])


@rule(window_calls.max_pool_taps_backward, kind=_COSTLY)
def max_pool_taps_backward(
    site: CallSite, grad: TensorView, taps: TensorView, size: Any, *geometry: Any
) -> Any:
    dims = range(grad.ndim - len(size), grad.ndim)
    extents = _own_extents(site, dims)
    windows = _pool(extents, extents_of(grad, dims), *geometry, ceil_mode=True)
    _few(product(_covering(windows)))
    return _result(site, pooling.route_by_taps(grad, taps, windows, extents))


def _routed(site: CallSite, grad: TensorView, indices: TensorView, windows: Windows) -> Any:
    _few(product(_covering(windows)))
    extents = _own_extents(site, _dims(site))
    return _result(site, pooling.route_by_indices(grad, indices, windows, extents))


@rule(
    aten.max_pool2d_with_indices_backward.default,
    aten.max_pool3d_with_indices_backward.default,
    kind=_COSTLY,
)
def max_pool_backward(site: CallSite, grad: TensorView, x: TensorView, *arguments: Any) -> Any:
    *geometry, indices = arguments
    windows = _pool(_own_extents(site, _dims(site)), extents_of(grad, _dims(site)), *geometry)
    return _routed(site, grad, indices, windows)


@rule(
    aten.adaptive_max_pool2d_backward.default,
    aten.adaptive_max_pool3d_backward.default,
    kind=_COSTLY,
)
def adaptive_max_pool_backward(site: CallSite, grad: TensorView, x: Any, indices: Any) -> Any:
    lengths = [grad.size(dim) for dim in _dims(site)]
    return _routed(site, grad, indices, _adaptive(_own_extents(site, _dims(site)), lengths))


@rule(aten.avg_pool2d.default, aten.avg_pool3d.default, kind=_COSTLY)
def avg_pool(
    site: CallSite,
    x: TensorView,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Any:
    windows = _forward_pool(site, x, kernel_size, stride, padding, 1, ceil_mode)
    return _result(site, pooling.averages(x, windows, count_include_pad, divisor_override))


@rule(aten.avg_pool2d_backward.default, aten.avg_pool3d_backward.default, kind=_COSTLY)
def avg_pool_backward(site: CallSite, grad: TensorView, x: Any, *arguments: Any) -> Any:
    kernel, stride, padding, ceil_mode, *counting = arguments
    extents = _own_extents(site, _dims(site))
    windows = _pool(extents, extents_of(grad, _dims(site)), kernel, stride, padding, 1, ceil_mode)
    return _result(site, pooling.spread_evenly(grad, windows, extents, *counting))


@rule(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default, kind=_COSTLY)
def adaptive_avg_pool(site: CallSite, x: TensorView, size: Any) -> Any:
    windows = _adaptive(extents_of(x, _dims(site)), size)
    return _result(site, pooling.averages(x, windows))


@rule(
    aten._adaptive_avg_pool2d_backward.default,
    aten._adaptive_avg_pool3d_backward.default,
    kind=_COSTLY,
)
def adaptive_avg_pool_backward(site: CallSite, grad: TensorView, x: Any) -> Any:
    extents = _own_extents(site, _dims(site))
    windows = _adaptive(extents, [grad.size(dim) for dim in extents])
    _few(*_covering(windows))
    return _result(site, pooling.spread_evenly(grad, windows, extents))


@rule(window_calls.depthwise_conv, kind=_COSTLY)
def depthwise_conv(site: CallSite, x: TensorView, weight: TensorView, *geometry: Any) -> Any:
    dims = range(2, x.ndim)
    windows = sliding_windows(extents_of(x, dims), weight.shape()[2:], *geometry)
    windows = _with_lengths(windows, _own_extents(site, dims))
    x = _for_each_filter(_operand(site, x, windows), site.argument(1).shape[0])
    return _result(site, filters.filtered(x, ops.squeeze(weight, [1]), windows))


@rule(window_calls.depthwise_input_gradient, kind=_COSTLY)
def depthwise_input_gradient(
    site: CallSite, grad: Any, weight: Any, size: Any, *geometry: Any
) -> Any:
    extents = _own_extents(site, range(2, grad.ndim))
    windows = sliding_windows(extents, weight.shape()[2:], *geometry)
    if any(window.stride != 1 for window in windows.values()):
        _few(product(_covering(windows)))
    grad = _operand(site, grad, windows)
    result = filters.input_gradient(grad, ops.squeeze(weight, [1]), windows, extents)
    if (multiplier := site.argument(1).shape[0] // size[0]) > 1:
        result = ops.sum(ops.reshape(result, [*site.shape[:2], multiplier, *site.shape[2:]]), [2])
    return _result(site, result)


@rule(window_calls.depthwise_weight_gradient, kind=_COSTLY)
def depthwise_weight_gradient(site: CallSite, grad: Any, x: Any, *geometry: Any) -> Any:
    dims = range(2, x.ndim)
    windows = _with_lengths(sliding_windows(extents_of(x, dims), *geometry), extents_of(grad, dims))
    grad, x = _operand(site, grad, windows), _operand(site, x, windows)
    x = _for_each_filter(x, site.result.shape[0])
    return ops.broadcast(filters.weight_gradient(grad, x, windows), [d == 1 for d in range(x.ndim)])


def _for_each_filter(x: TensorView, count: int) -> TensorView:
    """Repeats each channel for the filters that read it, of which there are `count` in all."""
    batch, channels, *image = x.shape()
    if (multiplier := count // (shape_of(x)[1].constant or count)) == 1:
        return x
    copies = ops.broadcast(x, [axis == 2 for axis in range(x.ndim + 1)])
    copies = ops.expand(copies, [batch, channels, multiplier, *image])
    return ops.reshape(copies, [batch, count, *image])


@rule(_ours.interpolate.default, kind=_COSTLY)
def interpolate(site: CallSite, x: TensorView, size: Any, *settings: Any) -> Any:
    sizes = site.argument(0).shape[2:], site.result.shape[2:]
    if settings[0].endswith(ANTIALIAS):
        return _result(site, antialiased(x, resizes_of(*sizes, *settings)))
    windows = windows_of(*sizes, *settings)
    return _result(site, interpolation.resampled(x, windows))


@rule(_ours.interpolate_backward.default, kind=_COSTLY)
def interpolate_backward(site: CallSite, grad: TensorView, size: Any, *settings: Any) -> Any:
    sizes = site.result.shape[2:], site.argument(0).shape[2:]
    if settings[0].endswith(ANTIALIAS):
        return _result(site, antialiased_backward(grad, resizes_of(*sizes, *settings)))
    windows = windows_of(*sizes, *settings)
    extents = _own_extents(site, list(windows))
    return _result(site, interpolation.resampled_backward(grad, windows, extents))


def _along(dim: int, rank: int, length: Any, size: Any, step: Any) -> Windows:
    if not rank:
        raise FuserError("the tensor has rank 0")
    return {dim: Window(size_of(length), size_of(size), size_of(step))}


@rule(aten.unfold.default)
def unfold(site: CallSite, x: TensorView, dim: int, size: Any, step: Any) -> Any:
    dim %= max(x.ndim, 1)
    return slide(x, _along(dim, x.ndim, site.shape[dim], size, step), 0)


@rule(aten.unfold_backward.default, kind=_COSTLY)
def unfold_backward(site: CallSite, grad: Any, shape: Any, dim: int, size: Any, step: Any) -> Any:
    dim %= max(site.result.ndim, 1)
    windows = _along(dim, site.result.ndim, grad.size(dim), size, step)
    _few(*_covering(windows))
    return _result(site, fold_windows(grad, windows, _own_extents(site, [dim])))


@rule(aten.im2col.default)
def im2col(
    site: CallSite, x: TensorView, kernel: Any, dilation: Any, padding: Any, stride: Any
) -> Any:
    patches = ops.unfold(x, kernel, stride, padding, dilation)
    return ops.reshape(_swap_pairs(patches), site.shape)


@rule(aten.col2im.default, kind=_COSTLY)
def col2im(
    site: CallSite, x: TensorView, size: Any, kernel: Any, dilation: Any, padding: Any, stride: Any
) -> Any:
    extents = _own_extents(site, _dims(site))
    windows = sliding_windows(extents, kernel, stride, padding, dilation)
    _few(product(_covering(windows)))
    lengths = [size_value(window.length) for window in windows.values()]
    patches = _swap_pairs(ops.reshape(x, [*site.shape[:-2], *kernel, *lengths]))
    return _result(site, fold_windows(patches, windows, extents))


def _swap_pairs(x: TensorView) -> TensorView:
    """Exchanges the two axes of positions with the two of taps."""
    return ops.permute(x, [*range(x.ndim - 4), -2, -1, -4, -3])
