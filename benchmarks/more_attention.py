"""Defines variants of attention that were written after the tuning on those of `attention.py`."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention

from benchmarks.programs import Program

_SIDE, _REACH = 64, 6
"""An image has this many pixels a side, and each sees those up to this far away."""


def _scores(q: Tensor, k: Tensor) -> Tensor:
    return (q @ k.mT).float() * q.shape[-1] ** -0.5


def _positions(q: Tensor) -> tuple[Tensor, Tensor]:
    at = torch.arange(q.shape[-2], device=q.device)
    return at[:, None], at


def _attend(scores: Tensor, visible: Tensor, v: Tensor) -> Tensor:
    return scores.masked_fill(~visible, -torch.inf).softmax(-1).to(v.dtype) @ v


def _prefix(i: Tensor, j: Tensor) -> Tensor:
    return (j <= i) | (j < 400)


def _recent(i: Tensor, j: Tensor) -> Tensor:
    return (j <= i) & (j > i - 512)


def _nearby(i: Tensor, j: Tensor) -> Tensor:
    return ((i // _SIDE - j // _SIDE).abs() <= _REACH) & ((i % _SIDE - j % _SIDE).abs() <= _REACH)


def _blocks(i: Tensor, j: Tensor) -> Tensor:
    return j // 384 <= i // 384


def _streaming(i: Tensor, j: Tensor) -> Tensor:
    return (j <= i) & ((j < 4) | (i - j < 768))


def _band(i: Tensor, j: Tensor) -> Tensor:
    return (i - j).abs() <= 256


def block_causal(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _attend(_scores(q, k), _blocks(*_positions(q)), v)


def streaming(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _attend(_scores(q, k), _streaming(*_positions(q)), v)


def band(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _attend(_scores(q, k), _band(*_positions(q)), v)


def prefix_lm(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _attend(_scores(q, k), _prefix(*_positions(q)), v)


def grouped_window(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    return _attend(_scores(q, k), _recent(*_positions(q)), v)


def padded(q: Tensor, k: Tensor, v: Tensor, is_token: Tensor) -> Tensor:
    return _attend(_scores(q, k), is_token[:, None, None], v)


def learned_bias(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    return (_scores(q, k) + bias).softmax(-1).to(v.dtype) @ v


def documents(q: Tensor, k: Tensor, v: Tensor, ids: Tensor) -> Tensor:
    i, j = _positions(q)
    return _attend(_scores(q, k), (j <= i) & (ids[:, None, :, None] == ids[:, None, None]), v)


def sinks(q: Tensor, k: Tensor, v: Tensor, logits: Tensor) -> Tensor:
    scores = _scores(q, k).masked_fill(~_recent(*_positions(q)), -torch.inf)
    joined = torch.cat((scores, logits[:, None, None].expand(*scores.shape[:-1], 1)), -1)
    return joined.softmax(-1)[..., :-1].to(v.dtype) @ v


def cross(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Takes the heads side by side, as projections leave them."""
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return (_scores(q, k).softmax(-1).to(v.dtype) @ v).transpose(1, 2).flatten(2)


