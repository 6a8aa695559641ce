"""Keeps `interpolate` whole while AOTAutograd traces.

torch would take it apart into gathers at indices that it computes in floats, and their gradient
into scatters that add. As one op it becomes a window, whose gradient is a window too.
"""

import inspect
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.autograd import forward_ad
from torch.fx import GraphModule
from torch.nn import functional
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from fuser_mlir.dialects.fuser.windows import MAX_TAPS
from fuser_mlir.domain.axes.window import Window
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.ops.antialiasing import Resize
from fuser_mlir.frontend.ops.interpolation import resampling_window
from fuser_mlir.torch_backend.nodes import aten
from fuser_mlir.torch_backend.symbols import size_expr

_MODES = {
    "nearest": ("nearest", "upsample_nearest{}d"),
    "nearest-exact": ("nearest-exact", "_upsample_nearest_exact{}d"),
    "linear": ("linear", "upsample_linear{}d"),
    "bilinear": ("linear", "upsample_bilinear{}d"),
    "trilinear": ("linear", "upsample_trilinear{}d"),
    "bicubic": ("cubic", "upsample_bicubic{}d"),
    "bilinear-antialias": ("linear", "_upsample_bilinear{}d_aa"),
    "bicubic-antialias": ("cubic", "_upsample_bicubic{}d_aa"),
}
"""This maps each of torch's modes to the builder's, and to the name of its ATen op."""
ANTIALIAS = "-antialias"
_MAX_DENOMINATOR = 1000
_SIGNATURE = inspect.signature(functional.interpolate)


def windows_of(
    old: Sequence[Any], new: Sequence[Any], mode: str, align_corners: bool, scales: Sequence[float]
) -> dict[int, Window]:
    """Returns the windows that resize axes from 2 on. `scales` is empty if only sizes are given."""
    return {
        dim: resampling_window(
            size_expr(extent), size_expr(length), _MODES[mode][0], align_corners, ratio
        )
        for dim, extent, length, ratio in _axes(old, new, scales)
    }


def resizes_of(
    old: Sequence[Any], new: Sequence[Any], mode: str, align_corners: bool, scales: Sequence[float]
) -> dict[int, Resize]:
    """Does the same for a mode with antialiasing, whose number of taps depends on the sizes."""
    if align_corners or not all(isinstance(size, int) and size for size in (*old, *new)):
        raise FuserError("it aligns the corners, or its sizes vary")
    is_cubic = _MODES[mode][0] == "cubic"
    return {
        dim: Resize(extent, length, 1 / ratio if ratio else Fraction(extent, length), is_cubic)
        for dim, extent, length, ratio in _axes(old, new, scales)
    }


def _axes(
    old: Sequence[Any], new: Sequence[Any], scales: Sequence[float]
) -> Iterator[tuple[int, Any, Any, Fraction | None]]:
    """Yields each resized axis with its two sizes and its scale factor, if it has one."""
    if _scales_in_place(old, new, scales):
        raise FuserError("a scale factor leaves a size as it is")
    ratios = [Fraction(scale).limit_denominator(_MAX_DENOMINATOR) for scale in scales]
    if list(map(float, ratios)) != list(scales):
        raise FuserError("a scale factor is no simple fraction")
    return zip(range(2, len(old) + 2), old, new, ratios or [None] * len(old), strict=True)


def _scales_in_place(old: Sequence[Any], new: Sequence[Any], scales: Sequence[float]) -> bool:
    """Some of torch's kernels copy such an axis and others resample it, so the kernel must run."""
    return any(s != 1 and bool(a == b) for a, b, s in zip(old, new, scales, strict=False))


def _in_torch(
    suffix: str,
    x: Tensor,
    sizes: Sequence[Any],
    mode: str,
    align_corners: bool,
    scales: list[float],
) -> Tensor:
    op = getattr(aten, _MODES[mode][1].format(x.ndim - 2) + suffix).default
    result = op(x, *sizes, *([] if "nearest" in mode else [align_corners]), *scales)
    return result.contiguous(memory_format=suggest_memory_format(x))


@torch.library.custom_op("fuser_mlir::interpolate", mutates_args=())
def interpolate(
    x: Tensor, size: list[int], mode: str, align_corners: bool, scales: list[float]
) -> Tensor:
    return _in_torch("", x, [size], mode, align_corners, scales)


