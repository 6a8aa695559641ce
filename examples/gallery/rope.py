"""A rotary embedding turns pairs of features, and its gradient turns them back."""

import torch

from fuser_mlir import jit


@jit
def rope(x, cos, sin):
    a, b = x.float().chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)
