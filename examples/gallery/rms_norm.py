"""RMS norm is one kernel, and its two gradients are one pass over memory."""

from fuser_mlir import jit


@jit
def rms_norm(x, weight, eps=1e-6):
    wide = x.float()
    scale = (wide.square().mean(-1, keepdim=True) + eps).rsqrt()
    return (wide * scale * weight).to(x.dtype)
