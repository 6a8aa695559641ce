"""Compiles a variant of attention that no library has. Without a GPU it is simulated."""

import torch

from fuser_mlir.torch_backend import Report


def attention(q, k, v, decay):
    """Capped scores fade with distance, and a query sees a window and the first four keys."""
    at = torch.arange(q.shape[-2], device=q.device)
    distance = at[:, None] - at
    scores = (q @ k.mT).float() * q.shape[-1] ** -0.5
    scores = 20 * torch.tanh(scores / 20) - decay[:, None, None] * distance
    visible = (distance >= 0) & ((distance < 32) | (at < 4))
    return scores.masked_fill(~visible, -torch.inf).softmax(-1).to(v.dtype) @ v


device = "cuda" if torch.cuda.is_available() else "cpu"
q, k, v = (torch.randn(1, 2, 64, 32, device=device).bfloat16().requires_grad_() for _ in "qkv")
decay = torch.tensor([0.05, 0.2], device=device)

report = Report()
fast = torch.compile(attention, backend="fuser_mlir", options={"report": report})
result = fast(q, k, v, decay)
result.sum().backward()
torch.testing.assert_close(result, attention(q, k, v, decay), atol=0.05, rtol=0.05)
print(report)