def neighbourhood(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _attend(_scores(q, k), _nearby(*_positions(q)), v)


def retention(q: Tensor, k: Tensor, v: Tensor, rates: Tensor) -> Tensor:
    """Has no softmax. Each head forgets the past at its own rate."""
    i, j = _positions(q)
    decay = torch.where(j <= i, ((j - i) * rates[:, None, None]).exp(), 0)
    return (_scores(q, k) * decay).to(v.dtype) @ v


def _fade(scores: Tensor, head: Tensor, i: Tensor, j: Tensor) -> Tensor:
    return scores + (j - i) * torch.exp2(-1 - head / 2)


def fading_window(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    i, j = _positions(q)
    heads = torch.arange(q.shape[1], device=q.device)[:, None, None]
    return _attend(_fade(_scores(q, k), heads, i, j), _recent(i, j), v)


def _flex_fading(q: Tensor, k: Tensor, v: Tensor, blocks: Any) -> Tensor:
    return flex_attention(q, k, v, lambda s, b, h, i, j: _fade(s, h, i, j), blocks)


@cache
def _compiled_flex() -> Callable[..., Any]:
    return torch.compile(flex_attention, dynamic=False)


def _flex(q: Tensor, k: Tensor, v: Tensor, blocks: Any) -> Tensor:
    return _compiled_flex()(q, k, v, block_mask=blocks, enable_gqa=q.shape[1] != k.shape[1])


def _flex_with_sinks(q: Tensor, k: Tensor, v: Tensor, logits: Tensor, blocks: Any) -> Tensor:
    out, aux = flex_attention(q, k, v, block_mask=blocks, return_aux=AuxRequest(lse=True))
    return (out * (aux.lse - logits[:, None]).sigmoid()[..., None]).to(v.dtype)


def _with_blocks(visible: Callable[..., Tensor], kept: int = 3) -> Callable[..., Sequence[Any]]:
    """Builds FlexAttention's block mask, which is not timed. Inputs past `kept` are its data."""

    def repack(*inputs: Tensor) -> Sequence[Any]:
        (batch, _, length, _), data = inputs[0].shape, inputs[kept:]

        def mask(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
            return visible(i, j, b, *data) if data else visible(i, j)

        return *inputs[:kept], create_block_mask(mask, batch, None, length, length)

    return repack


def _heads(*shapes: Sequence[int]) -> list[Tensor]:
    """The last shape also serves the operands that have none."""
    return [torch.randn(shapes[min(n, len(shapes) - 1)]).bfloat16() for n in range(3)]


def _cudnn_cross(*operands: Tensor) -> Tensor:
    heads = F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in operands))
    return heads.transpose(1, 2).flatten(2)


MORE_ATTENTION = {
    "prefix_lm_train": Program(
        prefix_lm, lambda: _heads((4, 16, 2048, 64)), True, _flex, _with_blocks(_prefix)
    ),
    "grouped_window_train": Program(
        grouped_window,
        lambda: _heads((1, 32, 2048, 128), (1, 8, 2048, 128)),
        True,
        _flex,
        _with_blocks(_recent),
    ),
    "padded_train": Program(
        padded,
        lambda: [
            *_heads((32, 12, 512, 64)),
            torch.arange(512) < 256 + 8 * torch.arange(32)[:, None],
        ],
        True,
        _flex,
        _with_blocks(lambda i, j, b, is_token: is_token[b, j]),
    ),
    "learned_bias_train": Program(
        learned_bias,
        lambda: [*_heads((8, 12, 512, 64)), torch.randn(1, 12, 512, 512).bfloat16()],
        True,
        F.scaled_dot_product_attention,
    ),
    "documents": Program(
        documents,
        lambda: [*_heads((2, 16, 4096, 128)), (torch.arange(8192) ** 2 >> 23).view(2, 4096)],
        expert=_flex,
        repack=_with_blocks(lambda i, j, b, ids: (j <= i) & (ids[b, i] == ids[b, j])),
    ),
    "sinks": Program(
        sinks,
        lambda: [*_heads((1, 32, 4096, 64)), torch.randn(32)],
        expert=torch.compile(_flex_with_sinks, dynamic=False),
        repack=_with_blocks(_recent, kept=4),
    ),
    "cross": Program(
        cross, lambda: _heads((8, 4096, 10, 64), (8, 77, 10, 64)), expert=_cudnn_cross
    ),
    "neighbourhood": Program(
        neighbourhood,
        lambda: _heads((4, 8, _SIDE**2, 32)),
        expert=_flex,
        repack=_with_blocks(_nearby),
    ),
    "block_causal_train": Program(
        block_causal, lambda: _heads((2, 12, 3072, 96)), True, _flex, _with_blocks(_blocks)
    ),
    "band_train": Program(
        band, lambda: _heads((4, 12, 2048, 64)), True, _flex, _with_blocks(_band)
    ),
    "streaming": Program(
        streaming, lambda: _heads((1, 16, 4096, 128)), expert=_flex, repack=_with_blocks(_streaming)
    ),
    "retention": Program(
        retention,
        lambda: [*_heads((2, 8, 2048, 128)), 2.0 ** -torch.arange(5, 13)],
        expert=torch.compile(retention, dynamic=False),
    ),
    "fading_window_train": Program(
        fading_window,
        lambda: _heads((2, 16, 3072, 64)),
        True,
        torch.compile(_flex_fading, dynamic=False),
        _with_blocks(_recent),
    ),
}
