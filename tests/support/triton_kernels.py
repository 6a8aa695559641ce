"""A user's Triton kernel. Only a build of torch for CUDA brings Triton along."""

import torch
import triton
import triton.language as tl


@triton.jit
def _double(source, target, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_inside = offsets < count
    tl.store(target + offsets, 2 * tl.load(source + offsets, is_inside), is_inside)


def double_into(x, out):
    _double[(triton.cdiv(x.numel(), 16),)](x, out, x.numel(), BLOCK=16)
    return out


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return double_into(x, torch.empty_like(x))

    @staticmethod
    def backward(ctx, gradient):
        gradient = gradient.contiguous()
        return double_into(gradient, torch.empty_like(gradient))
