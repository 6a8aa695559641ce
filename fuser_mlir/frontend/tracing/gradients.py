"""Finds the torch tensors whose gradients a `jit` call would cut, since it records none."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from fuser_mlir.runtime.arrays.kinds import is_torch


def why_gradient_is_lost(value: Any) -> str | None:
    if not is_torch(value):
        return None
    torch = sys.modules["torch"]
    if value.requires_grad and torch.is_grad_enabled():
        return (
            "it requires a gradient, and a jit function records none: detach it, call under "
            "torch.no_grad(), or use the torch.compile backend"
        )
    if torch.autograd.forward_ad.unpack_dual(value).tangent is not None:
        return "it has a forward-mode tangent, which a jit function would drop: detach it"
    return None


def gradient_test(example: Sequence[Any]) -> Callable[[], bool] | None:
    """Returns a quick test of whether inputs that match the example could lose a gradient now.

    Inputs match only if the same ones require a gradient. Without torch tensors it is `None`.
    """
    if not (tensors := list(filter(is_torch, example))):
        return None
    torch = sys.modules["torch"]
    forward_mode, is_grad_enabled = torch.autograd.forward_ad, torch.is_grad_enabled
    if any(tensor.requires_grad for tensor in tensors):
        return lambda: is_grad_enabled() or forward_mode._current_level >= 0
    return lambda: forward_mode._current_level >= 0
