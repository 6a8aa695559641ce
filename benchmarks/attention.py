"""Defines attention as users write it out. The experts are cuDNN's kernel and FlexAttention."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from benchmarks.programs import Program, normal

Change = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""It takes the scores, and the numbers of their head, query and key."""
Mask = Callable[[Tensor, Tensor], Tensor]


def _unchanged(scores: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return scores


def _soft_cap(scores: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return 50 * torch.tanh(scores / 50)


def _alibi(scores: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return scores + (key - query) * torch.exp2(-(head + 1) / 2)


def _causal(query: Tensor, key: Tensor) -> Tensor:
    return key <= query


def _window(query: Tensor, key: Tensor) -> Tensor:
    return (key <= query) & (query - key < 1024)


def _written_out(change: Change, visible: Mask | None = None) -> Callable[..., Tensor]:
    def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        heads, at = (torch.arange(size, device=q.device) for size in q.shape[1:3])
        scores = (q @ k.mT).float() * q.shape[-1] ** -0.5
        scores = change(scores, heads[:, None, None], at[:, None], at)
        if visible:
            scores = scores.masked_fill(~visible(at[:, None], at), -torch.inf)
        return scores.softmax(-1).to(v.dtype) @ v

    return attention


def decode_attention(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor) -> Tensor:
    scores = (q @ k.mT).float() * q.shape[-1] ** -0.5
    hidden = torch.arange(k.shape[2], device=k.device) >= lengths[:, None, None, None]
    return scores.masked_fill(hidden, -torch.inf).softmax(-1).to(v.dtype) @ v


def _cudnn(q: Tensor, k: Tensor, v: Tensor, is_causal: bool = False) -> Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return F.scaled_dot_product_attention(q, k, v, is_causal=is_causal)


def _flex(change: Change, visible: Mask) -> Callable[..., Tensor]:
    @cache
    def prepared(length: int) -> Callable[..., Any]:
        blocks = create_block_mask(lambda b, h, i, j: visible(i, j), None, None, length, length)
        compiled = torch.compile(flex_attention, dynamic=False)
        return partial(compiled, score_mod=lambda s, b, *at: change(s, *at), block_mask=blocks)

    return lambda q, k, v: prepared(q.shape[2])(q, k, v)


def _qkv(*shape: int) -> Callable[[], list[Tensor]]:
    return lambda: [normal(*shape) for _ in "qkv"]


def _cache() -> list[Tensor]:
    keys, values = (normal(16, 8, 4096, 128) for _ in "kv")
    return [normal(16, 8, 4, 128), keys, values, torch.randint(4000, 4097, (16,))]


_CAUSAL, _CAUSAL_CUDNN = _written_out(_unchanged, _causal), partial(_cudnn, is_causal=True)
ATTENTION = {
    "causal": Program(_CAUSAL, _qkv(1, 16, 4096, 128), expert=_CAUSAL_CUDNN),
    "full": Program(_written_out(_unchanged), _qkv(16, 12, 1024, 64), expert=_cudnn),
    "softcap_window": Program(
        _written_out(_soft_cap, _window), _qkv(1, 16, 4096, 128), expert=_flex(_soft_cap, _window)
    ),
    "alibi": Program(
        _written_out(_alibi, _causal), _qkv(4, 16, 2048, 64), expert=_flex(_alibi, _causal)
    ),
    "causal_train": Program(_CAUSAL, _qkv(2, 16, 2048, 128), trains=True, expert=_CAUSAL_CUDNN),
    "decode_attention": Program(decode_attention, _cache),
}