@torch.library.custom_op("fuser_mlir::interpolate_backward", mutates_args=())
def interpolate_backward(
    x: Tensor, size: list[int], mode: str, align_corners: bool, scales: list[float]
) -> Tensor:
    sizes = [x.shape[2:], [*x.shape[:2], *size]]
    return _in_torch("_backward", x, sizes, mode, align_corners, scales)


def _resized(x: Tensor, size: list[int], *settings: Any) -> Tensor:
    shape, layout = [*x.shape[:2], *size], suggest_memory_format(x)
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=layout)


def _remember(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.settings = list(inputs[0].shape[2:]), *inputs[2:]


for _op, _transposed in (interpolate, interpolate_backward), (interpolate_backward, interpolate):
    _op.register_fake(_resized)
    _op.register_autograd(
        lambda ctx, grad, other=_transposed: (other(grad, *ctx.settings), *[None] * 4),
        setup_context=_remember,
    )


def keep_interpolations(module: GraphModule) -> None:
    """Redirects the calls of `interpolate` in a graph from Dynamo."""
    for submodule in module.modules():
        if isinstance(submodule, GraphModule):
            for node in submodule.graph.nodes:
                if node.target is functional.interpolate and "example_value" in node.meta:
                    node.target = _traced_interpolate
                    node.args = node.meta["example_value"].dtype, *node.args
                    submodule.recompile()


def _traced_interpolate(dtype: torch.dtype, *args: Any, **kwargs: Any) -> Tensor:
    """`dtype` is the result's, which autocast may have widened. Dynamo has checked the rest."""
    given = _SIGNATURE.bind(*args, **kwargs)
    given.apply_defaults()
    x, size, factor, mode, align_corners, recomputes, antialias = given.args
    mode += ANTIALIAS if antialias else ""
    if mode in _MODES and _is_plain(x):
        scales = _per_axis(factor, x) if size is None else []
        if all(isinstance(scale, int | float) for scale in scales):
            size = _per_axis(size, x) if not scales else list(map(_scaled, x.shape[2:], scales))
            settings = mode, bool(align_corners), [] if recomputes else list(map(float, scales))
            if _scales_in_place(x.shape[2:], size, settings[2]) or _matches_torch(
                x, size, *settings
            ):
                return interpolate(x.to(dtype), size, *settings)
    return functional.interpolate(*args, **kwargs)


def _per_axis(value: Any, x: Tensor) -> list[Any]:
    return list(value) if isinstance(value, Sequence) else [value] * (x.ndim - 2)


def _scaled(size: Any, scale: float) -> Any:
    return size * int(scale) if scale == int(scale) else torch.sym_int(size * scale)


def _is_plain(x: Tensor) -> bool:
    """A custom op knows nothing of tensor subclasses, `torch.func` or forward-mode gradients."""
    return (
        x.dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
        and not is_traceable_wrapper_subclass(x)
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
    )


def _matches_torch(
    x: Tensor, size: Sequence[Any], mode: str, align_corners: bool, scales: list[float]
) -> bool:
    """Returns whether the windows read what torch reads, and they and their gradient are small."""
    if not all(isinstance(length, int | torch.SymInt) for length in size):
        return False
    try:
        if mode.endswith(ANTIALIAS):
            resizes = resizes_of(x.shape[2:], size, mode, align_corners, scales)
            windows = {dim: resize.window for dim, resize in resizes.items()}
        else:
            windows = windows_of(x.shape[2:], size, mode, align_corners, scales)
    except FuserError:
        return False
    for dim, window in windows.items():
        extent = size_expr(x.shape[dim])
        if window.taps == 1 and not _rounds_like_torch(window, mode, extent.constant):
            return False
        if window.taps.offset > MAX_TAPS:
            return False
        taps = window.transposed(extent).taps.constant
        if x.requires_grad and (not taps or taps > MAX_TAPS):
            return False
    return True


def _rounds_like_torch(window: Window, mode: str, extent: int | None) -> bool:
    """torch finds the nearest element in f32, and now and then that is the next one."""
    stride, divisor, length = (
        window.stride.constant,
        window.divisor.constant,
        window.length.constant,
    )
    if stride is None or divisor is None:
        return False
    if extent is None or length is None:
        return divisor.bit_count() == 1
    position = np.arange(length)
    centre = position.astype(np.float32) + np.float32(0.5 * (mode == "nearest-exact"))
    theirs = np.floor(centre * np.float32(stride / divisor))
    ours = (position * stride + window.offset.offset) // divisor
    return np.array_equal(np.minimum(theirs, extent - 1), ours)
