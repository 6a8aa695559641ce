"""Defines plain PyTorch functions around matrix products, for training and for decoding."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.programs import Program, normal, weights

_aten: Any = torch.ops.aten
_BF16, _FP8 = torch.bfloat16, torch.float8_e4m3fn


def rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * gain


def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(F.linear(x, weight, bias), approximate="tanh")


def linear_residual_norm(
    x: Tensor, weight: Tensor, residual: Tensor, gain: Tensor
) -> tuple[Tensor, Tensor]:
    hidden = F.linear(x, weight) + residual
    return hidden, rms_norm(hidden, gain)


def linear_rope(x: Tensor, weight: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    heads = F.linear(x, weight).unflatten(-1, (-1, 128))
    first, second = heads.chunk(2, -1)
    return heads * cos + torch.cat((-second, first), -1) * sin


def swiglu(x: Tensor, gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(F.linear(x, gate)) * F.linear(x, up)


def nearest_centre(points: Tensor, centres: Tensor) -> Tensor:
    return (centres.float().square().sum(1) - 2 * (points @ centres.T).float()).min(1).values


def fp8_linear(x: Tensor, weight: Tensor, row_scale: Tensor, column_scale: Tensor) -> Tensor:
    return (F.linear(x.to(_BF16), weight.to(_BF16)) * row_scale * column_scale).to(_BF16)


def experts(x: Tensor, gate: Tensor, up: Tensor, ends: Tensor) -> Tensor:
    return F.silu(_aten._grouped_mm(x, gate.mT, ends)) * _aten._grouped_mm(x, up.mT, ends)


def _routed_tokens() -> list[Tensor]:
    ends = torch.randint(16384, (32,)).sort().values.int()
    ends[-1] = 16384
    return [normal(16384, 2048), weights(32, 768, 2048), weights(32, 768, 2048), ends]


def int4_linear(x: Tensor, packed: Tensor, scale: Tensor) -> Tensor:
    codes = torch.stack((packed >> 4, packed & 15), -1).view(len(packed), -1, 128)
    return F.linear(x, ((codes.to(_BF16) - 8) * scale[..., None]).flatten(1))


def _int4_inputs() -> list[Tensor]:
    packed = torch.randint(256, (14336, 2048), dtype=torch.uint8)
    return [normal(8, 4096), packed, (torch.rand(14336, 32) / 200).bfloat16()]


def _repack_int4(x: Tensor, packed: Tensor, scale: Tensor) -> Sequence[Any]:
    scales_and_zeros = torch.stack((scale.T, torch.zeros_like(scale.T)), -1).contiguous()
    return x, _aten._convert_weight_to_int4pack(packed, 8), 128, scales_and_zeros


PRODUCTS = {
    "linear": Program(F.linear, lambda: [normal(8192, 4096), weights(4096, 4096)]),
    "linear_gelu": Program(
        linear_gelu,
        lambda: [normal(16384, 768), weights(3072, 768), normal(3072)],
        expert=lambda x, weight, bias: _aten._addmm_activation(bias, x, weight.T, use_gelu=True),
    ),
    "linear_residual_norm": Program(
        linear_residual_norm,
        lambda: [normal(16384, 1024), weights(1024, 1024), normal(16384, 1024), normal(1024)],
    ),
    "linear_rope": Program(
        linear_rope,
        lambda: [normal(8192, 2048), weights(2048, 2048), *(normal(8192, 1, 128) for _ in "cs")],
    ),
    "swiglu": Program(
        swiglu, lambda: [normal(8192, 2048), weights(5632, 2048), weights(5632, 2048)]
    ),
    "lora": Program(
        lambda x, weight, down, up: F.linear(x, weight) + 2 * F.linear(F.linear(x, down), up),
        lambda: [normal(8192, 2048), weights(2048, 2048), weights(16, 2048), weights(2048, 16)],
    ),
    "gelu_mlp_train": Program(
        lambda x, w1, b1, w2, b2: x + F.linear(linear_gelu(x, w1, b1), w2, b2),
        lambda: [
            normal(16384, 768),
            weights(3072, 768),
            normal(3072),
            weights(768, 3072),
            normal(768),
        ],
        trains=True,
    ),
    "swiglu_mlp_train": Program(
        lambda x, gate, up, down: F.linear(swiglu(x, gate, up), down),
        lambda: [normal(8192, 2048), *(weights(5632, 2048) for _ in "gu"), weights(2048, 5632)],
        trains=True,
    ),
    "linear_loss": Program(
        lambda x, weight, labels: F.cross_entropy(F.linear(x, weight).float(), labels),
        lambda: [normal(8192, 768), weights(50257, 768), torch.randint(50257, (8192,))],
    ),
    "nearest_centre": Program(nearest_centre, lambda: [normal(262144, 128), normal(1024, 128)]),
    "fp8_linear": Program(
        fp8_linear,
        lambda: [
            *(normal(rows, 4096, dtype=_FP8) for rows in (8192, 4096)),
            torch.rand(8192, 1),
            torch.rand(1, 4096),
        ],
        expert=lambda x, weight, *scales: _aten._scaled_mm(x, weight.T, *scales, out_dtype=_BF16),
    ),
    "experts": Program(experts, _routed_tokens),
}
DECODE = {
    "decode_norm_swiglu": Program(
        lambda x, gain, gate, up: swiglu(rms_norm(x, gain), gate, up),
        lambda: [normal(8, 4096), normal(4096), weights(14336, 4096), weights(14336, 4096)],
    ),
    "decode_residual": Program(
        lambda x, weight, residual: residual + F.linear(x, weight),
        lambda: [normal(1, 4096), weights(4096, 4096), normal(1, 4096)],
    ),
    "decode_int8": Program(
        lambda x, codes, scale: F.linear(x, codes.to(_BF16)) * scale,
        lambda: [
            normal(8, 4096),
            torch.randint(-127, 128, (14336, 4096), dtype=torch.int8),
            normal(14336) / 4000,
        ],
    ),
    "decode_int4": Program(
        int4_linear, _int4_inputs, expert=_aten._weight_int4pack_mm, repack=_repack_int4
    ),
}
