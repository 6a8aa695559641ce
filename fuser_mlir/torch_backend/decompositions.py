"""The ops that AOTAutograd takes apart while it traces: by torch's decompositions, or by ours."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fuser_mlir.torch_backend.nodes import aten
from fuser_mlir.torch_backend.padding import PADDED_PRODUCTS

_FROM_TORCH = """
    _softmax _softmax_backward_data _safe_softmax _log_softmax _log_softmax_backward_data logsumexp
    native_layer_norm native_layer_norm_backward _fused_rms_norm _fused_rms_norm_backward
    native_group_norm native_group_norm_backward native_batch_norm native_batch_norm_backward
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training
    _batch_norm_no_update _batch_norm_with_update_functional batch_norm_backward
    cudnn_batch_norm cudnn_batch_norm_backward linalg_vector_norm std std_mean
    gelu gelu_backward silu_backward sigmoid_backward tanh_backward threshold threshold_backward
    native_dropout_backward nll_loss_forward nll_loss2d_forward
    addcdiv addcmul select_backward stack t transpose tril triu unbind
""".split()

_OWN: dict[Any, Callable[..., Any]] = {}


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    from_torch = get_decompositions([getattr(aten, name) for name in _FROM_TORCH])
    return {**from_torch, **_OWN, **PADDED_PRODUCTS}


def _decomposes(*targets: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        _OWN.update(dict.fromkeys(targets, function))
        return function

    return register


@_decomposes(aten.detach.default)
def detach(x: Tensor) -> Tensor:
    return aten.alias(x)


@_decomposes(aten.split_with_sizes.default)
def split_with_sizes(x: Tensor, sizes: Sequence[Any], dim: int = 0) -> list[Tensor]:
    starts = [sum(sizes[:at]) for at in range(len(sizes) + 1)]
    return [aten.slice(x, dim, starts[at], starts[at + 1]) for at in range(len(sizes))]


@_decomposes(aten.split.Tensor)
def split(x: Tensor, size: Any, dim: int = 0) -> list[Tensor]:
    count = max(int((x.size(dim) + size - 1) // size), 1) if size else 1
    return [aten.slice(x, dim, at * size, (at + 1) * size) for at in range(count)]


@_decomposes(aten.cat.default)
def cat(pieces: Sequence[Tensor], dim: int = 0) -> Any:
    """Drops the empty pieces, which a cache of keys and values starts from."""
    kept = [x for x in pieces if not statically_known_true(x.numel() == 0)]
    if len(kept) in (0, len(pieces)) or any(x.dtype != kept[0].dtype for x in pieces):
        return NotImplemented
    return torch.cat(kept, dim).contiguous()


@_decomposes(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def nll_loss_backward(
    grad: Tensor,
    scores: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Tensor:
    """A comparison with each class takes the place of torch's scatter."""
    axis = min(scores.ndim - 1, 1)
    is_counted = target != ignore_index
    grad = grad / total_weight if reduction == 1 else grad
    grad = grad if weight is None else grad * weight[torch.where(is_counted, target, 0)]
    classes = torch.arange(scores.size(axis), device=scores.device)
    classes = classes.view(-1, *[1] * (scores.ndim - axis - 1))
    picked = torch.where(is_counted, -grad, 0).unsqueeze(axis)
    return torch.where(target.unsqueeze(axis) == classes, picked, 0)
