"""Defines the third suite: few and very long rows, odd widths, and norms across the rows."""

from collections.abc import Callable
from dataclasses import replace

import torch

from benchmarks.namespaces import TORCH, Array, Arrays, Namespace
from benchmarks.sweep import OTHER_FUSIONS, resized
from benchmarks.workloads import EPS, Shape, Workload, bf, gelu_bwd_dbias, mean, positive

_KEPT = 0.9
_LONG_ROWS = [(2048, 11776), (2048, 23552), (512, 32768), (1024, 52992)]


def _mask(*shape: int) -> torch.Tensor:
    return torch.rand(shape) < _KEPT


def _dropout_add(m: Namespace, x: Array, residual: Array, mask: Array) -> Array:
    return m.f32(x) * m.f32(mask) * (1 / _KEPT) + m.f32(residual)


def dropout_layernorm(
    m: Namespace, x: Array, residual: Array, mask: Array, w: Array, b: Array
) -> Arrays:
    h = _dropout_add(m, x, residual, mask)
    variance, mu = m.var_mean(h, [1])
    rstd = m.rsqrt(variance + EPS)
    return m.bf16((h - mu) * rstd * m.f32(w) + m.f32(b)), mu, rstd


def dropout_rmsnorm(m: Namespace, x: Array, residual: Array, mask: Array, w: Array) -> Arrays:
    h = _dropout_add(m, x, residual, mask)
    rstd = m.rsqrt(mean(m, h * h, [1]) + EPS)
    return m.bf16(h * rstd * m.f32(w)), rstd


def dropout_layernorm_bwd(
    m: Namespace, g: Array, x: Array, residual: Array, mask: Array, mu: Array, rstd: Array, w: Array
) -> Arrays:
    g = m.f32(g)
    xhat, gw = (_dropout_add(m, x, residual, mask) - mu) * rstd, g * m.f32(w)
    dh = (gw - mean(m, gw, [1]) - xhat * mean(m, gw * xhat, [1])) * rstd
    dx = dh * m.f32(mask) * (1 / _KEPT)
    return m.bf16(dx), m.bf16(dh), m.bf16(m.sum(g * xhat, [0])), m.bf16(m.sum(g, [0]))


def dropout_rmsnorm_bwd(
    m: Namespace, g: Array, x: Array, residual: Array, mask: Array, rstd: Array, w: Array
) -> Arrays:
    g = m.f32(g)
    xhat, gw = _dropout_add(m, x, residual, mask) * rstd, g * m.f32(w)
    dh = (gw - xhat * mean(m, gw * xhat, [1])) * rstd
    return m.bf16(dh * m.f32(mask) * (1 / _KEPT)), m.bf16(dh), m.bf16(m.sum(g * xhat, [0]))


def bias_gelu_bwd(m: Namespace, g: Array, x: Array, b: Array) -> Arrays:
    return gelu_bwd_dbias(m, g, m.f32(x) + m.f32(b))


def _as_written(formula: Callable[..., Arrays]) -> Callable[..., Arrays]:
    """PyTorch has no single op for these, so its user writes the formula."""
    return lambda *inputs: formula(TORCH, *inputs)


def _workload(
    family: str,
    shapes: list[Shape],
    inputs: Callable[..., list[torch.Tensor]],
    formula: Callable[..., Arrays],
) -> Workload:
    return Workload(family, shapes, inputs, formula, _as_written(formula))


AWKWARD = {
    "dropout_layernorm": _workload(
        "row-norm", _LONG_ROWS,
        lambda r, c: [bf(r, c), bf(r, c), _mask(r, c), bf(c), bf(c)], dropout_layernorm),
    "dropout_rmsnorm": _workload(
        "row-norm", _LONG_ROWS,
        lambda r, c: [bf(r, c), bf(r, c), _mask(r, c), bf(c)], dropout_rmsnorm),
    "dropout_layernorm_bwd": _workload(
        "row+column", _LONG_ROWS,
        lambda r, c: [
            bf(r, c), bf(r, c), bf(r, c), _mask(r, c), positive(r, 1) - 1, positive(r, 1), bf(c)],
        dropout_layernorm_bwd),
    "dropout_rmsnorm_bwd": _workload(
        "row+column", _LONG_ROWS,
        lambda r, c: [bf(r, c), bf(r, c), bf(r, c), _mask(r, c), positive(r, 1), bf(c)],
        dropout_rmsnorm_bwd),
    "bias_gelu_bwd": _workload(
        "reduction", [(512, 65536)], lambda r, c: [bf(r, c), bf(r, c), bf(c)], bias_gelu_bwd),
    "layernorm_bwd": resized("layernorm_bwd", (16384, 1600)),
    "column_sum": resized("column_sum", (16384, 4099), (8191, 4099)),
    "batchnorm_relu": resized("batchnorm_relu", (8192, 4096)),
    "groupnorm_nhwc": replace(OTHER_FUSIONS["groupnorm_nhwc"], shapes=[(16, 4096, 320)]),
}  # fmt: skip
