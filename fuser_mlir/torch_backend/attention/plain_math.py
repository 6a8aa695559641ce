"""Holds the pieces from which torch's calls of attention are rebuilt, for AOTAutograd to trace."""

import math
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.fx import Node

from fuser_mlir.torch_backend.nodes import has_data_dependent_shape, hint


def traced(node: Node) -> Any:
    """Returns the fake value of a node in a graph from Dynamo."""
    return node.meta.get("example_value")


def is_plain(x: object) -> bool:
    """A subclass, or a tensor of `torch.func`, may have its own meaning of an op."""
    is_dense = type(x) is FakeTensor and x.layout is torch.strided
    return is_dense and not has_data_dependent_shape(x)  # pyright: ignore[reportArgumentType]


def product(a: Tensor, b: Tensor) -> Tensor:
    """This is always a `bmm`, whereas `matmul` folds a batch of one into an `mm`."""
    b = b.expand(*a.shape[:-2], *b.shape[-2:])
    return torch.bmm(a.flatten(0, -3), b.flatten(0, -3)).view(*a.shape[:-1], b.size(-1))


def repeat_heads(x: Tensor, heads: int) -> Tensor:
    """Repeats each head of keys or values for its group of query heads. A chain copies nothing."""
    *batch, own, length, width = x.shape
    if own in (1, heads):
        return x
    groups = int(own), int(heads) // int(own)  # which keeps these sizes from being symbolic
    return x.unsqueeze(-3).expand(*batch, *groups, length, width).flatten(-4, -3)


def memory_order(x: Tensor) -> list[int]:
    """Returns the axes, outermost first."""
    return sorted(range(x.ndim), key=lambda axis: -hint(x.stride(axis)))


def in_memory_order(x: Tensor, order: list[int]) -> Tensor:
    return x.permute(order).contiguous().permute(sorted(order, key=order.__getitem__))


class Softmax(torch.autograd.Function):
    """Returns the weights along the last axis, each row's maximum, and the weights' divisor.

    A `sink` is one more score for each row, whose weight is not returned. A row that is hidden
    whole gets weights of 0. The maximum counts as a constant, which is right for any function of
    the weights and of `maximum + log(divisor)`.
    """

    @staticmethod
    def forward(ctx: Any, scores: Tensor, sink: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        peak = scores.amax([-1], keepdim=True)
        shift = peak.masked_fill(peak == -math.inf, 0)
        terms = (scores - shift).exp()
        total = terms.sum([-1], keepdim=True)
        divisor, sink_term = total.masked_fill(total == 0, 1), None
        if sink is not None:  # if its term overflows, the weights are 0, as they should be
            sink_term = (sink - shift).exp()
            divisor = divisor + sink_term
        weights = terms / divisor
        ctx.save_for_backward(weights, divisor, sink_term)
        ctx.mark_non_differentiable(peak)
        ctx.set_materialize_grads(False)
        return weights, peak, divisor

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor, Tensor | None]:
        (weights, divisor, sink_term), (grad, _, grad_divisor) = ctx.saved_tensors, grads
        terms = (torch.zeros_like(weights) if grad is None else grad) * weights
        mean = terms.sum([-1], keepdim=True)
        if grad_divisor is not None:
            mean = mean - grad_divisor * divisor
        grad_sink = None
        if sink_term is not None:
            grad_sink = -mean * torch.where(sink_term < math.inf, sink_term / divisor, 1)
        return terms - weights * mean, grad_sink
