"""Defines programs of the same families as `programs.py`, written after the tuning on those."""

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.programs import Program


def sample_filter(logits: Tensor, seen: Tensor) -> Tensor:
    """Penalizes the tokens that were seen, and keeps the 40 likeliest."""
    score = logits.gather(1, seen)
    logits = logits.scatter(1, seen, torch.where(score < 0, score * 1.2, score / 1.2))
    least = logits.topk(40).values[:, -1:]
    return logits.masked_fill(logits < least, -torch.inf).softmax(-1)


def volume_render(density: Tensor, depth: Tensor, colour: Tensor) -> tuple[Tensor, Tensor]:
    gaps = F.pad(depth.diff(dim=-1), (0, 1), value=1e10)
    alpha = 1 - torch.exp(-density.relu() * gaps)
    light = torch.cumprod(torch.cat((torch.ones_like(alpha[:, :1]), 1 - alpha + 1e-10), -1), -1)
    weights = alpha * light[:, :-1]
    return (weights[..., None] * colour.sigmoid()).sum(-2), (weights * depth).sum(-1)


def graph_mean(x: Tensor, graph: Tensor) -> Tensor:
    total = x.new_zeros(4096, x.shape[1]).index_add(0, graph, x)
    count = x.new_zeros(4096).index_add(0, graph, x.new_ones(len(x)))
    return total / count.clamp_min(1)[:, None]


def ranking_loss(scores: Tensor, relevance: Tensor) -> Tensor:
    ordered = scores.gather(1, relevance.argsort(dim=1, descending=True))
    return (ordered.flip(1).logcumsumexp(1).flip(1) - ordered).mean(1)


def ssim(a: Tensor, b: Tensor, window: Tensor) -> Tensor:
    def blur(x: Tensor) -> Tensor:
        return F.conv2d(x, window, padding=5, groups=3)

    mean_a, mean_b = blur(a), blur(b)
    var_a, var_b = blur(a * a) - mean_a**2, blur(b * b) - mean_b**2
    both = blur(a * b) - mean_a * mean_b
    above = (2 * mean_a * mean_b + 1e-4) * (2 * both + 9e-4)
    return (above / ((mean_a**2 + mean_b**2 + 1e-4) * (var_a + var_b + 9e-4))).mean((1, 2, 3))


def _gaussian() -> Tensor:
    line = torch.exp(-((torch.arange(11) - 5) ** 2) / 4.5)
    return (line[:, None] * line / line.sum() ** 2).expand(3, 1, 11, 11).contiguous()


def heatmap_peaks(logits: Tensor) -> Tensor:
    heat = logits.sigmoid()
    return (heat * (F.max_pool2d(heat, 3, 1, 1) == heat)).flatten(1).topk(100).values


def detrend(x: Tensor) -> Tensor:
    padded = torch.cat((x[:, :1].repeat(1, 12, 1), x, x[:, -1:].repeat(1, 12, 1)), 1)
    return x - F.avg_pool1d(padded.transpose(1, 2), 25, 1).transpose(1, 2)


def segmentation_head(*maps: Tensor) -> Tensor:
    return torch.cat([F.interpolate(x, (128, 128), mode="bilinear") for x in maps], 1)


def gated_int8(x: Tensor) -> tuple[Tensor, Tensor]:
    gate, up = x.chunk(2, -1)
    y = F.silu(gate.float()) * up.float()
    scale = y.abs().amax(-1, keepdim=True) / 127
    return (y / scale).round().clamp(-127, 127).to(torch.int8), scale


def unpack_4bit(packed: Tensor, levels: Tensor, scale: Tensor) -> Tensor:
    codes = torch.stack((packed >> 4, packed & 15), -1).long()
    return (levels[codes].view(-1, 64) * scale[:, None]).bfloat16().view(len(packed), -1)


def log_spectrum(z: Tensor, mask: Tensor) -> Tensor:
    power = (z * mask).abs().square()
    decibels = 10 * power.clamp_min(1e-10).log10()
    return torch.maximum(decibels, decibels.amax((1, 2), keepdim=True) - 80).half()


