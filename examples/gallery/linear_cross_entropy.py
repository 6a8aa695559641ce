"""A language model's head and its loss are one op, so the loss starts in the product's kernel."""

from fuser_mlir import jit


@jit
def linear_cross_entropy(x, weight, labels):
    logits = (x @ weight.T).float()
    picked = logits.gather(-1, labels[:, None])[:, 0]
    return (logits.logsumexp(-1) - picked).mean()
