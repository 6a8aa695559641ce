"""Takes the bias out of convolutions, where torch spends a kernel on it and one on its gradient."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from fuser_mlir.torch_backend.nodes import aten


def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Any:
    if bias is None or bias.dtype is not x.dtype:  # an addition would promote the result
        return NotImplemented
    return aten.convolution(x, weight, None, *geometry) + bias.view(-1, *[1] * (x.ndim - 2))


def convolution_backward(grad: Tensor, *arguments: Any) -> Any:
    *settings, wanted = arguments
    if not wanted[2]:
        return NotImplemented
    others: Sequence[Tensor | None] = (None, None)
    if any(wanted[:2]):
        others = aten.convolution_backward(grad, *settings, [*wanted[:2], False])[:2]
    return *others, grad.sum([0, *range(2, grad.ndim)])


WITHOUT_BIAS: dict[Any, Callable[..., Any]] = {
    aten.convolution.default: convolution,
    aten.convolution_backward.default: convolution_backward,
}
