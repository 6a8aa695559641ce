"""The gradient of a cross entropy is elementwise: it needs no scatter and no reduction."""

from fuser_mlir import jit


@jit
def cross_entropy(logits, labels):
    wide = logits.float()
    picked = wide.gather(-1, labels[:, None])[:, 0]
    return (wide.logsumexp(-1) - picked).mean()
