"""Decomposes the ops that compare with a bound which a 16-bit float may not hold.

bfloat16 rounds 0.7 to 0.6992. Whether that element lies at the bound 0.7 depends on whether the
kernel rounds the bound too, and torch's decompositions do not always follow its kernels.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fuser_mlir.torch_backend.dtypes import math_dtype
from fuser_mlir.torch_backend.nodes import aten


def _in_math_type(x: Tensor) -> Tensor:
    return x.to(math_dtype(x.dtype))


def hardtanh_backward(grad: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    """The kernels compare in f32."""
    wide = _in_math_type(x)
    return torch.where((wide <= low) | (wide >= high), 0, grad)


def _is_below(x: Tensor, bound: float) -> Tensor:
    """Tests for `x <= bound`. The GPU's kernel rounds the bound, and the CPU's does not."""
    return (_in_math_type(x) if x.is_cpu and bound != 0 else x) <= bound


def threshold(x: Tensor, bound: float, value: float) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    return torch.where(_is_below(x, bound), value, x)


def threshold_backward(grad: Tensor, x: Tensor, bound: float) -> Tensor:
    return torch.where(_is_below(x, bound), 0, grad)


def shrink_backward(grad: Tensor, x: Tensor, bound: float) -> Tensor:
    """The kernels round the bound."""
    return grad.masked_fill(x.abs() <= bound, 0)


def logit_backward(grad: Tensor, x: Tensor, eps: float | None = None) -> Tensor:
    """The kernels compare in f32, and NaN lies within their bounds."""
    wide, low = _in_math_type(x), eps or 0.0
    slope = _in_math_type(grad) / (wide * (1 - wide))
    outside = torch.nan if eps is None else 0
    return torch.where((wide < low) | (wide > 1 - low), outside, slope).to(x.dtype)


THRESHOLDS: dict[Any, Callable[..., Any]] = {
    aten.hardtanh_backward.default: hardtanh_backward,
    aten.threshold.default: threshold,
    aten.threshold_backward.default: threshold_backward,
    aten.hardshrink_backward.default: shrink_backward,
    aten.softshrink_backward.default: shrink_backward,
    aten.logit_backward.default: logit_backward,
}
