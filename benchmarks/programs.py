"""Defines plain PyTorch functions beyond norms and elementwise chains, as users write them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Program(NamedTuple):
    function: Callable[..., Any]
    inputs: Callable[[], Sequence[Tensor]]
    trains: bool = False
    """This says whether a call also takes the gradient of each float input."""
    expert: Callable[..., Any] | None = None
    """This is the specialised call of a library that someone who knows the field would use."""
    repack: Callable[..., Sequence[Any]] = lambda *inputs: inputs
    """This makes the expert's inputs, and is not timed."""
    constants: Sequence[int] = ()
    """The inputs at these positions get no gradient."""


def _floats(*shape: int) -> Tensor:
    return torch.randn(shape)


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape).to(dtype)


def weights(*shape: int) -> Tensor:
    """Their scale keeps the sums of a linear layer near 1."""
    return (torch.randn(shape) / shape[-1] ** 0.5).bfloat16()


def _channels_last(*shape: int) -> Tensor:
    return normal(*shape).contiguous(memory_format=torch.channels_last)


def top_p(logits: Tensor) -> Tensor:
    ordered = logits.softmax(-1).sort(descending=True).values
    kept = torch.where(ordered.cumsum(-1) - ordered < 0.9, ordered, 0)
    return kept / kept.sum(-1, keepdim=True)


def router(logits: Tensor) -> tuple[Tensor, Tensor]:
    gates, chosen = logits.softmax(-1).topk(8)
    return gates / gates.sum(-1, keepdim=True), chosen


def messages(x: Tensor, source: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    return torch.zeros_like(x).index_add(0, target, x[source] * weight[:, None]).relu()


def histogram(x: Tensor) -> Tensor:
    bins = (x * 32 + 128).long().clamp(0, 255)
    return x.new_zeros(256).scatter_add(0, bins, torch.ones_like(x))


def heat(u: Tensor) -> Tensor:
    around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    return u[1:-1, 1:-1] + 0.2 * (around - 4 * u[1:-1, 1:-1])


def quantise_blocks(x: Tensor) -> tuple[Tensor, Tensor]:
    blocks = x.float().unflatten(-1, (-1, 128))
    scale = blocks.abs().amax(-1, keepdim=True).clamp_min(1e-6) / 448
    return (blocks / scale).to(torch.float8_e4m3fn).flatten(-2), scale


def image_normalise(pixels: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    return ((pixels.permute(0, 3, 1, 2) / 255 - mean) / deviation).bfloat16().contiguous()


def rope_inline(x: Tensor) -> Tensor:
    positions, pairs = torch.arange(x.shape[2], device=x.device), torch.arange(64, device=x.device)
    angles = (positions[:, None] * 10000.0 ** (-pairs / 64)).repeat(1, 2)
    first, second = x.chunk(2, -1)
    return x * angles.cos().to(x.dtype) + torch.cat((-second, first), -1) * angles.sin().to(x.dtype)


def rope_complex(x: Tensor, turns: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)


_IRREGULAR = {
    "cumsum_rows": Program(
        lambda x: F.softplus(x).cumsum(-1).neg().exp(), lambda: [_floats(8192, 4096) - 8]
    ),
    "cumsum_long": Program(lambda x: (x > 0).cumsum(0), lambda: [_floats(1 << 25)]),
    "top_p": Program(top_p, lambda: [3 * _floats(64, 128256)]),
    "router": Program(router, lambda: [_floats(65536, 128)]),
    "top_50": Program(
        lambda x: (x / 0.7).topk(50).values.softmax(-1), lambda: [_floats(256, 128256)]
    ),
    "embedding_train": Program(
        lambda table, ids: F.embedding(ids, table) * 32,
        lambda: [normal(32000, 1024), torch.randint(32000, (16, 2048))],
        trains=True,
    ),
    "messages": Program(
        messages,
        lambda: [_floats(200000, 64), *torch.randint(200000, (2, 2000000)), _floats(2000000)],
    ),
    "histogram": Program(histogram, lambda: [_floats(1 << 25)]),
}
_WINDOWS = {
    "relu_maxpool": Program(
        lambda x, scale, shift: F.max_pool2d((x * scale + shift).relu(), 3, 2, 1),
        lambda: [_channels_last(128, 64, 112, 112), normal(64, 1, 1), normal(64, 1, 1)],
    ),
    "maxpool_train": Program(
        lambda x: F.max_pool2d(x, 3, 2, 1), lambda: [normal(64, 64, 112, 112)], trains=True
    ),
    "depthwise_7x7": Program(
        lambda x, weight, bias: F.conv2d(x, weight, bias, padding=3, groups=96),
        lambda: [_channels_last(64, 96, 56, 56), normal(96, 1, 7, 7), normal(96)],
    ),
    "causal_conv_silu": Program(
        lambda x, weight, bias: F.silu(F.conv1d(x, weight, bias, 1, 3, groups=4096)[..., :2048]),
        lambda: [normal(8, 4096, 2048), normal(4096, 1, 4), normal(4096)],
    ),
    "upsample_add": Program(
        lambda x, skip: F.interpolate(x, scale_factor=2, mode="bilinear") + skip,
        lambda: [normal(16, 256, 64, 64), normal(16, 256, 128, 128)],
    ),
    "heat_two_steps": Program(lambda u: heat(heat(u)), lambda: [_floats(6000, 6000)]),
}
_NARROW = {
    "quantise_blocks": Program(quantise_blocks, lambda: [normal(16384, 4096)]),
    "image_normalise": Program(
        image_normalise,
        lambda: [
            torch.randint(256, (256, 224, 224, 3), dtype=torch.uint8),
            torch.rand(3, 1, 1),
            torch.rand(3, 1, 1) + 0.5,
        ],
    ),
    "rope_inline": Program(rope_inline, lambda: [normal(4, 32, 2048, 128)]),
    "rope_complex": Program(
        rope_complex,
        lambda: [normal(4, 32, 2048, 128), torch.polar(torch.ones(2048, 64), _floats(2048, 64))],
    ),
}
PROGRAMS = _IRREGULAR | _WINDOWS | _NARROW
