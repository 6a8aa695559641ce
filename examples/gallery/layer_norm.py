"""Layer norm saves two numbers for each row, and computes the rest again."""

from fuser_mlir import jit


@jit
def layer_norm(x, weight, bias, eps=1e-5):
    wide = x.float()
    centred = wide - wide.mean(-1, keepdim=True)
    scale = (centred.square().mean(-1, keepdim=True) + eps).rsqrt()
    return (centred * scale * weight + bias).to(x.dtype)