def lovasz_hinge(logits: Tensor, labels: Tensor) -> Tensor:
    errors, order = (1 - logits * (2 * labels - 1)).sort(dim=1, descending=True)
    truth = labels.gather(1, order)
    total = truth.sum(1, keepdim=True)
    loss = 1 - (total - truth.cumsum(1)) / (total + (1 - truth).cumsum(1))
    return (errors.relu() * loss.diff(dim=1, prepend=torch.zeros_like(total))).sum(1)


def confusion_matrix(logits: Tensor, labels: Tensor) -> Tensor:
    classes = logits.shape[1]
    pairs = (labels.long() * classes + logits.argmax(1)).flatten()
    return pairs.new_zeros(classes**2).scatter_add(0, pairs, torch.ones_like(pairs))


def edge_map(image: Tensor) -> Tensor:
    grey = F.pad(image.float().mean(1, keepdim=True), (1, 1, 1, 1), mode="replicate")
    across, down = grey[..., 2:] - grey[..., :-2], grey[..., 2:, :] - grey[..., :-2, :]
    dx = across[..., :-2, :] + 2 * across[..., 1:-1, :] + across[..., 2:, :]
    dy = down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:]
    return torch.hypot(dx, dy).clamp(0, 255).to(torch.uint8)


def mu_law(samples: Tensor) -> Tensor:
    x = samples.float() / 32768
    x = x - 0.97 * F.pad(x[:, :-1], (1, 0))
    x = x / x.abs().amax(1, keepdim=True)
    return (x.sign() * torch.log1p(255 * x.abs()) * 22.99 + 128).to(torch.uint8)


MORE_PROGRAMS = {
    "sample_filter": Program(
        sample_filter,
        lambda: [
            3 * torch.randn(256, 50257),
            torch.rand(256, 50257).argsort(1)[:, :512].contiguous(),
        ],
    ),
    "volume_render": Program(
        volume_render,
        lambda: [
            torch.randn(65536, 192),
            torch.rand(65536, 192).cumsum(1) / 20,
            torch.randn(65536, 192, 3),
        ],
    ),
    "graph_mean": Program(
        graph_mean, lambda: [torch.randn(500000, 128), torch.randint(4096, (500000,)).sort().values]
    ),
    "ranking_loss": Program(
        ranking_loss,
        lambda: [torch.randn(32768, 200), torch.rand(32768, 200).argsort(1)],
        trains=True,
    ),
    "ssim": Program(
        ssim, lambda: [torch.rand(8, 3, 512, 512), torch.rand(8, 3, 512, 512), _gaussian()]
    ),
    "heatmap_peaks": Program(heatmap_peaks, lambda: [torch.randn(32, 80, 128, 128) - 4]),
    "detrend": Program(detrend, lambda: [torch.randn(64, 720, 512)], trains=True),
    "segmentation_head": Program(
        segmentation_head,
        lambda: [torch.randn(8, 256, side, side).bfloat16() for side in (128, 64, 32, 16)],
    ),
    "gated_int8": Program(gated_int8, lambda: [torch.randn(4096, 22016).bfloat16()]),
    "unpack_4bit": Program(
        unpack_4bit,
        lambda: [
            torch.randint(256, (14336, 2048), dtype=torch.uint8),
            torch.randn(16),
            torch.rand(14336 * 64),
        ],
    ),
    "log_spectrum": Program(
        log_spectrum,
        lambda: [torch.randn(64, 513, 626, dtype=torch.complex64), torch.rand(64, 513, 626)],
    ),
    "lovasz_hinge": Program(
        lovasz_hinge, lambda: [torch.randn(2048, 4096), (torch.rand(2048, 4096) < 0.3).float()]
    ),
    "confusion_matrix": Program(
        confusion_matrix,
        lambda: [
            torch.randn(16, 19, 512, 512).bfloat16(),
            torch.randint(19, (16, 512, 512), dtype=torch.uint8),
        ],
    ),
    "edge_map": Program(
        edge_map, lambda: [torch.randint(256, (16, 3, 1080, 1920), dtype=torch.uint8)]
    ),
    "mu_law": Program(
        mu_law, lambda: [torch.randint(-32768, 32768, (1024, 48000), dtype=torch.int16)]
    ),
}
