"""Defines the second suite: the headline fusions at other shapes and types, and ten others."""

from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.namespaces import Array, Arrays, Namespace
from benchmarks.workloads import (
    EPS,
    WORKLOADS,
    Shape,
    Workload,
    bf,
    normalize_rms,
    positive,
    standardize,
)

_GROUPS = 32
_CASTS = {torch.float32: "f32", torch.float16: "f16"}


@dataclass(frozen=True)
class _StorageTypeNamespace:
    """This namespace casts to another type where a formula says bf16."""

    inner: Namespace
    dtype: torch.dtype

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, _CASTS[self.dtype] if name == "bf16" else name)


def resized(name: str, *shapes: Shape) -> Workload:
    return replace(WORKLOADS[name], shapes=shapes)


def retyped(name: str, dtype: torch.dtype, *shapes: Shape) -> Workload:
    original = WORKLOADS[name]

    def inputs(*shape: int) -> list[torch.Tensor]:
        return [x.to(dtype) if x.dtype is torch.bfloat16 else x for x in original.inputs(*shape)]

    def formula(m: Namespace, *arrays: Array) -> Any:
        return original.formula(_StorageTypeNamespace(m, dtype), *arrays)

    return replace(original, shapes=shapes, inputs=inputs, formula=formula)


def weighted_pool(m: Namespace, x: Array, weight: Array) -> Array:
    weight = m.f32(weight)
    return m.bf16(m.sum(m.f32(x) * weight, [1]) / m.sum(weight, [1]))


def channel_softmax(m: Namespace, x: Array) -> Array:
    x = m.f32(x)
    e = m.exp(x - m.max(x, [1], keepdim=True))
    return m.bf16(e / m.sum(e, [1], keepdim=True))


