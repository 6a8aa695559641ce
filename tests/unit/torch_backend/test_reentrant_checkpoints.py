"""A reentrant checkpoint runs a function without gradients and then with them, from one seed."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from fuser_mlir import jit
from tests.support.compiling import DEVICE, compiled, randn


def through_backend(function):
    return compiled(function)[0]


@pytest.mark.parametrize(
    ("wrap", "rows", "keys", "is_masked"),
    [
        (jit, 32, 32, False),
        (through_backend, 512, 512, False),
        (through_backend, 16, 32, True),
    ],
)
def test_attention_drops_the_same_weights_both_times(wrap, rows, keys, is_masked):
    """The values pick the first weights into the output, and those of its gradient into theirs."""

    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, dropout_p=0.5)

    def picker(length):
        return torch.eye(length, 16, dtype=torch.bfloat16, device=DEVICE)[None, None]

    q, k = (randn(1, 1, length, 16).bfloat16() for length in (rows, keys))
    mask = torch.ones(rows, keys, dtype=torch.bool, device=DEVICE) if is_masked else None
    v = picker(keys).requires_grad_()
    output = checkpoint(wrap(attend), q, k, v, mask, use_reentrant=True)
    output.backward(picker(rows))
    is_kept = output[0, 0, :16] != 0
    assert 0.3 < is_kept.float().mean() < 0.7
    assert torch.equal(is_kept, v.grad[0, 0, :16].T != 0)


@pytest.mark.parametrize(("rows", "trained"), [(16, "qkv"), (32, "qkv"), (32, "v")])
def test_each_of_several_dropouts_is_the_same_with_and_without_gradients(rows, trained):
    """The backward pass repeats one of the draws, and 16 rows are too few for its chains."""

    def block(q, k, v):
        side, _ = F.dropout(q, 0.5), F.dropout(k, 0.5)
        k = checkpoint(lambda x: F.dropout(x, 0.25).sin(), k, use_reentrant=False)
        weights = F.dropout((q @ k.mT).float().softmax(-1), 0.5)
        return F.dropout(weights.bfloat16() @ v, 0.5), side

    lengths = {"q": rows, "k": 32, "v": 32}
    inputs = [
        randn(1, 2, n, 16).bfloat16().requires_grad_(x in trained) for x, n in lengths.items()
    ]
    fast, results = through_backend(block), []
    for mode in torch.no_grad, torch.enable_grad:
        torch.manual_seed(0)
        with mode():
            results.append(fast(*inputs))
    torch.testing.assert_close(*results, rtol=0.05, atol=0.05)
