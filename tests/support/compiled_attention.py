"""Attention through torch.compile, compared with the same math in float64."""

import pytest
import torch

from tests.support.compiling import DEVICE, compiled, randn

BF16 = torch.bfloat16
needs_chains = pytest.mark.skipif(
    DEVICE == "cuda" and torch.cuda.get_device_capability() != (9, 0), reason="needs sm_90"
)


def heads(batch=2, count=2, length=64, width=16, grad=True, dtype=BF16):
    """These lie in memory as a projection leaves them."""
    return randn(batch, length, count, width, dtype=dtype).transpose(1, 2).requires_grad_(grad)


def qkv(**options):
    return [heads(**options) for _ in "qkv"]


def widened(x):
    return x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x


def results(function, inputs):
    result = function(*inputs)
    if not result.requires_grad:
        return [result]
    slope = torch.arange(result.numel(), device=DEVICE).sin().to(BF16).view(result.shape)
    sources = [x for x in inputs if x.requires_grad]
    return [result, *torch.autograd.grad(result, sources, slope.to(result.dtype))]


def error(got, want):
    return ((got.double() - want).norm() / want.norm()).item()


def check(function, *inputs, tolerance=0.006, **options):
    """Compares the result and the gradients with those in float64, and returns the report."""
    fast, report = compiled(function, **options)
    got, want = results(fast, inputs), results(function, list(map(widened, inputs)))
    eager = function(*inputs)
    assert (got[0].stride(), got[0].dtype) == (eager.stride(), eager.dtype)
    assert all(error(*pair) < tolerance for pair in zip(got, want, strict=True))
    return report


def schedulers(graph):
    return [s.scheduler for fusion in graph.fusions for s in fusion.explain().segments]


def chains(report):
    return [schedulers(graph).count("chained_products") for graph in report.graphs]


def largest_write(report):
    fusions = [fusion for graph in report.graphs for fusion in graph.fusions]
    return max(x.bytes for f in fusions for s in f.explain().segments for x in s.writes)