def groupnorm_nhwc(m: Namespace, x: Array, w: Array, b: Array) -> Array:
    n, hw, c = x.shape
    groups = m.reshape(m.f32(x), [n, hw, _GROUPS, c // _GROUPS])
    return m.bf16(m.reshape(standardize(m, groups, [1, 3]), [n, hw, c]) * m.f32(w) + m.f32(b))


def batchnorm_nchw(m: Namespace, x: Array, w: Array, b: Array) -> Array:
    w, b = (m.reshape(m.f32(parameter), [x.shape[1], 1]) for parameter in (w, b))
    return m.bf16(standardize(m, m.f32(x), [0, 2]) * w + b)


def rmsnorm_split(m: Namespace, x: Array, w: Array) -> Arrays:
    width = x.shape[1]
    cut, y = width * 3 // 4, normalize_rms(m, m.f32(x), w)
    return m.slice_last(y, 0, cut), m.slice_last(y, cut, width)


def rmsnorm_split_torch(x: Array, w: Array) -> Arrays:
    return F.rms_norm(x, w.shape, w, EPS).split(x.shape[1] * 3 // 4, 1)


def packed_swiglu(m: Namespace, x: Array) -> Array:
    half = x.shape[1] // 2
    gate, up = m.f32(m.slice_last(x, 0, half)), m.f32(m.slice_last(x, half, 2 * half))
    return m.bf16(gate * m.sigmoid(gate) * up)


def packed_swiglu_torch(x: Array) -> Array:
    gate, up = x.chunk(2, 1)
    return F.silu(gate) * up


def silu_cat(m: Namespace, x: Array, skip: Array) -> Array:
    x = m.f32(x)
    return m.cat([m.bf16(x * m.sigmoid(x)), skip], 1)


def softcap_pad(m: Namespace, x: Array) -> Array:
    return m.pad_last(m.bf16(m.tanh(m.f32(x) * (1 / 30)) * 30.0), -x.shape[1] % 128)


def layerscale_nchw(m: Namespace, x: Array, gamma: Array, residual: Array) -> Array:
    return m.bf16(m.f32(residual) + m.permute(m.f32(x) * m.f32(gamma), [0, 2, 1]))


def adamw(m: Namespace, weight: Array, grad: Array, first: Array, second: Array) -> Arrays:
    grad = m.f32(grad)
    first = m.f32(first) * 0.9 + grad * 0.1
    second = m.f32(second) * 0.99 + grad * grad * 0.01
    return m.f32(weight) * 0.999 - first * 0.01 / (m.sqrt(second) + 1e-8), first, second


def adamw_torch(weight: Array, grad: Array, first: Array, second: Array) -> Arrays:
    grad = grad.float()
    first, second = first.lerp(grad, 0.1), second.lerp(grad * grad, 0.01)
    return weight * 0.999 - 0.01 * first / (second.sqrt() + 1e-8), first, second


OTHER_SHAPES = {
    "rmsnorm": resized("rmsnorm", (1048576, 64), (65536, 1000), (32, 8192)),
    "layernorm": resized("layernorm", (131072, 320), (16384, 4099), (2048, 24576)),
    "softmax": resized("softmax", (262144, 197), (256, 262144), (8, 128256)),
    "row_sum": resized("row_sum", (8191, 8191)),
    "column_sum": resized("column_sum", (1000, 50257)),
    "layernorm_fp32": retyped("layernorm", torch.float32, (16384, 2048)),
    "softmax_fp32": retyped("softmax", torch.float32, (4096, 12288)),
    "bias_gelu_fp32": retyped("bias_gelu", torch.float32, (12608, 3072)),
    "softmax_fp16": retyped("softmax", torch.float16, (32768, 2048)),
    "layernorm_bwd_fp16": retyped("layernorm_bwd", torch.float16, (32768, 1536)),
}

OTHER_FUSIONS = {
    "weighted_pool": Workload(
        "reduction", [(128, 512, 1024)],
        lambda b, s, d: [bf(b, s, d), positive(b, s, 1).bfloat16()],
        weighted_pool, lambda x, weight: (x * weight).sum(1) / weight.sum(1)),
    "channel_softmax": Workload(
        "column-norm", [(16, 150, 16384)], lambda *s: [bf(*s)],
        channel_softmax, lambda x: x.softmax(1)),
    "groupnorm_nhwc": Workload(
        "column-norm", [(32, 4096, 512)], lambda n, hw, c: [bf(n, hw, c), bf(c), bf(c)],
        groupnorm_nhwc, lambda x, w, b: F.group_norm(x.mT, _GROUPS, w, b, EPS).mT),
    "batchnorm_nchw": Workload(
        "row-norm", [(64, 256, 3136)], lambda n, c, hw: [bf(n, c, hw), bf(c), bf(c)],
        batchnorm_nchw, lambda x, w, b: F.batch_norm(x, None, None, w, b, True, 0.1, EPS)),
    "rmsnorm_split": Workload(
        "row-norm", [(32768, 2048)], lambda r, c: [bf(r, c), bf(c)],
        rmsnorm_split, rmsnorm_split_torch),
    "packed_swiglu": Workload(
        "layout", [(4096, 22016)], lambda *s: [bf(*s)], packed_swiglu, packed_swiglu_torch),
    "silu_cat": Workload(
        "layout", [(65536, 640, 320)], lambda r, c, more: [bf(r, c), bf(r, more)],
        silu_cat, lambda x, skip: torch.cat([F.silu(x), skip], 1)),
    "softcap_pad": Workload(
        "layout", [(1024, 50257)], lambda *s: [bf(*s) * 10],
        softcap_pad, lambda x: F.pad(torch.tanh(x / 30) * 30, [0, -x.shape[1] % 128])),
    "layerscale_nchw": Workload(
        "layout", [(64, 3136, 192)], lambda n, hw, c: [bf(n, hw, c), bf(c), bf(n, c, hw)],
        layerscale_nchw, lambda x, gamma, residual: residual + (x * gamma).mT),
    "adamw": Workload(
        "pointwise", [(4096, 4096)],
        lambda *s: [torch.randn(s), bf(*s), torch.randn(s), positive(*s)], adamw, adamw_torch),
}  # fmt: skip

SWEEP = OTHER_SHAPES | OTHER_FUSIONS
