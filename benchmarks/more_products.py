"""Defines programs of the same families as `products.py`, written after the tuning on those."""

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.programs import Program, normal, weights


def _bytes(*shape: int) -> Tensor:
    return torch.randint(-127, 128, shape, dtype=torch.int8)


def geglu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    value, gate = F.linear(x, weight, bias).chunk(2, -1)
    return value * F.gelu(gate)


def squared_relu_mlp(x: Tensor, up: Tensor, down: Tensor) -> Tensor:
    return x + F.linear(F.linear(x, up).relu().square(), down)


def layer_scale(x: Tensor, weight: Tensor, bias: Tensor, gain: Tensor, skip: Tensor) -> Tensor:
    return skip + gain * F.linear(x, weight, bias)


def contrastive_loss(images: Tensor, texts: Tensor) -> Tensor:
    logits = (images @ texts.T).float() * 0.07
    matching = (images.float() * texts.float()).sum(-1) * 0.07
    return (logits.logsumexp(1) - matching).mean()


def late_interaction(queries: Tensor, documents: Tensor) -> Tensor:
    """Each token of a query scores its best match in a document."""
    return (queries @ documents.mT).amax(-1).float().sum(-1)


def gaussian_kernel(a: Tensor, b: Tensor) -> Tensor:
    squares = a.float().square().sum(1)[:, None] + b.float().square().sum(1)
    return torch.exp((2 * (a @ b.T).float() - squares) / 512).bfloat16()


def int8_layer(x: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
    sums = torch._int_mm(x, weight.T)  # pyright: ignore[reportPrivateImportUsage]
    return (sums * scale).relu().round().clamp(max=127).to(torch.int8)


def capped_logits(x: Tensor, weight: Tensor) -> Tensor:
    return 30 * torch.tanh(F.linear(x, weight) / 30)


def fp8_weights(x: Tensor, weight: Tensor, scale: Tensor, skip: Tensor) -> Tensor:
    return skip + F.linear(x, weight.to(x.dtype) * scale)


def grouped_int8_weights(x: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
    dequantized = weight.to(x.dtype).view(len(weight), -1, 64) * scale
    return F.silu(F.linear(x, dequantized.flatten(1)))


MORE_PRODUCTS = {
    "geglu": Program(geglu, lambda: [normal(16384, 640), weights(5120, 640), normal(5120)]),
    "squared_relu_train": Program(
        squared_relu_mlp,
        lambda: [normal(8192, 1024), weights(4096, 1024), weights(1024, 4096)],
        trains=True,
    ),
    "layer_scale": Program(
        layer_scale,
        lambda: [
            normal(12608, 1536),
            weights(384, 1536),
            *(normal(384) for _ in range(2)),
            normal(12608, 384),
        ],
    ),
    "contrastive_loss": Program(contrastive_loss, lambda: [normal(8192, 512), normal(8192, 512)]),
    "late_interaction": Program(
        late_interaction, lambda: [normal(512, 64, 128), normal(512, 1024, 128)]
    ),
    "gaussian_kernel": Program(gaussian_kernel, lambda: [normal(8192, 256), normal(6144, 256)]),
    "int8_layer": Program(
        int8_layer, lambda: [_bytes(4096, 2048), _bytes(8192, 2048), torch.rand(8192) / 4000]
    ),
    "capped_logits": Program(capped_logits, lambda: [normal(2048, 2304), weights(32000, 2304)]),
    "decode_fp8_weights": Program(
        fp8_weights,
        lambda: [
            normal(4, 8192),
            torch.randn(3072, 8192).to(torch.float8_e4m3fn),
            normal(3072, 1) / 90,
            normal(4, 3072),
        ],
    ),
    "decode_grouped_int8": Program(
        grouped_int8_weights,
        lambda: [normal(16, 5120), _bytes(13824, 5120), normal(13824, 80, 1) / 5000],
    ),
}
