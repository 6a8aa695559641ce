"""SwiGLU gates one half of each row by the other. It saves only its input."""

import torch.nn.functional as F

from fuser_mlir import jit


@jit
def swiglu(x):
    gate, up = x.float().chunk(2, -1)
    return (F.silu(gate) * up).to(x.dtype)
