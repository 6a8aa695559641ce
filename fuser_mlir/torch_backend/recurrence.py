"""Defines the linear recurrence as an op of torch's, which can be traced and differentiated."""

from typing import Any

import torch
from torch import Tensor


@torch.library.custom_op("fuser_mlir::linear_recurrence", mutates_args=())
def linear_recurrence(a: Tensor, b: Tensor) -> Tensor:
    """Returns `h[i] = a[i] * h[i - 1] + b[i]`. This code runs only if no fusion takes the op."""
    a, h, span = a.clone(), b.clone(), 1
    while span < len(h):
        h[span:] = a[span:] * h[:-span] + h[span:]
        a[span:] = a[span:] * a[:-span]
        span *= 2
    return h


def _save(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0], output)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient is the same recurrence backwards, with each factor one step earlier."""
    a, h = ctx.saved_tensors
    of_b = linear_recurrence(_delayed(a.flip(0)), grad.flip(0)).flip(0)
    return of_b * _delayed(h), of_b


def _delayed(x: Tensor) -> Tensor:
    return torch.constant_pad_nd(x, [0, 0] * (x.ndim - 1) + [1, -1])


linear_recurrence.register_fake(lambda a, b: torch.empty_like(b))
linear_recurrence.register_autograd(_gradients, setup_context=_save)
