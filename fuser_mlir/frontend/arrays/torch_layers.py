"""Writes the usual layers of `torch.nn.functional` as array code."""

from collections.abc import Sequence
from typing import Any

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.arrays.numpy_names import norm
from fuser_mlir.frontend.arrays.standard.data_types import finfo
from fuser_mlir.frontend.arrays.standard.manipulation import broadcast_arrays, broadcast_to, repeat
from fuser_mlir.frontend.arrays.standard.table import Function, listed, needs_the_data
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.ops.elementwise import widened
from fuser_mlir.frontend.values import Size, TensorView


def refuse(default: object, **options: object) -> None:
    for name, value in options.items():
        if value is not default:
            raise FuserError(f"the option {name} cannot be traced: write the math out")


def _last_axes(x: TensorView, shape: Any) -> list[int]:
    if x.shape[x.ndim - len(listed(shape)) :] != listed(shape):
        raise FuserError("normalized_shape must be the sizes of the last axes")
    return list(range(-len(listed(shape)), 0))


def _rms_norm(
    x: TensorView, normalized_shape: Any, weight: TensorView | None = None, eps: float | None = None
) -> TensorView:
    wide = widened(x)
    mean_square = ops.mean(wide * wide, _last_axes(x, normalized_shape), True)
    y = wide * ops.rsqrt(mean_square + (finfo(wide).eps if eps is None else eps))
    return ops.cast(y if weight is None else y * weight, x.dtype)


def _layer_norm(
    x: TensorView,
    normalized_shape: Any,
    weight: TensorView | None = None,
    bias: TensorView | None = None,
    eps: float = 1e-5,
) -> TensorView:
    wide = widened(x)
    variance, mean = ops.var_mean(wide, _last_axes(x, normalized_shape), 0, True)
    y = (wide - mean) * ops.rsqrt(variance + eps)
    y = y if weight is None else y * weight
    return ops.cast(y if bias is None else y + bias, x.dtype)


def _normalize(x: TensorView, p: float = 2.0, axis: int = 1, eps: float = 1e-12) -> TensorView:
    return ops.cast(x / ops.maximum(norm(widened(x), p, axis, True), eps), x.dtype)


def _embedding(
    ids: TensorView,
    weight: TensorView,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    **flags: bool,
) -> TensorView:
    refuse(None, max_norm=max_norm)
    refuse(False, **flags)
    rows = ops.embedding_fwd(ids, weight) if ids.ndim else weight[ids]._twin()
    if padding_idx is None:
        return rows
    return ops.where(ids[..., None] == padding_idx % weight.size(0), ops.stop_gradient(rows), rows)


def _dropout(x: TensorView, p: float = 0.5, training: bool = True) -> TensorView:
    if isinstance(p, int | float) and not 0 <= p <= 1:
        raise FuserError(f"p must lie between 0 and 1, not {p}")
    if not training:
        return x
    scale = ops.where(ops.lt(p, 1), ops.reciprocal(ops.sub(1.0, p)), 0.0)
    return ops.cast(x * ops.where(ops.uniform(0.0, 1.0, x.shape) >= p, scale, 0.0), x.dtype)


def _pad(
    x: TensorView, pad: Sequence[Size], mode: str = "constant", value: Any = None
) -> TensorView:
    if mode != "constant":
        raise FuserError(f'the mode must be "constant", not {mode!r}')
    return ops.pad(x, pad, value)


def _linear(x: TensorView, weight: TensorView, bias: TensorView | None = None) -> TensorView:
    return x @ weight if weight.ndim == 1 and bias is None else ops.linear(x, weight, bias)


def _one_hot(x: TensorView, num_classes: Size = -1) -> TensorView:
    if num_classes == -1:
        needs_the_data()
    classes = ops.iota(num_classes)
    checked = ops.index_select(classes, ops.reshape(x, [-1]), 0)  # it fails for any other number
    return ops.cast(ops.reshape(checked, x.shape)[..., None] == classes, DataType.Int)


def _softplus(x: TensorView, beta: float = 1, threshold: float = 20) -> TensorView:
    scaled = x if beta == 1 else x * beta
    return ops.where(
        scaled > threshold, x, ops.softplus(x) if beta == 1 else ops.softplus(scaled) / beta
    )


def _attention(
    query: TensorView,
    key: TensorView,
    value: TensorView,
    attn_mask: TensorView | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> TensorView:
    if enable_gqa:
        key, value = (repeat(x, query.size(-3) // x.size(-3), axis=-3) for x in (key, value))
    batch = broadcast_arrays(*(ops.sum(x, [-2, -1]) for x in (query, key, value)))[0].shape
    ones = [1] * (2 - len(batch))  # the op needs two axes of batches
    q, k, v = (broadcast_to(x, ones + batch + x.shape[-2:]) for x in (query, key, value))
    bias, mask = None, attn_mask
    if mask is not None and mask.dtype is not DataType.Bool:
        bias, mask = ops.cast(mask, query._widened_from or query.dtype), None
    output = ops.sdpfa_fwd(q, k, v, bias, mask, dropout_p, is_causal, scale)[0]
    return output[(0,) * len(ones)]


LAYERS: dict[str, Function] = {
    "dropout": _dropout,
    "elu": lambda x, alpha=1.0: ops.where(x > 0, x, ops.expm1(ops.minimum(0, x)) * alpha),
    "embedding": _embedding,
    "layer_norm": _layer_norm,
    "leaky_relu": lambda x, negative_slope=0.01: ops.where(x > 0, x, x * negative_slope),
    "linear": _linear,
    "log_sigmoid": lambda x: -ops.softplus(-x),
    "normalize": _normalize,
    "one_hot": _one_hot,
    "pad": _pad,
    "rms_norm": _rms_norm,
    "scaled_dot_product_attention": _attention,
    "softplus": _softplus,
}
