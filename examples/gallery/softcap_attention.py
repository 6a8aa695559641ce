"""Causal attention with capped scores is one kernel. Its gradient never stores the scores."""

import torch

from fuser_mlir import jit


@jit
def softcap_attention(q, k, v, cap=50.0):
    scores = (q @ k.mT).float() * q.shape[-1] ** -0.5
    scores = cap * torch.tanh(scores / cap)
    at = torch.arange(q.shape[-2], device=q.device)
    scores = scores.masked_fill(at > at[:, None], -torch.inf)
    return scores.softmax(-1).to(v.dtype) @ v
