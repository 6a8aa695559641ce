"""Compares all that a call leaves behind with eager mode, for functions of tensors and modules."""

import copy

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from tests.support import compiling
from tests.support.compiling import DEVICE

INF, NAN = float("inf"), float("nan")
BF16, FP16 = torch.bfloat16, torch.float16


def rand(*shape, dtype=torch.float32, grad=False):
    return torch.randn(shape, device=DEVICE).to(dtype).requires_grad_(grad)


def ints(low, high, *shape, dtype=torch.int64):
    return torch.randint(low, high, shape, device=DEVICE).to(dtype)


def tensor(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def compiled(function, dynamic=None):
    return compiling.compiled(function, dynamic=dynamic)[0]


def outcome(function, inputs):
    """The results, the inputs afterwards, and the gradients for fixed weights on the results."""
    inputs = copy.deepcopy(inputs)
    results = [each for each in tree_leaves(function(*inputs)) if isinstance(each, torch.Tensor)]
    state = [
        each
        for leaf in tree_leaves(inputs)
        for each in (
            [*leaf.parameters(), *leaf.buffers()] if isinstance(leaf, nn.Module) else [leaf]
        )
        if isinstance(each, torch.Tensor)
    ]
    sources = [each for each in state if each.requires_grad]
    ends = [each for each in results if each.requires_grad]
    weights = [
        torch.arange(y.numel(), device=y.device).cos().view(y.shape).to(y.dtype) for y in ends
    ]
    grads = torch.autograd.grad(ends, sources, weights, allow_unused=True) if ends else ()
    return {"results": results, "inputs": state, "gradients": list(grads)}


def check(function, *inputs, fast=None, tol=1e-4, strides=False):
    got, want = outcome(fast or compiled(function), inputs), outcome(function, inputs)
    torch.testing.assert_close(got, want, rtol=tol, atol=tol, equal_nan=True)
    if strides:
        for ours, eager in zip(got["results"], want["results"], strict=True):
            steps = zip(ours.stride(), eager.stride(), eager.shape, strict=True)
            assert all(a == b or size == 1 for a, b, size in steps)


def check_each(function, calls, tol=1e-4, dynamic=True):
    fast = compiled(function, dynamic=dynamic)
    for inputs in calls:
        check(function, *inputs, fast=fast, tol=tol)
